//! What happened in a run.

use tidegate::Reason;

use crate::Nanos;

/// How a call ended for its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The caller got its answer in time.
    Answered,
    /// The gate refused it.
    Rejected(Reason),
    /// The dependency answered "overloaded".
    Overloaded,
    /// The dependency failed.
    Failed,
    /// The caller gave up, while the call waited or while it ran.
    GaveUp,
    /// The run was cut off first.
    Unfinished,
}

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The index of its load in the scenario.
    pub load: usize,
    /// When it was made.
    pub arrived: Nanos,
    /// When it reached the dependency, if it did.
    pub started: Option<Nanos>,
    /// When it ended for its caller.
    pub ended: Nanos,
    /// When the dependency was done with it, which may be after its caller left.
    pub finished: Nanos,
    /// How long it would have taken on an idle dependency.
    pub work: Nanos,
    /// Whether the dependency was already full when it got there.
    pub over_capacity: bool,
    /// How it ended.
    pub fate: Fate,
}

/// The record of a run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// Every call, in the order of arrival.
    pub calls: Vec<Call>,
    /// The limit of all the replicas together: at the start, and then whenever that was seen to have changed.
    pub limits: Vec<(Nanos, usize)>,
    /// The most calls that were at the dependency at once, counted there.
    pub peak: usize,
    /// When the last thing happened.
    pub length: Nanos,
}

impl Run {
    /// The limit of all the replicas together, at this time.
    pub fn limit_at(&self, time: Nanos) -> Option<usize> {
        let known = self.limits.partition_point(|(at, _)| *at <= time);
        self.limits[..known].last().map(|(_, limit)| *limit)
    }
}

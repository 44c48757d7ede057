//! What a dependency says of its quotas, and what a gate makes of that.

use std::{ops::RangeInclusive, time::Duration};

/// What a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Measure {
    /// One for each call.
    Calls,
    /// A call's whole cost.
    Cost,
    /// Its cost without its output.
    Input,
    /// The part of its cost that is output, which the dependency charges while the call runs.
    Output,
}

impl Measure {
    /// Every measure.
    pub const ALL: [Self; 4] = [Self::Calls, Self::Cost, Self::Input, Self::Output];
}

/// How a quota comes back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refill {
    /// Evenly, and it is full after a time within these bounds, if the dependency says.
    Steady(Option<RangeInclusive<Duration>>),
    /// All at once, after this long.
    AtOnce(Duration),
}

/// What one answer says of one quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaReading {
    /// What it counts.
    pub measure: Measure,
    /// How much of that it allows in each `period`.
    pub limit: u64,
    /// The time that `limit` is for.
    pub period: Duration,
    /// What was left, either when the call arrived or when it was answered.
    pub remaining: u64,
    /// The most by which `remaining` may be off, either way.
    pub rounding: u64,
    /// How it comes back.
    pub refill: Refill,
}

/// A quota that a gate has learned, at one instant.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Quota {
    /// What it counts.
    pub measure: Measure,
    /// How much of that it allows in each `period`.
    pub limit: u64,
    /// The time that `limit` is for.
    pub period: Duration,
    /// What is left, allowing for the calls that the dependency has not yet reported on.
    pub remaining: u64,
    /// The fraction of it that others are taking.
    pub used_by_others: f64,
}

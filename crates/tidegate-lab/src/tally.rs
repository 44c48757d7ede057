//! A run's calls, counted.

use std::collections::BTreeMap;

use serde::Serialize;
use tidegate_sim::{Fate, Nanos, Run};

#[derive(Default, Serialize)]
pub struct Tally {
    pub calls: usize,
    pub admitted: usize,
    /// The calls that reached a dependency that was already full.
    pub over_capacity: usize,
    /// The most calls at the dependency at once.
    pub peak: usize,
    /// Every call is counted under one [`outcome`].
    pub outcomes: BTreeMap<&'static str, usize>,
    pub rejected_by_reason: BTreeMap<&'static str, usize>,
    /// From making a call to its answer, for those that got one.
    pub p99_ms: Option<f64>,
    #[serde(skip)]
    pub waited: usize,
    #[serde(skip)]
    pub longest_wait: Nanos,
    /// The callers who gave up after their call had reached the dependency.
    #[serde(skip)]
    pub abandoned: usize,
}

pub fn millis(time: Nanos) -> f64 {
    time as f64 / 1e6
}

/// The page's name for a fate.
pub fn outcome(fate: Fate) -> &'static str {
    match fate {
        Fate::Answered => "answered",
        Fate::Rejected(_) => "rejected",
        Fate::Overloaded | Fate::Failed => "refused",
        Fate::GaveUp => "abandoned",
        Fate::Unfinished => "unfinished",
    }
}

impl Tally {
    pub fn of(run: &Run) -> Self {
        let mut tally = Self { calls: run.calls.len(), peak: run.peak, ..Self::default() };
        let mut times = Vec::new();
        for call in &run.calls {
            *tally.outcomes.entry(outcome(call.fate)).or_default() += 1;
            match call.fate {
                Fate::Answered => times.push(call.ended - call.arrived),
                Fate::Rejected(reason) => {
                    *tally.rejected_by_reason.entry(reason.as_str()).or_default() += 1;
                }
                _ => {}
            }
            if let Some(started) = call.started {
                tally.admitted += 1;
                tally.over_capacity += usize::from(call.over_capacity);
                tally.abandoned += usize::from(call.fate == Fate::GaveUp);
                tally.waited += usize::from(started > call.arrived);
                tally.longest_wait = tally.longest_wait.max(started - call.arrived);
            }
        }
        times.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (times.len() * percent).div_ceil(100).checked_sub(1)?;
            Some(millis(times[rank]))
        };
        Self { p99_ms: percentile(99), ..tally }
    }

    /// The calls that ended this way.
    pub fn ended(&self, fate: Fate) -> usize {
        let count = match fate {
            Fate::Rejected(reason) => self.rejected_by_reason.get(reason.as_str()),
            fate => self.outcomes.get(outcome(fate)),
        };
        count.copied().unwrap_or(0)
    }
}

//! The limit that failures teach, if they come and go with the load.
//!
//! A failure does not say why it happened. So when failures become clearly more common, an
//! [`Experiment`] finds out. If they depend on the load they count as refusals from then on,
//! against a [`Ceiling`] of their own. If not, their share is the new usual one.

use std::mem::take;

use super::{
    ceiling::Ceiling,
    experiment::{Count, Experiment, HARMLESS, SUSPICIOUS, Verdict},
    sample::{Bounds, Observation},
};
use crate::time::Nanos;

/// The rounds of calls from one experiment to the next. They double with each that blames no
/// load, up to this many times, so that callers' own bursts of bad requests cost little.
const REST: u32 = 8;
const MOST_DOUBLINGS: u32 = 6;
/// A suspicious share of failures is tested again after this many rounds of calls, and eight rests.
const RETEST: f64 = 32.0;
/// The calls over which the usual share is measured.
const MEMORY: f64 = 512.0;

enum Stage {
    /// Next to no calls fail, so successes are not even counted.
    Calm,
    /// Failures are taken to be unrelated to the load. The count is of the calls since it began.
    Watching(Count),
    Testing(Experiment),
    /// Failures count as refusals.
    Related(Ceiling),
}

pub(super) struct Failures {
    stage: Stage,
    /// When the limit last changed for an experiment. Calls that started earlier do not count.
    since: Nanos,
    count: Count,
    /// How long the last failure took.
    latency: Nanos,
    /// The share of calls that fail whatever the load.
    usual: f64,
    /// The experiments in a row that have found failures unrelated to the load.
    false_alarms: u32,
}

impl Failures {
    pub fn new() -> Self {
        Self {
            stage: Stage::Calm,
            since: 0,
            count: Count::default(),
            latency: 0,
            usual: 0.0,
            false_alarms: 0,
        }
    }

    pub fn limit(&self) -> f64 {
        match &self.stage {
            Stage::Calm | Stage::Watching(_) => f64::INFINITY,
            Stage::Testing(experiment) => experiment.limit(),
            Stage::Related(ceiling) => ceiling.limit(),
        }
    }

    /// Whether an experiment is under way, during which latency is not that of the usual load.
    #[inline]
    pub fn is_testing(&self) -> bool {
        matches!(self.stage, Stage::Testing(_))
    }

    /// Learns from a success. Returns whether the limit may have changed.
    #[inline]
    pub fn succeeded(&mut self, call: &Observation, bounds: &Bounds) -> bool {
        !matches!(self.stage, Stage::Calm) && self.succeeded_amid_failures(call, bounds)
    }

    #[inline(never)]
    fn succeeded_amid_failures(&mut self, call: &Observation, bounds: &Bounds) -> bool {
        let Stage::Related(ceiling) = &mut self.stage else {
            // Until a failure could have ended too, successes make a limit look better than it is.
            let is_early = call.sample.now.saturating_sub(self.since) < self.latency;
            return !is_early && self.count(call, false, bounds);
        };
        ceiling.succeeded(call, bounds)
    }

    /// Learns from a failure. `level` is what the limit would be without failures.
    pub fn failed(&mut self, call: &Observation, level: f64, bounds: &Bounds) {
        self.latency = call.sample.now - call.sample.started;
        match &mut self.stage {
            Stage::Related(ceiling) => {
                let is_stuck = ceiling.limit().max(call.sample.in_flight as f64) <= bounds.min;
                ceiling.refused(call, level, bounds);
                // Calls that fail even at the least limit have some other cause.
                if is_stuck {
                    self.begin(call, Stage::Watching(Count::default()));
                }
            }
            Stage::Calm => self.stage = Stage::Watching(Count::default()),
            Stage::Watching(_) | Stage::Testing(_) => _ = self.count(call, true, bounds),
        }
    }

    /// Adds a call to the count, and returns whether that was then judged.
    fn count(&mut self, call: &Observation, failed: bool, bounds: &Bounds) -> bool {
        let sample = &call.sample;
        // A call that started at that very time may have come first, unless it also ended then.
        if sample.started <= self.since && (sample.started, sample.now) != (self.since, self.since)
        {
            return false;
        }
        self.count.add(sample, failed);
        let (count, running) = (self.count, sample.in_flight as f64);
        let is_enough = match &self.stage {
            Stage::Testing(experiment) => experiment.has_enough(count, running),
            _ => count.is_enough(count.share(), running),
        };
        if is_enough {
            self.judge(call, bounds);
        }
        is_enough
    }

    fn judge(&mut self, call: &Observation, bounds: &Bounds) {
        let count = take(&mut self.count);
        let Stage::Testing(experiment) = &mut self.stage else {
            return self.watch(call, count, bounds);
        };
        match experiment.step(count, bounds) {
            None => self.since = call.takes_effect,
            Some(Verdict::Unrelated { usual }) => {
                (self.usual, self.false_alarms) =
                    (usual, MOST_DOUBLINGS.min(self.false_alarms + 1));
                self.begin(call, Stage::Watching(Count::default()));
            }
            Some(Verdict::Related { usual, capacity }) => {
                let limit = bounds.clamp(capacity.ceil());
                self.false_alarms = 0;
                self.begin(call, Stage::Related(Ceiling::under(limit, usual)));
            }
        }
    }

    fn watch(&mut self, call: &Observation, count: Count, bounds: &Bounds) {
        let Stage::Watching(since) = &mut self.stage else { return };
        since.merge(count);
        let rounds = call.sample.now.saturating_sub(self.since) as f64 / since.round();
        let (running, share) = (call.sample.in_flight as f64, count.share());
        let rest = f64::from((REST << self.false_alarms) - REST);
        let has_rested = rounds >= rest;
        let is_unlike = count.is_unlike(self.usual);
        let is_unusual = is_unlike && share > self.usual;
        // An experiment can be misled, and a high share leaves no room for an unusual one.
        let is_due = self.usual > SUSPICIOUS && rounds > RETEST + 8.0 * rest;

        if (is_unusual || is_due) && has_rested && running > bounds.min {
            self.begin(call, Stage::Testing(Experiment::new(count, running, bounds)));
        } else if share == 0.0 && self.usual < HARMLESS && has_rested {
            (self.stage, self.usual) = (Stage::Calm, 0.0);
        } else if !is_unusual {
            let memory = if is_unlike { 0.0 } else { MEMORY };
            self.usual += (share - self.usual) * count.calls / (count.calls + memory);
        }
    }

    fn begin(&mut self, call: &Observation, stage: Stage) {
        (self.stage, self.since, self.count) = (stage, call.takes_effect, Count::default());
    }
}

//! The experiment that tells whether failures come and go with the load.
//!
//! The limit is lowered for a few calls and then put back. Failures are related to the load if they
//! clearly become rarer and then return. Both halves are needed: an outage that happens to end
//! while the limit is low passes the first.

use super::sample::{Bounds, Sample};

/// A share of failures that is never looked into.
pub(super) const HARMLESS: f64 = 0.03;
/// A share that is too high to be accepted as unrelated after only one look.
pub(super) const SUSPICIOUS: f64 = 0.15;
/// The logarithm of a likelihood ratio that chance passes in about one count of 100,000.
const UNLIKELY: f64 = 9.0;
/// The failures that make a share worth judging.
const ENOUGH: f64 = 8.0;
/// The calls that it takes to show that failures have stopped.
const FEWEST_CALLS: f64 = 32.0;
/// The most calls in a count at a small load. It keeps rare failures from making a count endless.
const LONGEST_COUNT: f64 = 128.0;

/// The calls that have ended at one load.
#[derive(Clone, Copy, Default)]
pub(super) struct Count {
    pub calls: f64,
    pub failures: f64,
    /// The latencies of all of them added up, and of the successes.
    time: f64,
    useful_time: f64,
}

impl Count {
    pub fn add(&mut self, sample: &Sample, failed: bool) {
        self.calls += 1.0;
        self.failures += f64::from(failed);
        self.time += sample.latency();
        self.useful_time += if failed { 0.0 } else { sample.latency() };
    }

    pub fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        self.failures += other.failures;
        self.time += other.time;
        self.useful_time += other.useful_time;
    }

    pub fn share(self) -> f64 {
        self.failures / self.calls
    }

    /// Whether it can be judged, if this `share` of failures was expected. Quick failures end before
    /// the successes that started with them, so it takes several times the calls that are `running`.
    pub fn is_enough(self, share: f64, running: f64) -> bool {
        self.failures >= ENOUGH + running
            || (self.calls >= 4.0 * running
                && (self.calls * share >= ENOUGH || self.calls >= LONGEST_COUNT))
    }

    /// Whether chance could hardly have given this count, if calls fail in the `usual` share.
    pub fn is_unlike(self, usual: f64) -> bool {
        let usual = usual.clamp(HARMLESS, 1.0 - HARMLESS);
        let term = |seen: f64, share: f64| seen * (seen.max(1e-9) / (share * self.calls)).ln();
        term(self.failures, usual) + term(self.calls - self.failures, 1.0 - usual) > UNLIKELY
    }

    /// Whether failures were more common here than in `other`, by more than chance explains.
    fn is_worse_than(self, other: Self) -> bool {
        let both = (self.failures + other.failures) / (self.calls + other.calls);
        let error = (both * (1.0 - both) * (1.0 / self.calls + 1.0 / other.calls)).sqrt();
        self.share() - other.share() > (2.0 * error).max(HARMLESS)
    }

    /// How long a round of these calls takes. Failures that are quick make it no shorter.
    pub fn round(self) -> f64 {
        (self.time / self.calls).max(self.useful_time / (self.calls - self.failures).max(1.0))
    }

    /// If failures are quick, the calls that are still `running` will succeed. A count that began
    /// when they did would look worse than it is without them.
    fn with_running(self, running: f64) -> Self {
        let successes = self.calls - self.failures;
        let are_quick =
            2.0 * (self.time - self.useful_time) * successes <= self.useful_time * self.failures;
        Self { calls: self.calls + if are_quick { running } else { 0.0 }, ..self }
    }

    /// How much of the `running` weight was calls that succeeded. If the failures are overload,
    /// that is all that the dependency has room for.
    fn useful(self, running: f64) -> f64 {
        running * self.useful_time / self.time
    }

    /// A limit at which such failures should stop.
    fn safe_limit(self, running: f64, bounds: &Bounds) -> f64 {
        bounds.clamp((0.75 * self.useful(running)).clamp(running / 4.0, running / 2.0).floor())
    }
}

pub(super) enum Verdict {
    /// This share of calls fails whatever the load.
    Unrelated { usual: f64 },
    /// Beyond the `usual` share, calls fail because the dependency has only about this `capacity`.
    Related { usual: f64, capacity: f64 },
}

pub(super) struct Experiment {
    /// The weight that was running when it began, and the calls that were the cause of it.
    load: f64,
    before: Count,
    limit: f64,
    /// The lowered limit and its calls, once the limit has been put back.
    lowered: Option<(f64, Count)>,
}

impl Experiment {
    pub fn new(before: Count, load: f64, bounds: &Bounds) -> Self {
        Self { load, before, limit: before.safe_limit(load, bounds), lowered: None }
    }

    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// Whether the calls at the present limit can be judged.
    pub fn has_enough(&self, count: Count, running: f64) -> bool {
        count.is_enough(self.before.share(), running)
            && (count.calls >= FEWEST_CALLS || count.failures >= ENOUGH)
    }

    /// Takes in the calls at the present limit, and either moves the limit or gives its verdict.
    pub fn step(&mut self, count: Count, bounds: &Bounds) -> Option<Verdict> {
        let is_better = self.before.is_worse_than(count);
        let may_be_too_high = count.share() > if is_better { SUSPICIOUS } else { 2.0 * SUSPICIOUS };
        match self.lowered {
            Some((safe, lowered)) if count.with_running(self.load).is_worse_than(lowered) => {
                // So few calls may have missed some, and too low a share would sink the limit.
                let missed = if lowered.failures > 0.0 { 2.0 } else { 1.0 };
                let usual = ((lowered.failures + missed) / lowered.calls).min(count.share());
                // Quick failures can fill a count before the successes that show the capacity have ended.
                let capacity = if count.calls - count.failures < 4.0 {
                    self.load
                } else {
                    (count.useful(self.load) / (1.0 - usual)).min(self.load).max(safe)
                };
                return Some(Verdict::Related { usual, capacity });
            }
            Some(_) => {
                return Some(Verdict::Unrelated { usual: count.with_running(self.load).share() });
            }
            None if may_be_too_high && self.limit > bounds.min.max(self.load / 8.0) => {
                self.limit = count.safe_limit(self.limit, bounds);
            }
            None if is_better => {
                (self.limit, self.lowered) = (self.load, Some((self.limit, count)));
            }
            None => {
                let usual =
                    (self.before.failures + count.failures) / (self.before.calls + count.calls);
                return Some(Verdict::Unrelated { usual });
            }
        }
        None
    }
}

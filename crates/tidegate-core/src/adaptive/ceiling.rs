//! The limit that refusals teach.
//!
//! Each refusal adds to a debt and each success pays a little off. While the debt is too high,
//! every refusal takes a step off the ceiling. After a long calm the ceiling tries a step up, and
//! then larger ones.
//!
//! Some refusals have nothing to do with our load. Their share is measured whenever we run well
//! under the ceiling, and successes pay off more in proportion.

use super::sample::{Bounds, Observation, Sample};
use crate::time::Nanos;

/// The refusals that may come together before any is believed.
const MOST_DEBT: f64 = 3.0;
/// The refusals that a success pays for, beyond the unrelated ones.
const ALLOWANCE: f64 = 0.025;
/// The successes before a step up is tried, for each refusal that the last fall cost. So trying
/// costs about 3% of calls.
const CALM: f64 = 32.0;
/// The rounds of calls that are added to that. A replica with a large share so waits for more calls
/// than one with a small share, which evens them out.
const CALM_ROUNDS: f64 = 4.0;
/// The most refusals that are waited off. An outage has any number.
const MOST_COST: f64 = 20.0;
/// The same for the refusals that come while a deployment's cut is on its way to the replicas.
const MOST_COST_OF_DELAY: f64 = 200.0;
/// A step, as a share of the ceiling.
const STEP: f64 = 0.02;
/// Calls that were running together leave at least this much of the ceiling, however many fail.
const ONE_ROUND: f64 = 0.75;
/// A refusal at under this share of the ceiling is taken to be unrelated to our load.
const WELL_UNDER: f64 = 0.75;
/// A larger share of refusals than this is never put down to chance.
const MOST_UNRELATED: f64 = 0.12;
/// The calls over which that share is measured.
const MEMORY: f64 = 256.0;

pub(super) struct Ceiling {
    /// Infinite until refusals have set it.
    limit: f64,
    /// Refusals that successes have not yet paid off.
    debt: f64,
    /// The share of refusals in calls that ran well under the ceiling, and how many calls that rests on.
    unrelated: (f64, f64),
    /// Successes that are not yet in that share, since nothing was being refused when they came.
    uncounted: u64,
    /// The largest share that is put down to chance.
    most_unrelated: f64,
    /// When the present round of cuts began, and the lowest that its calls can cut to.
    round: (Nanos, f64),
    /// Calls that started before this time say nothing in favour of the present ceiling.
    last_change: Nanos,
    /// How long the last refusal took. For that long after a change, successes prove nothing.
    refusal_latency: Nanos,
    /// Where the present run of cuts began. The first success after them ends it.
    fell_from: Option<f64>,
    /// The refusals that falls have cost since the last step up.
    cost: f64,
    /// Those of the present fall that came only because a deployment's cuts take time to spread.
    cost_of_delay: f64,
    /// The last ceiling that held. After an outage the way back to it is quick.
    proven: f64,
    /// Whether that way has been taken since the last step up. If it fails, capacity has dropped.
    retrying: bool,
    /// The successes at the ceiling that are still needed for the next step up.
    wait: f64,
    /// How many steps that will be.
    stride: f64,
}

fn step(limit: f64) -> f64 {
    (limit * STEP).max(1.0)
}

impl Ceiling {
    pub fn new() -> Self {
        Self {
            limit: f64::INFINITY,
            debt: 0.0,
            // A weak guess, so that the first few refusals are not taken for a ceiling.
            unrelated: (0.03, 16.0),
            uncounted: 0,
            most_unrelated: MOST_UNRELATED,
            round: (0, 0.0),
            last_change: 0,
            refusal_latency: 0,
            fell_from: None,
            cost: 0.0,
            cost_of_delay: 0.0,
            proven: f64::INFINITY,
            retrying: false,
            wait: 0.0,
            stride: 1.0,
        }
    }

    /// One that is already known to be needed at `limit`, with this share of `unrelated` refusals.
    pub fn under(limit: f64, unrelated: f64) -> Self {
        let new = Self::new();
        let unrelated = (unrelated.max(new.unrelated.0), new.unrelated.1);
        Self {
            limit,
            proven: limit,
            unrelated,
            most_unrelated: MOST_UNRELATED.max(unrelated.0),
            ..new
        }
    }

    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// Learns from a success. Returns whether the ceiling may have changed.
    #[inline]
    pub fn succeeded(&mut self, call: &Observation, bounds: &Bounds) -> bool {
        if self.debt == 0.0 && self.limit == f64::INFINITY {
            self.uncounted += 1;
            return false;
        }
        self.pay_off(call, bounds)
    }

    #[inline(never)]
    fn pay_off(&mut self, call: &Observation, bounds: &Bounds) -> bool {
        let (before, unrelated) = (self.limit, self.unrelated(&call.sample, false));
        self.debt = (self.debt - ALLOWANCE - 2.0 * unrelated).max(0.0);
        let waited = call.sample.now.saturating_sub(self.last_change);
        if call.sample.started >= self.last_change && waited >= self.refusal_latency {
            self.rise(call, bounds);
        }
        self.limit != before
    }

    /// Learns from a refusal. `level` is what the limit would be without a ceiling.
    pub fn refused(&mut self, call: &Observation, level: f64, bounds: &Bounds) {
        let calm = std::mem::take(&mut self.uncounted) as f64;
        let (share, calls) = self.unrelated;
        self.unrelated = ((share * calls / (calls + calm)).max(1e-9), (calls + calm).min(MEMORY));
        self.unrelated(&call.sample, true);
        self.refusal_latency = call.sample.now - call.sample.started;
        if self.is_believed() {
            self.cut(call, bounds.clamp(self.limit.min(level.round())), bounds);
        } else {
            self.debt += 1.0;
        }
    }

    /// Whether one more refusal would be too many for chance.
    fn is_believed(&self) -> bool {
        self.debt + 1.0
            > MOST_DEBT * (1.0 + self.unrelated.0.min(self.most_unrelated) / MOST_UNRELATED)
    }

    /// The share of calls that are refused whatever we do, this one counted.
    fn unrelated(&mut self, sample: &Sample, refused: bool) -> f64 {
        // Never quite zero: arithmetic on subnormal numbers is slow.
        let outcome = if refused { 1.0 } else { 1e-9 };
        let believed = self.is_believed();
        let (share, calls) = &mut self.unrelated;
        if sample.in_flight as f64 <= WELL_UNDER * self.limit && !believed {
            *calls = (*calls + 1.0).min(MEMORY);
            *share += (outcome - *share) / *calls;
        }
        share.min(self.most_unrelated)
    }

    fn cut(&mut self, call: &Observation, from: f64, bounds: &Bounds) {
        let started = call.sample.started;
        if started > self.round.0 || started == call.takes_effect {
            self.round = (call.takes_effect, (from * ONE_ROUND).floor());
        }
        self.fell_from.get_or_insert(from);
        // A refusal that came before the last cut could take effect is no sign of an outage.
        let is_late = call.sample.now < self.last_change && self.limit > bounds.min;
        *if is_late { &mut self.cost_of_delay } else { &mut self.cost } += 1.0;
        self.limit = bounds.clamp((from - step(from)).max(self.round.1.min(from)));
        self.last_change = call.takes_effect;
    }

    /// Takes stock at the first success after a run of cuts that began at `from`.
    fn end_fall(&mut self, from: f64, weight: f64, bounds: &Bounds) {
        let (first, at_bottom) = (self.proven.is_infinite(), self.limit <= bounds.min);
        if !self.retrying {
            self.proven = self.proven.min(from - step(from));
        } else if !at_bottom {
            // The way back failed too, so only half of it is tried next. A fall to the very bottom
            // was an outage, which disproves nothing.
            self.proven = ((self.limit + from - step(from)) / 2.0).ceil().min(from - 1.0);
        }
        self.retrying = self.limit < self.proven;
        // Neither the first search nor an outage was the price of trying a step up.
        let excused = first || (at_bottom && self.retrying);
        self.cost = self.debt + if excused { 0.0 } else { self.cost.min(MOST_COST) };
        let delayed = std::mem::take(&mut self.cost_of_delay).min(if excused {
            0.0
        } else {
            MOST_COST_OF_DELAY
        });
        self.wait = CALM * (self.cost + delayed) + CALM_ROUNDS * self.limit / weight;
        (self.debt, self.stride) = (0.0, 1.0);
    }

    fn rise(&mut self, call: &Observation, bounds: &Bounds) {
        let sample = &call.sample;
        let weight = sample.weight as f64;
        if let Some(from) = self.fell_from.take() {
            self.end_fall(from, weight, bounds);
        }
        if self.limit < self.proven {
            self.limit = (self.limit + weight).min(self.proven);
        } else if sample.fills(self.limit as usize) {
            self.wait -= 1.0;
            if self.wait <= 0.0 {
                (self.proven, self.retrying, self.cost) = (self.limit, false, 0.0);
                self.limit += (self.stride * step(self.limit)).min(self.limit);
                (self.wait, self.last_change) = (CALM + self.limit / weight, call.takes_effect);
                self.stride *= 2.0;
            }
        }
    }
}

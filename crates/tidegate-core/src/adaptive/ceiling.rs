//! The limit that refusals teach.
//!
//! Each refusal adds to a debt and each success pays a little off. While the debt is too high,
//! every refusal takes a step off the ceiling. After a long calm the ceiling tries a step up, and
//! then larger ones.
//!
//! Some refusals have nothing to do with our load. Their share is measured whenever we run well
//! under the ceiling, and successes pay off more in proportion.

use super::{Bounds, Nanos, Sample};
use crate::Signal;

/// The refusals that may come together before any is believed.
const MOST_DEBT: f64 = 3.0;
/// The refusals that a success pays for, beyond the unrelated ones.
const ALLOWANCE: f64 = 0.025;
/// The successes before a step up is tried, for each refusal that the last fall cost. So trying
/// costs about 3% of calls.
const CALM: f64 = 32.0;
/// The most refusals that are waited off. An outage has any number.
const MOST_COST: f64 = 20.0;
/// A step, as a share of the ceiling.
const STEP: f64 = 0.02;
/// Calls that were running together leave at least this much of the ceiling, however many fail.
const ONE_ROUND: f64 = 0.75;
/// A refusal at under this share of the ceiling is taken to be unrelated to our load.
const WELL_UNDER: f64 = 0.75;
/// A larger share of refusals than this is never put down to chance.
const MOST_UNRELATED: f64 = 0.12;

pub(super) struct Ceiling {
    /// Infinite until refusals have set it.
    limit: f64,
    /// Refusals that successes have not yet paid off.
    debt: f64,
    /// The share of refusals in calls that ran well under the ceiling, and how many calls that rests on.
    unrelated: (f64, f64),
    /// When the present round of cuts began, and the lowest that its calls can cut to.
    round: (Nanos, f64),
    last_cut: Nanos,
    /// Where the present run of cuts began. The first success after them ends it.
    fell_from: Option<f64>,
    /// The refusals that falls have cost since the last step up.
    cost: f64,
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
            round: (0, 0.0),
            last_cut: 0,
            fell_from: None,
            cost: 0.0,
            proven: f64::INFINITY,
            retrying: false,
            wait: 0.0,
            stride: 1.0,
        }
    }

    pub fn limit(&self) -> f64 {
        self.limit
    }

    /// `level` is what the limit would be without a ceiling.
    pub fn observe(&mut self, sample: &Sample, level: f64, bounds: Bounds) {
        let refused = match sample.signal {
            Some(Signal::Overloaded) => true,
            Some(Signal::Success) => false,
            Some(Signal::Failed) | None => return,
        };
        let unrelated = self.unrelated(sample, refused);
        if !refused {
            self.debt = (self.debt - ALLOWANCE - 2.0 * unrelated).max(0.0);
            if sample.started >= self.last_cut {
                self.rise(sample, bounds);
            }
        } else if self.is_believed() {
            self.cut(sample, bounds.clamp(self.limit.min(level)), bounds);
        } else {
            self.debt += 1.0;
        }
    }

    /// Whether one more refusal would be too many for chance.
    fn is_believed(&self) -> bool {
        self.debt + 1.0 > MOST_DEBT * (1.0 + self.unrelated.0.min(MOST_UNRELATED) / MOST_UNRELATED)
    }

    /// The share of calls that are refused whatever we do, this one counted.
    fn unrelated(&mut self, sample: &Sample, refused: bool) -> f64 {
        // Never quite zero: arithmetic on subnormal numbers is slow.
        let outcome = if refused { 1.0 } else { 1e-9 };
        let believed = self.is_believed();
        let (share, calls) = &mut self.unrelated;
        if sample.in_flight as f64 <= WELL_UNDER * self.limit && !believed {
            *calls = (*calls + 1.0).min(256.0);
            *share += (outcome - *share) / *calls;
        }
        share.min(MOST_UNRELATED)
    }

    fn cut(&mut self, sample: &Sample, from: f64, bounds: Bounds) {
        if sample.started > self.round.0 || sample.started == sample.now {
            self.round = (sample.now, (from * ONE_ROUND).floor());
        }
        self.fell_from.get_or_insert(from);
        self.cost += 1.0;
        self.limit = bounds.clamp((from - step(from)).max(self.round.1.min(from)));
        self.last_cut = sample.now;
    }

    /// Takes stock at the first success after a run of cuts that began at `from`.
    fn end_fall(&mut self, from: f64, weight: f64, bounds: Bounds) {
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
        self.wait = CALM * self.cost + self.limit / weight;
        (self.debt, self.stride) = (0.0, 1.0);
    }

    fn rise(&mut self, sample: &Sample, bounds: Bounds) {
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
                self.wait = CALM + self.limit / weight;
                self.stride *= 2.0;
            }
        }
    }
}

//! `order = auto`: notices callers giving up.
//!
//! Every measure here is relative to the callers' own patience, so it suits calls of any length.

use crate::time::Nanos;

/// Each outcome moves the share of give-ups this far, so it reflects about the last 32.
const STEP: f64 = 1.0 / 32.0;
/// Four give-ups close together. One caller who changes their mind in a patient backlog is not
/// an overload.
const BEGINS_AT: f64 = 0.1;
const ENDS_AT: f64 = 0.02;
/// With nobody giving up for this many times their patience, the overload is over.
const CALM: f64 = 3.0;

#[derive(Default)]
pub(crate) struct OverloadDetector {
    gave_up_share: f64,
    /// How long recent callers waited before they gave up.
    patience: f64,
    last_gave_up: Nanos,
    on: bool,
}

impl OverloadDetector {
    fn is_calm(&self, now: Nanos) -> bool {
        (now - self.last_gave_up) as f64 > CALM * self.patience
    }

    /// Whether enough callers have lately given up for the newest waiter to be served first.
    #[inline]
    pub fn is_on(&self, now: Nanos) -> bool {
        self.on && !self.is_calm(now)
    }

    /// A caller has left, or has missed its own deadline, `after` waiting this long.
    pub fn gave_up(&mut self, now: Nanos, after: Nanos) {
        if self.is_calm(now) {
            *self = Self { patience: after as f64, ..Self::default() };
        }
        self.patience += (after as f64 - self.patience) / 8.0;
        self.last_gave_up = now;
        self.gave_up_share += (1.0 - self.gave_up_share) * STEP;
        self.on |= self.gave_up_share >= BEGINS_AT;
    }

    #[inline]
    pub fn served(&mut self) {
        // Not decayed to nothing: arithmetic on subnormal numbers is slow.
        if self.gave_up_share >= ENDS_AT {
            self.gave_up_share *= 1.0 - STEP;
        } else {
            self.on = false;
        }
    }

    /// Whether callers would wait this long, and then for a call of `hold`, with time to spare.
    pub fn can_wait(&self, wait: Nanos, hold: Nanos) -> bool {
        (wait as f64) < (self.patience - hold as f64) / 2.0
    }

    /// Whether a waiter of this age would probably be given up on before its call ends. One that
    /// has far outlasted the others' patience has shown that it has more.
    pub fn is_stale(&self, age: Nanos, hold: Nanos) -> bool {
        !self.can_wait(age, hold) && (age as f64) < self.patience * 1.5
    }
}

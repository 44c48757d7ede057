//! The adaptive limit: a ceiling that falls with refusals and rises with successes.

use super::Nanos;
use crate::Signal;

/// One finished call.
#[derive(Clone, Copy, Debug)]
#[allow(dead_code)]
pub(super) struct Sample {
    pub started: Nanos,
    pub now: Nanos,
    pub weight: usize,
    /// The weight that was running when it ended, its own included.
    pub in_flight: usize,
    /// Whether any call was waiting then.
    pub backlog: bool,
    /// `None` if the permit was simply dropped.
    pub signal: Option<Signal>,
}

pub(super) struct Adaptive {
    min: usize,
    max: usize,
    ceiling: f64,
}

impl Adaptive {
    pub fn new(min: usize, max: usize) -> Self {
        Self { min, max, ceiling: 18.0 }
    }

    /// Keeps what has been learnt.
    pub fn set_bounds(&mut self, min: usize, max: usize) {
        (self.min, self.max) = (min, max);
    }

    pub fn limit(&self) -> usize {
        (self.ceiling as usize).max(self.min).min(self.max)
    }

    pub fn observe(&mut self, sample: Sample) {
        match sample.signal {
            Some(Signal::Overloaded) => self.ceiling = self.limit() as f64 - 1.0,
            Some(Signal::Success) if sample.in_flight >= self.limit() => self.ceiling += 0.03,
            _ => {}
        }
    }
}

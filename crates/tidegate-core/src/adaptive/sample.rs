//! What the adaptive limit learns from, and the range that it keeps to.

use crate::{call::Signal, time::Nanos};

/// One finished call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sample {
    pub started: Nanos,
    /// When it ended.
    pub now: Nanos,
    pub weight: usize,
    /// The weight that was running when it ended, its own included.
    pub in_flight: usize,
    /// `None` if the permit was simply dropped.
    pub signal: Option<Signal>,
}

impl Sample {
    /// Whether `limit` left no room for another call like this one.
    #[inline]
    pub(super) fn fills(&self, limit: usize) -> bool {
        self.in_flight + self.weight > limit
    }

    /// The added nanosecond keeps calls that take no time from causing a division by zero.
    #[inline]
    pub(super) fn latency(&self) -> f64 {
        // A signed integer converts in one instruction, and no call lasts for 292 years.
        ((self.now - self.started) as i64 & i64::MAX) as f64 + 1.0
    }
}

/// A sample as it reaches the search, which for a deployment is a little after the call ended.
pub(super) struct Observation {
    pub sample: Sample,
    /// Whether the limit then in force left no room for another call like this one.
    pub filled: bool,
    /// When a limit that is changed in answer to it will be in force. Calls that start earlier say
    /// nothing about the new limit.
    pub takes_effect: Nanos,
}

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub min: f64,
    pub max: f64,
}

impl Bounds {
    pub fn new(min: usize, max: usize) -> Self {
        Self { min: min.min(max) as f64, max: max as f64 }
    }

    pub fn clamp(self, limit: f64) -> f64 {
        limit.clamp(self.min, self.max)
    }
}

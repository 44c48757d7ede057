//! The adaptive limit: the lower of two numbers, one for each way a dependency shows overload.
//!
//! - One that says so is held under a [`Ceiling`], which falls with refusals.
//! - One that only slows down is held just past its [`Knee`], where latency begins to rise.
//!
//! Both count calls, never time, so 5 ms calls and 20 s calls are treated alike. Neither rises
//! unless calls reach it, and neither learns from a call that failed.

mod ceiling;
mod knee;
mod window;

use self::{ceiling::Ceiling, knee::Knee};
use crate::{call::Signal, time::Nanos};

/// One finished call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub started: Nanos,
    pub now: Nanos,
    pub weight: usize,
    /// The weight that was running when it ended, its own included.
    pub in_flight: usize,
    /// `None` if the permit was simply dropped.
    pub signal: Option<Signal>,
}

impl Sample {
    /// Whether `limit` left no room for another call like this one.
    fn fills(&self, limit: usize) -> bool {
        self.in_flight + self.weight > limit
    }
}

#[derive(Clone, Copy)]
struct Bounds {
    min: f64,
    max: f64,
}

impl Bounds {
    fn clamp(self, limit: f64) -> f64 {
        limit.clamp(self.min, self.max)
    }
}

pub(crate) struct Adaptive {
    bounds: Bounds,
    ceiling: Ceiling,
    knee: Knee,
    limit: usize,
}

impl Adaptive {
    pub fn new(min: usize, max: usize) -> Self {
        let bounds = Bounds { min: min as f64, max: max as f64 };
        let mut adaptive = Self { bounds, ceiling: Ceiling::new(), knee: Knee::new(), limit: 0 };
        adaptive.set_bounds(min, max);
        adaptive
    }

    /// Keeps what has been learnt.
    pub fn set_bounds(&mut self, min: usize, max: usize) {
        self.bounds = Bounds { min: min as f64, max: max as f64 };
        self.update();
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn observe(&mut self, sample: Sample) {
        self.ceiling.observe(&sample, self.bounds.clamp(self.knee.level()).round(), self.bounds);
        self.knee.observe(&sample, self.limit, self.bounds);
        self.update();
    }

    fn update(&mut self) {
        self.limit =
            self.bounds.clamp(self.knee.limit().round().min(self.ceiling.limit())) as usize;
    }
}

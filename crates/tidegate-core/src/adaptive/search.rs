//! The search for a limit: the lowest of three numbers, one for each way of showing overload.
//!
//! - A dependency that says so is held under a [`Ceiling`], which falls with refusals.
//! - One that only slows down is held just past its [`Knee`], where latency begins to rise.
//! - One that fails calls is held under the load at which those [`Failures`] appear.
//!
//! All three measure in calls, so 5 ms calls and 20 s calls are treated alike, and none rises unless
//! calls reach it. The limit changes only when a call ends, so it needs no timer.
//!
//! Every release of a permit comes through here. So for an ordinary success each of the three only
//! adds to a few sums, and says whether it had more to do.

use super::{
    ceiling::Ceiling,
    failures::Failures,
    knee::Knee,
    ramp::START,
    sample::{Bounds, Observation},
};
use crate::{call::Signal, time::Nanos};

pub(super) struct Search {
    bounds: Bounds,
    ceiling: Ceiling,
    failures: Failures,
    knee: Knee,
    limit: usize,
}

impl Search {
    /// For a gate that may be one of many before its dependency, and hears nothing of the others.
    pub fn for_replica(bounds: Bounds) -> Self {
        Self::new(bounds, Knee::for_replica())
    }

    /// For all the calls to a dependency. `last` is the limit that an earlier search had reached.
    pub fn for_deployment(bounds: Bounds, last: Option<usize>) -> Self {
        let last = last.map(|limit| limit as f64).filter(|limit| *limit > bounds.clamp(START));
        Self::new(bounds, Knee::for_deployment(last))
    }

    fn new(bounds: Bounds, knee: Knee) -> Self {
        let (ceiling, failures) = (Ceiling::new(), Failures::new());
        let mut search = Self { bounds, ceiling, failures, knee, limit: 0 };
        search.update();
        search
    }

    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    pub fn set_bounds(&mut self, bounds: Bounds) {
        self.bounds = bounds;
        self.update();
    }

    pub fn set_origin(&mut self, origin: Nanos) {
        self.knee.set_origin(origin);
    }

    /// Leaves the calls that start before `from` out of the present measurement of latency.
    pub fn begin_window(&mut self, from: Nanos) {
        self.knee.begin_window(from);
    }

    #[inline]
    pub fn limit(&self) -> usize {
        self.limit
    }

    #[inline]
    pub fn observe(&mut self, call: &Observation) {
        if call.sample.signal != Some(Signal::Success) {
            return self.observe_trouble(call);
        }
        if self.failures.is_testing() {
            self.knee.begin_window(call.takes_effect);
        }
        let changed = self.ceiling.succeeded(call, &self.bounds)
            | self.failures.succeeded(call, &self.bounds)
            | self.knee.observe(call, true, &self.bounds);
        if changed {
            self.update();
        }
    }

    #[inline(never)]
    fn observe_trouble(&mut self, call: &Observation) {
        match call.sample.signal {
            Some(Signal::Overloaded) => self.ceiling.refused(call, self.knee.level(), &self.bounds),
            Some(Signal::Failed | Signal::Unreachable) => {
                self.failures.failed(call, self.knee.level(), &self.bounds)
            }
            Some(Signal::Success | Signal::Invalid) | None => {}
        }
        self.knee.observe(call, false, &self.bounds);
        self.update();
    }

    fn update(&mut self) {
        // The knee is rounded to the nearest whole number, and the other two are rounded down.
        let lowest = (self.knee.limit() + 0.5).min(self.ceiling.limit()).min(self.failures.limit());
        self.limit = self.bounds.clamp(lowest) as usize;
    }
}

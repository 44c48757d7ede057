//! This replica's part of a rate that replicas share.
//!
//! The store lays all the replicas' starts along one timeline, at the rate's pace, and deals out
//! stretches of it. A unit may be used from the burst's length before its place on that line until
//! shortly after it. Then it is gone, so that replicas cannot save units up and spend them at once.

use std::time::Duration;

use crate::time::Nanos;

/// A stretch of a shared rate's timeline.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// How far from now its first unit lies.
    pub begins_in: Duration,
    /// The starts, or the cost, that it holds.
    pub units: f64,
    /// The seconds from one unit to the next.
    pub interval: f64,
    /// The seconds before its time from which a unit may be used.
    pub early: f64,
    /// The seconds after its time until which a unit may be used.
    pub late: f64,
}

pub(super) struct Allowance {
    /// What is left. Its `begins_in` is not used.
    stretch: Stretch,
    /// The time of the next unit, in the engine's seconds.
    next: f64,
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / 1e9
}

impl Allowance {
    pub fn new(now: Nanos, stretch: Stretch) -> Self {
        Self { stretch, next: seconds(now) + stretch.begins_in.as_secs_f64() }
    }

    /// The units that can still be used.
    pub fn left(&mut self, now: Nanos) -> f64 {
        let overdue = seconds(now) - self.stretch.late - self.next;
        if overdue > 0.0 {
            self.take(overdue / self.stretch.interval);
        }
        self.stretch.units.max(0.0)
    }

    /// When the next unit may be used.
    pub fn ready_at(&self) -> Nanos {
        ((self.next - self.stretch.early) * 1e9) as Nanos
    }

    pub fn take(&mut self, units: f64) {
        self.stretch.units -= units;
        self.next += units * self.stretch.interval;
    }
}

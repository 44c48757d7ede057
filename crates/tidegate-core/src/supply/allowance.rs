//! A gate's part of a shared rate.
//!
//! A supplier grants units that fall due at an even pace. A unit may be used from a little before
//! its time until a little after it. Then it is gone, so that the gates that share the rate cannot
//! save units up and spend them at once.

use std::time::Duration;

use crate::time::Nanos;

/// Units of a shared rate, evenly spaced in time.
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

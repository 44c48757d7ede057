//! Measuring latency at one limit.
//!
//! The calls that end first are the quick ones, so a mean of whatever has ended is too low just
//! after every change. A window is therefore the calls that *start* in a stretch of time. It closes
//! when enough have ended, and is read when those still running then have ended too.

use std::mem::take;

use super::{Nanos, Sample};
use crate::Signal;

/// The fewest successes in a window, and in one that ends early on a clear jump in latency.
const FEWEST: f64 = 16.0;
const FEWEST_ON_A_JUMP: f64 = 6.0;
/// The successes for each unit of squared variation. The mean is then known to about 7%.
const PER_VARIATION: f64 = 200.0;
/// Past this, waiting for a better mean costs more than the error does.
const MOST_VARIATION: f64 = 12.0;
/// The last one in this many of a window's slow calls is not waited for.
const STRAGGLERS: usize = 8;
/// Nor is any, after this many rounds of other calls: some may be endless streams.
const MOST_ROUNDS: usize = 32;

/// What a window found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The mean latency of its successes.
    pub latency: f64,
    /// Whether it rests on few calls, as it was already clear that it was over the alarm.
    pub rough: bool,
    /// The most weight that ran at once.
    pub load: f64,
    /// Whether that ever filled the limit.
    pub filled: bool,
    /// Whether callers kept up the pressure, at the limit or at a number of their own.
    pub pressed: bool,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    calls: f64,
    weight: usize,
    latency: f64,
    squares: f64,
    /// Latencies, each cut off so that no one call can raise the alarm.
    clipped: f64,
    in_flight: f64,
    peak: usize,
    filled: f64,
}

impl Sums {
    fn of(sample: &Sample, limit: usize, alarm: f64) -> Self {
        // The added nanosecond keeps calls that take no time from dividing by zero.
        let latency = (sample.now - sample.started) as f64 + 1.0;
        Self {
            calls: 1.0,
            weight: sample.weight,
            latency,
            squares: latency * latency,
            clipped: latency.min(4.0 * alarm),
            in_flight: sample.in_flight as f64,
            peak: sample.in_flight,
            filled: f64::from(sample.fills(limit)),
        }
    }

    /// Adds the other's calls, each `times` over.
    fn add(&mut self, other: Self, times: f64) {
        self.calls += other.calls * times;
        self.weight += other.weight;
        self.latency += other.latency * times;
        self.squares += other.squares * times;
        self.clipped += other.clipped;
        self.in_flight += other.in_flight * times;
        self.peak = self.peak.max(other.peak);
        self.filled += other.filled * times;
    }

    /// Latency's squared coefficient of variation.
    fn variation(&self) -> f64 {
        (self.squares * self.calls / (self.latency * self.latency) - 1.0).clamp(0.0, MOST_VARIATION)
    }

    fn reading(&self, rough: bool) -> Reading {
        Reading {
            latency: self.latency / self.calls,
            rough,
            load: self.peak as f64,
            filled: self.filled > 0.0,
            pressed: self.filled >= self.calls / 8.0
                || self.in_flight >= 0.9 * self.peak as f64 * self.calls,
        }
    }
}

/// A window that takes no more calls, and waits for those that it has.
struct Closed {
    at: Nanos,
    /// The weight still running of what ran then, and how much of it may be left.
    running: usize,
    stragglers: usize,
    /// The weight of later successes after which the wait is over anyway.
    patience: usize,
    /// Those successes, which begin the next window.
    next: Sums,
}

pub(super) struct Window {
    opened: Nanos,
    sums: Sums,
    closed: Option<Closed>,
    /// The variation in earlier windows. One that has not yet met any of the rare slow calls would
    /// take its own for small, and close too soon.
    variation: f64,
}

impl Window {
    pub fn new() -> Self {
        Self { opened: 0, sums: Sums::default(), closed: None, variation: 0.25 }
    }

    /// Leaves out every call that started before now.
    pub fn restart(&mut self, now: Nanos) {
        (self.opened, self.sums, self.closed) = (now, Sums::default(), None);
    }

    /// Whether calls vary so much that a whole window takes hundreds.
    pub fn is_long(&self) -> bool {
        self.variation > 0.5
    }

    /// Returns a reading when there are enough calls, or when their mean is clearly over `alarm`.
    pub fn add(&mut self, sample: &Sample, limit: usize, alarm: f64) -> Option<Reading> {
        let counts = sample.signal == Some(Signal::Success) && sample.started >= self.opened;
        let call = if counts { Sums::of(sample, limit, alarm) } else { Sums::default() };
        match &mut self.closed {
            Some(closed) if sample.started > closed.at => {
                closed.next.add(call, 1.0);
                closed.patience = closed.patience.saturating_sub(call.weight);
            }
            Some(closed) => {
                closed.running = closed.running.saturating_sub(sample.weight);
                // The last call that is waited for stands in for those that are not.
                let last = closed.running <= closed.stragglers;
                let stands_for =
                    if last { closed.running as f64 / sample.weight as f64 } else { 0.0 };
                self.sums.add(call, 1.0 + stands_for);
            }
            None => {
                self.sums.add(call, 1.0);
                self.close_if_enough(sample);
            }
        }
        self.finish().or_else(|| self.finish_early(sample.now, alarm))
    }

    /// Whether there are `share` of the calls that a precise mean takes.
    fn has(&self, share: f64) -> bool {
        let Sums { calls, weight, peak, .. } = self.sums;
        calls >= FEWEST
            && weight >= peak / 2
            && calls >= share * PER_VARIATION * self.sums.variation().max(self.variation)
    }

    fn close_if_enough(&mut self, sample: &Sample) {
        let running = sample.in_flight - sample.weight;
        self.closed = self.has(1.0).then(|| Closed {
            at: sample.now,
            running,
            stragglers: running / STRAGGLERS,
            patience: running * MOST_ROUNDS,
            next: Sums::default(),
        });
    }

    fn finish(&mut self) -> Option<Reading> {
        let Closed { at, next, .. } = (self.closed)
            .take_if(|closed| closed.running <= closed.stragglers || closed.patience == 0)?;
        if !self.has(0.5) {
            // The slow calls have shown that there is more variation than it seemed.
            self.sums.add(next, 1.0);
            return None;
        }
        // Never quite zero: arithmetic on subnormal numbers is slow.
        let own = self.sums.variation() + 1e-9;
        self.variation += (own - self.variation) / if own > self.variation { 2.0 } else { 4.0 };
        let reading = take(&mut self.sums).reading(false);
        (self.opened, self.sums) = (at, next);
        Some(reading)
    }

    fn finish_early(&mut self, now: Nanos, alarm: f64) -> Option<Reading> {
        let Sums { calls, weight, peak, clipped, .. } = self.sums;
        let clear = calls >= FEWEST_ON_A_JUMP
            && weight >= peak / 4
            && clipped / calls > alarm * (1.0 + 2.5 * (self.variation / calls).sqrt());
        let reading = clear.then(|| self.sums.reading(true))?;
        self.restart(now);
        Some(reading)
    }
}

//! Measuring latency at one limit.
//!
//! The calls that end first are the quick ones, so a mean of whatever has ended is too low just
//! after every change. A window is therefore the calls that *start* in a stretch of time. It closes
//! when enough have ended, and is read when those still running then have ended too.

use std::mem::take;

use super::{
    mean::Mean,
    sample::{Observation, Sample},
};
use crate::time::{MILLISECOND, Nanos, SECOND};

/// The fewest successes in a window, and in one that ends early on a clear jump in latency.
const FEWEST: f64 = 16.0;
const FEWEST_ON_A_JUMP: f64 = 6.0;
/// The successes for each unit of squared variation. The mean is then known to about 7%.
const PER_VARIATION: f64 = 200.0;
/// The same for a window in a hurry, which only has to tell a doubling from no change.
const PER_VARIATION_IN_A_HURRY: f64 = 24.0;
/// Past this, waiting for a better mean costs more than the error does.
const MOST_VARIATION: f64 = 12.0;
/// A window is no shorter than this, which one thread's turn on a core may last, unless it has
/// this many calls. That also spreads the cost of a reading over many calls where calls are cheap.
const SHORTEST: Nanos = MILLISECOND;
const PLENTY: f64 = 256.0;
/// The last one in this many of a window's slow calls is not waited for.
const STRAGGLERS: usize = 8;
/// Nor is any, after this many rounds of other calls: some may be endless streams. Where those
/// are few and quick, the wait is a second or [`PLENTY`] of calls.
const MOST_ROUNDS: f64 = 32.0;

/// What a window found.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    /// The mean latency of its successes.
    pub latency: f64,
    /// How many there were.
    pub calls: f64,
    /// Whether it rests on few calls, as it was already clear that it was over the alarm.
    pub rough: bool,
    /// The most weight that ran at once.
    pub load: f64,
    /// Whether that ever filled the limit.
    pub filled: bool,
    /// Whether callers kept up the pressure, at the limit or at a number of their own.
    pub pressed: bool,
}

impl Reading {
    pub fn mean(&self) -> Mean {
        Mean { latency: self.latency, calls: self.calls }
    }
}

#[derive(Clone, Copy, Default)]
struct Sums {
    calls: f64,
    latency: f64,
    squares: f64,
    /// Latencies, each cut off so that no one call can raise the alarm.
    clipped: f64,
    weight: usize,
    in_flight: u64,
    peak: usize,
    filled: u64,
}

impl Sums {
    /// Adds a call, whose latency counts `times` over.
    #[inline]
    fn add(&mut self, call: &Observation, times: f64, clip: f64) {
        let (sample, latency) = (&call.sample, call.sample.latency());
        self.calls += times;
        self.latency += latency * times;
        self.squares += latency * latency * times;
        self.clipped += if latency < clip { latency } else { clip };
        self.weight = self.weight.wrapping_add(sample.weight);
        self.in_flight += sample.in_flight as u64;
        self.peak = self.peak.max(sample.in_flight);
        self.filled += u64::from(call.filled);
    }

    fn merge(&mut self, other: Self) {
        self.calls += other.calls;
        self.latency += other.latency;
        self.squares += other.squares;
        self.clipped += other.clipped;
        self.weight = self.weight.wrapping_add(other.weight);
        self.in_flight += other.in_flight;
        self.peak = self.peak.max(other.peak);
        self.filled += other.filled;
    }

    /// Latency's squared coefficient of variation.
    fn variation(&self) -> f64 {
        let variation = self.squares * self.calls / (self.latency * self.latency) - 1.0;
        if variation > 0.0 { variation.min(MOST_VARIATION) } else { 0.0 }
    }

    fn reading(&self, rough: bool) -> Reading {
        Reading {
            latency: self.latency / self.calls,
            calls: self.calls,
            rough,
            load: self.peak as f64,
            filled: self.filled > 0,
            pressed: self.filled as f64 >= self.calls / 8.0
                || self.in_flight as f64 >= 0.9 * self.peak as f64 * self.calls,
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

impl Closed {
    #[inline]
    fn is_over(&self) -> bool {
        self.running <= self.stragglers || self.patience == 0
    }
}

pub(super) struct Window {
    opened: Nanos,
    sums: Sums,
    closed: Option<Closed>,
    /// The window cannot close with fewer calls than this, so it is not looked at before.
    due: f64,
    /// A mean latency that is clearly over this ends the window early.
    alarm: f64,
    /// The most that one call counts toward the alarm.
    clip: f64,
    /// The variation in earlier windows. One that has not yet met any of the rare slow calls would
    /// take its own for small, and close too soon.
    variation: f64,
    /// Whether a window whose calls fill the limit may close on a coarse mean.
    in_a_hurry: bool,
    /// Whether it is shown every call that ends. If not, it cannot count on seeing the slow ones.
    sees_every_call: bool,
}

impl Window {
    pub fn new(sees_every_call: bool) -> Self {
        Self {
            opened: 0,
            sums: Sums::default(),
            closed: None,
            due: 0.0,
            alarm: f64::INFINITY,
            clip: f64::INFINITY,
            variation: 0.25,
            in_a_hurry: true,
            sees_every_call,
        }
    }

    /// Says what the next reading is for.
    pub fn aim(&mut self, alarm: f64, in_a_hurry: bool) {
        (self.alarm, self.in_a_hurry) = (alarm, in_a_hurry);
        self.clip = alarm * (4.0 + 2.0 * self.variation);
    }

    /// Latency's squared coefficient of variation, over the last few windows.
    pub fn variation(&self) -> f64 {
        self.variation
    }

    /// The calls that a precise mean takes.
    pub fn precise_calls(&self) -> f64 {
        FEWEST.max(PER_VARIATION * self.variation)
    }

    /// Whether calls vary so much that a whole window takes hundreds.
    pub fn is_long(&self) -> bool {
        self.variation > 0.5
    }

    /// Leaves out every call that started before `from`.
    pub fn restart(&mut self, from: Nanos) {
        (self.opened, self.sums, self.closed, self.due) = (from, Sums::default(), None, 0.0);
    }

    /// Whether the call started late enough to count.
    #[inline]
    pub fn includes(&self, sample: &Sample) -> bool {
        sample.started >= self.opened
    }

    /// Returns whether it is time to [`read`](Self::read). Every call must be added, so that the
    /// window knows what still runs, but only one that `counts` goes into the mean.
    #[inline]
    pub fn add(&mut self, call: &Observation, counts: bool) -> bool {
        let (sample, clip) = (&call.sample, self.clip);
        let is_due = match &mut self.closed {
            None if counts => {
                self.sums.add(call, 1.0, clip);
                self.sums.calls >= self.due
            }
            None => false,
            Some(closed) if sample.started > closed.at => {
                if counts {
                    closed.next.add(call, 1.0, clip);
                    closed.patience = closed.patience.saturating_sub(sample.weight);
                }
                closed.is_over()
            }
            Some(closed) => {
                closed.running = closed.running.saturating_sub(sample.weight);
                if counts {
                    // The last call that is waited for stands in for those that are not.
                    let is_last = closed.running <= closed.stragglers;
                    let others = if is_last { closed.running / sample.weight.max(1) } else { 0 };
                    self.sums.add(call, 1.0 + others as f64, clip);
                }
                closed.is_over()
            }
        };
        is_due || self.sums.clipped > self.alarm * self.sums.calls
    }

    /// Returns a reading if there are enough calls, or if their mean is clearly over the alarm.
    pub fn read(&mut self, last: &Observation) -> Option<Reading> {
        if self.closed.is_none() {
            self.close_if_enough(last);
        }
        self.finish().or_else(|| self.finish_early(last.sample.now))
    }

    /// The calls that it takes to have `share` of the precision that is wanted.
    fn wanted(&self, share: f64) -> f64 {
        let variation = self.sums.variation().max(self.variation);
        if self.in_a_hurry && self.sums.filled as f64 >= self.sums.calls / 4.0 {
            (share * PER_VARIATION_IN_A_HURRY * variation).clamp(FEWEST / 2.0, FEWEST)
        } else {
            FEWEST.max(share * PER_VARIATION * variation)
        }
    }

    fn close_if_enough(&mut self, last: &Observation) {
        let (Sums { calls, weight, peak, .. }, at) = (self.sums, last.sample.now);
        let is_brief = at.saturating_sub(self.opened) < SHORTEST && calls < PLENTY;
        let lacks_weight = (peak / 2).saturating_sub(weight) as f64 * calls / weight.max(1) as f64;
        let wanted = self.wanted(1.0).max(calls + lacks_weight);
        if calls < wanted || is_brief {
            // What is wanted may yet fall, so the next look is no further off than this one was.
            self.due = if is_brief { 2.0 * calls } else { wanted.min(2.0 * calls) };
            return;
        }
        let running = last.sample.in_flight - last.sample.weight;
        let patience = if self.sees_every_call {
            let in_a_second = SECOND as f64 * weight as f64 / self.sums.latency;
            (running as f64 * MOST_ROUNDS).max(in_a_second.min(PLENTY))
        } else {
            running as f64 * (2.0 + 4.0 * self.variation)
        };
        let (stragglers, patience) = (running / STRAGGLERS, patience as usize);
        self.closed = Some(Closed { at, running, stragglers, patience, next: Sums::default() });
    }

    fn finish(&mut self) -> Option<Reading> {
        let Closed { at, next, .. } = self.closed.take_if(|closed| closed.is_over())?;
        if self.sums.calls < self.wanted(0.5) {
            // The slow calls have shown that there is more variation than it seemed.
            self.sums.merge(next);
            return None;
        }
        // Never quite zero: arithmetic on subnormal numbers is slow.
        let own = self.sums.variation() + 1e-9;
        self.variation += (own - self.variation) / if own > self.variation { 2.0 } else { 4.0 };
        let reading = take(&mut self.sums).reading(false);
        (self.opened, self.sums, self.due) = (at, next, FEWEST / 2.0);
        Some(reading)
    }

    fn finish_early(&mut self, now: Nanos) -> Option<Reading> {
        let Sums { calls, weight, peak, clipped, .. } = self.sums;
        let clear = calls >= FEWEST_ON_A_JUMP
            && weight >= peak / 4
            && clipped / calls > self.alarm * (1.0 + 2.5 * (self.variation / calls).sqrt());
        let reading = clear.then(|| self.sums.reading(true))?;
        self.restart(now);
        Some(reading)
    }
}

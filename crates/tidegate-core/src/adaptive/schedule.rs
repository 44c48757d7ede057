//! Dips that replicas take together without talking to each other.
//!
//! One replica's dip barely moves the latency that many of them cause. So every replica dips at the
//! same times of day, and the load on the dependency falls as if they were one.
//!
//! Times are counted in *rounds*. A round is how long it takes for the running calls to be replaced
//! by others. That is more than the mean latency if calls vary, since at any moment it is mostly
//! the slow ones that are running.
//!
//! A dip is due whenever the Unix time is a multiple of the *period*: 16 rounds, raised to a power
//! of two nanoseconds. Replicas of one dependency mostly choose the same period. Where they differ,
//! every dip of the longer period is also one of the shorter.

use std::{mem::take, ops::Range};

use super::{mean::Mean, sample::Sample};
use crate::time::{MILLISECOND, NEVER, Nanos, SECOND};

/// Makes a dip several times longer than the error of a clock that NTP keeps.
const SHORTEST_ROUND: Nanos = 30 * MILLISECOND;
/// Keeps all the arithmetic in range.
const LONGEST_ROUND: Nanos = 100_000 * SECOND;
/// The fewest rounds from one dip to the next.
const PERIOD: Nanos = 16;
/// The rounds in a dip.
const LENGTH: f64 = 2.5;
/// The rounds of it in which calls are measured. The load takes a while to drain at the start, and
/// it is back before the last calls end. Both margins also allow for clocks that differ.
const MEASURED: Range<f64> = 0.75..2.0;

/// What a scheduled dip found.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub mean: Mean,
    /// False if the dip may have left a queue. It then cannot show that calls have become slower.
    pub is_drained: bool,
}

/// What the owner of the schedule must attend to.
pub(super) enum DipEvent {
    /// A dip is due, and may be joined. The number counts dips since the Unix epoch.
    Due(u64),
    /// The dip's limit no longer applies.
    Over,
    /// The last of the dip's calls has ended.
    Measured(Measurement),
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting,
    Dipping {
        limit: f64,
    },
    /// The dip is over, but this much of the weight that started before its end still runs.
    Collecting {
        running: usize,
    },
}

pub(super) struct Schedule {
    /// The Unix time at which the engine's time was zero.
    origin: Nanos,
    /// A round at the present latency.
    round: Nanos,
    period: Nanos,
    phase: Phase,
    /// When the phase ends.
    until: Nanos,
    /// No call that ends before this time is of interest. It is zero from a dip's start until the
    /// dip has been measured.
    quiet_until: Nanos,
    /// The calls that started in this time met less load than usual.
    disturbed: Range<Nanos>,
    /// The calls that started in this time met the dip's load, and no more.
    measured: Range<Nanos>,
    found: Mean,
    /// Whether the dip is due for every replica that sees about the same latency.
    is_for_all: bool,
}

fn period_of(round: Nanos) -> Nanos {
    (PERIOD * round).next_power_of_two()
}

impl Schedule {
    /// No dip is due until it has been given a pace.
    pub fn new() -> Self {
        Self {
            origin: 0,
            round: SHORTEST_ROUND,
            period: period_of(SHORTEST_ROUND),
            phase: Phase::Waiting,
            until: NEVER,
            quiet_until: NEVER,
            disturbed: 0..0,
            measured: 0..0,
            found: Mean::default(),
            is_for_all: false,
        }
    }

    pub fn set_origin(&mut self, origin: Nanos) {
        self.origin = origin;
    }

    /// The limit of the dip that is under way.
    pub fn limit(&self) -> Option<f64> {
        match self.phase {
            Phase::Dipping { limit } => Some(limit),
            Phase::Waiting | Phase::Collecting { .. } => None,
        }
    }

    /// Whether a call that ends at `now` need not be shown to the schedule.
    #[inline]
    pub fn is_quiet(&self, now: Nanos) -> bool {
        now < self.quiet_until
    }

    /// Whether a call started in a dip, so that its latency is not that of the usual load.
    pub fn disturbed(&self, sample: &Sample) -> bool {
        self.disturbed.contains(&sample.started)
    }

    /// Fits the dips to the calls' mean `latency` and its squared coefficient of `variation`.
    ///
    /// The period follows the `usual` latency, or dips would be rarest when they are most needed.
    pub fn set_pace(&mut self, now: Nanos, latency: f64, usual: f64, variation: f64) {
        let round = |latency: f64| {
            ((latency * (1.0 + variation)) as Nanos).clamp(SHORTEST_ROUND, LONGEST_ROUND)
        };
        (self.round, self.period) = (round(latency), period_of(round(usual)));
        if matches!(self.phase, Phase::Waiting) {
            self.wait(now);
        }
    }

    fn wait(&mut self, now: Nanos) {
        let passed = self.origin.wrapping_add(now) & (self.period - 1);
        self.until = now.saturating_add(self.period - passed);
        (self.phase, self.quiet_until) = (Phase::Waiting, self.until);
    }

    /// Takes in a call that has ended, unless the schedule [`is_quiet`](Self::is_quiet).
    pub fn observe(&mut self, sample: &Sample, succeeded: bool) -> Option<DipEvent> {
        let now = sample.now;
        if succeeded && self.measured.contains(&sample.started) {
            self.found.merge(Mean { latency: sample.latency(), calls: 1.0 }, f64::INFINITY);
        }
        match &mut self.phase {
            Phase::Waiting if now - self.until < 2 * self.round => {
                return Some(DipEvent::Due(self.origin.wrapping_add(now) / self.period));
            }
            Phase::Waiting => self.wait(now),
            Phase::Dipping { .. } if now < self.until => {}
            Phase::Dipping { .. } => {
                self.phase = Phase::Collecting { running: sample.in_flight - sample.weight };
                // Some calls may be endless streams, so the wait for them has an end.
                self.until = now.saturating_add(period_of(self.round) / 2);
                self.disturbed.end = now;
                return Some(DipEvent::Over);
            }
            Phase::Collecting { running } => {
                if sample.started < self.disturbed.end {
                    *running = running.saturating_sub(sample.weight);
                }
                if *running == 0 || now >= self.until {
                    self.wait(now);
                    let found =
                        Measurement { mean: self.stop_measuring(), is_drained: self.is_for_all };
                    return (found.mean.calls > 0.0).then_some(DipEvent::Measured(found));
                }
            }
        }
        None
    }

    /// Answers [`DipEvent::Due`]: dips to `limit`, or lets this dip pass if there is none.
    pub fn join(&mut self, now: Nanos, limit: Option<f64>) {
        let Some(limit) = limit else { return self.wait(now) };
        let (start, round) = (self.until, self.round);
        let after = |rounds: f64| start.saturating_add((rounds * round as f64) as Nanos);
        // No replica's period is longer than that of the latency that it sees.
        self.is_for_all = self.origin.wrapping_add(start).is_multiple_of(period_of(round * 5 / 4));
        (self.disturbed, self.measured) =
            (start..NEVER, after(MEASURED.start)..after(MEASURED.end));
        (self.phase, self.until, self.quiet_until) = (Phase::Dipping { limit }, after(LENGTH), 0);
    }

    /// Takes no more calls for the present dip, and returns those that it has.
    pub fn stop_measuring(&mut self) -> Mean {
        self.measured = 0..0;
        take(&mut self.found)
    }
}

//! How long a gate's calls last, and from that the one rule for work that cannot be seen.
//!
//! When a call is cancelled, its stream is closed or its replica dies, the dependency may go on
//! working. **Such a slot is held until the call has lasted as long as that kind of call lasts.**
//! That is a high quantile, with a margin, of the recent calls that were seen to end properly or
//! were seen still running. With too few of those it is a guess, which grows each time it is used.

use foldhash::HashMap;

use crate::{
    call::{Hold, Signal},
    key::Key,
    time::{MILLISECOND, Nanos, SECOND},
};

/// The mean follows about this many recent calls.
const MEAN_MEMORY: u32 = 16;
/// Nobody is refused for being too late on fewer samples than this.
const TRUSTED_MEAN: u32 = 8;

/// The quantile is taken over this many recent calls. It leaves out the longest of a full set,
/// which makes it about the 97th percentile.
const REMEMBERED: usize = 64;
/// One or two quick calls say little of the next.
pub(crate) const ENOUGH_ENDS: u32 = 5;
/// Most clients give up after a minute, so few dependencies are built to take longer.
const FIRST_GUESS: Nanos = 60 * SECOND;
/// The guess doubles up to 16 minutes, which is past the 10 that model APIs allow a call.
const MOST_DOUBLINGS: u32 = 4;
/// A call is hung once it has lasted this many times the usual length, and at least `FIRST_GUESS`.
const HUNG_FACTOR: u64 = 10;
/// Kinds are named by callers. The calls of any beyond this many are always guessed at.
pub(crate) const MOST_KINDS: usize = 512;

/// What is assumed of a running call that can no longer be seen. Both are counted from now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unseen {
    /// How much longer its work is taken to run.
    pub runs_for: Nanos,
    /// When it counts as hung, if it can still be seen but its caller has left.
    pub hung_in: Nanos,
}

impl Unseen {
    pub(crate) fn capped(self, call_timeout: Nanos) -> Self {
        Self { runs_for: self.runs_for.min(call_timeout), ..self }
    }
}

/// The recent lengths of one kind of call.
#[derive(Clone)]
struct Evidence {
    recent: [f32; REMEMBERED],
    samples: usize,
    /// How many calls were seen to end properly, up to `ENOUGH_ENDS`.
    ends: u32,
    doublings: u32,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { recent: [0.0; REMEMBERED], samples: 0, ends: 0, doublings: 0 }
    }
}

impl Evidence {
    #[inline]
    fn record(&mut self, length: Nanos, ended: bool) {
        self.recent[self.samples % REMEMBERED] = length as i64 as f32;
        self.samples = self.samples.wrapping_add(1);
        self.ends = (self.ends + u32::from(ended)).min(ENOUGH_ENDS);
    }

    fn measured(&self) -> Nanos {
        let (mut longest, mut second) = (0.0_f32, 0.0_f32);
        for length in self.recent {
            (longest, second) = (longest.max(length), second.max(longest.min(length)));
        }
        with_margin(if self.samples < REMEMBERED { longest } else { second } as Nanos)
    }

    fn guess(&self) -> Option<Nanos> {
        (self.ends < ENOUGH_ENDS).then_some(FIRST_GUESS << self.doublings)
    }

    fn length(&self) -> Nanos {
        self.measured().max(self.guess().unwrap_or(0))
    }
}

/// A fifth more, and a few ticks of a timer.
fn with_margin(length: Nanos) -> Nanos {
    length.saturating_add(length / 5 + 5 * MILLISECOND)
}

fn hung_at(length: Nanos) -> Nanos {
    length.saturating_mul(HUNG_FACTOR).max(FIRST_GUESS)
}

#[derive(Default)]
pub(crate) struct CallLengths {
    samples: u32,
    mean: f64,
    /// The mean distance from the mean.
    spread: f64,
    all: Evidence,
    kinds: HashMap<Key, Evidence>,
}

impl CallLengths {
    /// Learns from a call that was seen to end. A refusal or an error is no evidence.
    #[inline]
    pub fn ended(&mut self, now: Nanos, hold: &Hold, signal: Option<Signal>) {
        if matches!(signal, None | Some(Signal::Success)) {
            self.record(hold.kind, hold.age(now));
        }
    }

    /// Learns from a call that ended properly after `length`.
    #[inline]
    pub fn record(&mut self, kind: Option<Key>, length: Nanos) {
        self.change(kind, |evidence| evidence.record(length, true));
        let (error, mut step) = (length as i64 as f64 - self.mean, 1.0 / f64::from(MEAN_MEMORY));
        if self.samples < MEAN_MEMORY {
            self.samples += 1;
            step = 1.0 / f64::from(self.samples);
        }
        self.mean += error * step;
        if self.samples > 1 {
            // The added nanosecond keeps a constant length from decaying this into subnormals.
            self.spread += (error.abs() + 1.0 - self.spread) * step;
        }
    }

    /// Learns from a call that was last seen, still running, now.
    pub fn still_running(&mut self, now: Nanos, hold: &Hold) {
        // A lower bound that is under the estimate says nothing, and would push real lengths out.
        let age = hold.age(now);
        self.change(hold.kind, |evidence| {
            if with_margin(age) > evidence.measured() {
                evidence.record(age, false);
            }
        });
    }

    /// A call's slot has come back on a guess. If it used the whole guess, the next is longer.
    pub fn guessed(&mut self, now: Nanos, hold: &Hold) {
        self.change(hold.kind, |evidence| {
            if evidence.guess().is_some_and(|guess| hold.age(now) >= guess) {
                evidence.doublings = (evidence.doublings + 1).min(MOST_DOUBLINGS);
            }
        });
    }

    #[inline(always)]
    fn change(&mut self, kind: Option<Key>, change: impl Fn(&mut Evidence)) {
        change(&mut self.all);
        if let Some(kind) = kind
            && (self.kinds.len() < MOST_KINDS || self.kinds.contains_key(&kind))
        {
            change(self.kinds.entry(kind).or_default());
        }
    }

    /// The rule, for a call that is seen running now and may not be seen again.
    pub fn unseen(&self, now: Nanos, hold: &Hold) -> Unseen {
        let length = self.of_kind(hold.kind);
        // A call that has outlasted the evidence is as likely to be in its first half as not.
        let age = hold.age(now);
        let runs_for = if age > length { age } else { length.max(with_margin(age)) - age };
        Unseen { runs_for, hung_in: hung_at(length).saturating_sub(age) }
    }

    /// How long a call of this kind lasts.
    pub fn of_kind(&self, kind: Option<Key>) -> Nanos {
        match kind {
            Some(kind) => self.kinds.get(&kind).map_or(FIRST_GUESS, Evidence::length),
            None => self.all.length(),
        }
    }

    /// How long a call of the slowest kind lasts. A kind with no evidence yet is left out, unless
    /// the gate as a whole has none.
    pub fn longest(&self) -> Nanos {
        self.kinds.values().map(Evidence::measured).fold(self.all.length(), Nanos::max)
    }

    /// The age at which a call of the slowest kind counts as hung.
    pub fn hung_after(&self) -> Nanos {
        hung_at(self.longest())
    }

    pub fn mean(&self) -> Option<Nanos> {
        (self.samples > 0).then_some(self.mean as Nanos)
    }

    /// A time that most calls end within, or zero if none has ended.
    #[inline]
    pub fn long(&self) -> Nanos {
        (self.mean + self.spread) as i64 as Nanos
    }

    /// A time that few calls beat. It is zero where calls differ too much to tell.
    pub fn quick(&self) -> Nanos {
        if self.samples < TRUSTED_MEAN { 0 } else { (self.mean - self.spread) as Nanos }
    }
}

//! The record of a replica's calls, on its way through the store to the replica that adapts.

use std::{fmt::Write, mem::take, time::Duration};

use super::sample::Sample;
use crate::{call::Signal, time::Nanos};

/// The most calls in one record, which bounds the store's work whatever the rate of calls.
const MOST_CALLS: usize = 128;
/// This many refusals are urgent, if they are also a quarter of the record.
const URGENT_REFUSALS: usize = 8;
/// How each signal is written.
const SIGNALS: [Option<Signal>; 6] = {
    use Signal::{Failed, Invalid, Overloaded, Success, Unreachable};
    [Some(Success), Some(Overloaded), Some(Failed), None, Some(Unreachable), Some(Invalid)]
};

/// Some finished calls, as text for a store to pass on unread.
///
/// Each call is five numbers: the microseconds since it ended, the microseconds that it took, its
/// weight, the weight that ran on its replica, and its signal. No time of day is in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Samples(pub String);

impl Samples {
    /// The calls, if the record was taken at `taken`. What is not a call is left out.
    pub(super) fn read(&self, taken: Nanos) -> impl Iterator<Item = Sample> {
        self.0.split_terminator(';').filter_map(move |call| {
            let mut numbers = call.split(' ').map(|number| number.parse::<u64>().ok());
            let mut next = || numbers.next().flatten();
            let now = taken.saturating_sub(next()?.saturating_mul(1000));
            let started = now.saturating_sub(next()?.saturating_mul(1000));
            let weight = u32::try_from(next()?).ok()?.max(1) as usize;
            let in_flight = weight.max(u32::try_from(next()?).ok()? as usize);
            let signal = *SIGNALS.get(usize::try_from(next()?).ok()?)?;
            Some(Sample { started, now, weight, in_flight, signal })
        })
    }
}

/// What a supplier needs to know of a gate whose limit is adaptive.
#[derive(Clone, Copy, Debug)]
pub struct AdaptiveDemand {
    /// The least that the limit may be.
    pub min: usize,
    /// Whether the gate has given up its own limit for the deployment's.
    pub follows_deployment: bool,
    pub(super) has_samples: bool,
    pub(super) is_urgent: bool,
}

impl AdaptiveDemand {
    /// How long after its last report a gate should send its samples, if it has any.
    ///
    /// However many `replicas` there are, the store gets at most 200 such reports a second, and more
    /// only while calls are being refused.
    pub fn report_after(&self, replicas: usize) -> Option<Duration> {
        let millis = if self.is_urgent { 10 } else { 5 * replicas.max(5) as u64 };
        self.has_samples.then_some(Duration::from_millis(millis))
    }
}

/// Keeps every call while there is room, and after that an evenly spaced selection.
#[derive(Default)]
pub(super) struct Recorder {
    calls: Vec<Sample>,
    /// The calls that have ended, kept or not, and how many of them were refused.
    ended: usize,
    refused: usize,
    /// One call in two to this power is kept.
    halvings: u32,
}

impl Recorder {
    /// Returns whether the record has just stopped being empty, or become urgent.
    pub fn record(&mut self, sample: Sample) -> bool {
        let was_urgent = self.is_urgent();
        if self.ended.trailing_zeros() >= self.halvings {
            self.calls.push(sample);
        }
        if self.calls.len() > MOST_CALLS {
            self.calls = self.calls.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
        self.ended += 1;
        self.refused += usize::from(sample.signal == Some(Signal::Overloaded));
        self.ended == 1 || (self.is_urgent() && !was_urgent)
    }

    pub fn is_empty(&self) -> bool {
        self.ended == 0
    }

    /// Whether calls are being refused so fast that the limit should not wait for the next report.
    pub fn is_urgent(&self) -> bool {
        self.refused >= URGENT_REFUSALS.max(self.ended / 4)
    }

    /// Writes the record out as of `now`, and begins a new one.
    pub fn take(&mut self, now: Nanos) -> Samples {
        let mut text = String::new();
        for Sample { started, now: ended, weight, in_flight, signal } in take(self).calls {
            let (age, latency) = (now.saturating_sub(ended) / 1000, (ended - started) / 1000);
            let signal = SIGNALS.iter().take_while(|other| **other != signal).count();
            // Writing to a string cannot fail.
            let _ = write!(text, "{age} {latency} {weight} {in_flight} {signal};");
        }
        Samples(text)
    }
}

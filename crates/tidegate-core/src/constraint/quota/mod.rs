//! Quotas that are learned from the dependency's answers while the gate runs.
//!
//! A call starts when every bucket that the dependency has told of can pay for it and keep a
//! reserve. So a burst that the quota has room for is not delayed, and a backlog is paced to the
//! refill. Settling a call changes nothing here: the next reading says what was really charged.

mod bucket;

use std::collections::VecDeque;

use self::bucket::{Bucket, REORDERING, Since};
use super::{Block, Constraint, Context};
use crate::{
    call::{Call, Hold, Load, Signal},
    quota::{Measure, Quota, QuotaReading},
    rejected::Reason,
    settings::{Policy, Rules},
    time::{MILLISECOND, Nanos, SECOND},
};

/// Until the first answer, this many calls start at once, and twice as many each `CAREFUL_STEP`.
/// A dependency that has no quotas and answers slowly is thus held back for a second or two, once.
const CAREFUL_CALLS: f64 = 4.0;
const CAREFUL_STEP: f64 = 0.5;
/// The most starts that are kept for replaying. A reading that is older than them all is ignored.
const MOST_STARTS: usize = 4096;
/// No dependency is known to enforce a quota over less than a second.
const SHORTEST_WINDOW: f64 = 1.0;
/// A window that was inferred from a refusal doubles in this many seconds, in case it was not one.
const WINDOW_DOUBLING: f64 = 300.0;

#[derive(Clone, Copy)]
struct Start {
    at: Nanos,
    cost: u64,
    output: u32,
}

impl Start {
    fn of(call: &Call, at: Nanos) -> Self {
        Self { at, cost: call.cost, output: call.output }
    }

    fn amount(self, measure: Measure) -> f64 {
        match measure {
            Measure::Calls => 1.0,
            Measure::Cost => self.cost as f64,
            Measure::Input => self.cost.saturating_sub(self.output.into()) as f64,
            Measure::Output => self.output.into(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Quotas {
    /// By `Measure`.
    buckets: [Option<Bucket>; 4],
    /// The calls that a reading yet to come may not have counted, oldest first.
    starts: VecDeque<Start>,
    /// When the latest call that has brought a reading started.
    newest_read: Nanos,
    first_start: Option<Nanos>,
    /// Whether quotas are expected, and no answer has yet said whether there are any.
    is_careful: bool,
    /// A call that may not wait is not refused on a mere suspicion.
    is_shedding: bool,
    /// The seconds of refill that the dependency really allows at once, and when that was found.
    window: Option<(f64, Nanos)>,
    mean_output: f64,
    /// In seconds, once a call has ended.
    mean_length: Option<f64>,
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

/// The time `wait` seconds after `now`, unless that is too short to be more than rounding.
fn after(now: Nanos, wait: f64) -> Option<Nanos> {
    (wait > 1e-6).then(|| now.saturating_add(((wait * 1e9) as Nanos).max(MILLISECOND)))
}

impl Quotas {
    pub fn new(is_careful: bool) -> Self {
        Self { is_careful, ..Self::default() }
    }

    fn known(&self) -> impl Iterator<Item = (Measure, &Bucket)> {
        let all = Measure::ALL.into_iter().zip(&self.buckets);
        all.filter_map(|(measure, bucket)| Some((measure, bucket.as_ref()?)))
    }

    pub fn list(&self, now: Nanos) -> Vec<Quota> {
        self.known().map(|(measure, bucket)| bucket.describe(measure, seconds(now))).collect()
    }

    fn window(&self, now: Nanos) -> f64 {
        let grown = |(window, since)| window * (seconds(now - since) / WINDOW_DOUBLING).exp2();
        self.window.map_or(f64::INFINITY, grown)
    }

    /// Learns from the answer to a running call, which may have said nothing of any quota.
    pub fn read(&mut self, now: Nanos, hold: &Hold, readings: &[QuotaReading], was_refused: bool) {
        self.is_careful = false;
        let Some(started) = hold.since.map(u64::from).filter(|at| *at >= self.newest_read) else {
            return;
        };
        if readings.is_empty() && self.known().next().is_some() {
            return;
        }
        self.newest_read = started;
        let is_counted = |start: &Start| seconds(start.at) + REORDERING < seconds(started);
        self.starts.drain(..self.starts.partition_point(is_counted));
        let is_own = |start: &&Start| start.at == started && start.cost == hold.cost;
        let Some(&own) = self.starts.iter().find(is_own) else { return };

        let (mut depth, mut served_at, mut had_room) = (0.0_f64, 0.0_f64, !readings.is_empty());
        for reading in readings.iter().filter(|it| it.limit > 0 && !it.period.is_zero()) {
            let dated = |start: &Start| (seconds(start.at), start.amount(reading.measure));
            let since =
                Since { own: dated(&own), calls: self.starts.iter().map(dated), now: seconds(now) };
            let known = &mut self.buckets[reading.measure as usize];
            known.iter_mut().for_each(|bucket| bucket.read(reading, &since));
            let bucket = known.get_or_insert_with(|| Bucket::new(reading, &since));
            depth = depth.max(bucket.depth(reading, since.own.1));
            served_at = served_at.max(bucket.depth(reading, -(reading.rounding as f64)));
            // The call may have been twice what we took it for.
            had_room &=
                reading.remaining.saturating_sub(reading.rounding) as f64 >= 2.0 * since.own.1;
        }
        if was_refused && had_room {
            let window = depth.min(self.window(now)).max(SHORTEST_WINDOW);
            self.window = Some((window, now));
        } else if !was_refused && served_at > self.window(now) {
            self.window = Some((served_at, now));
        }
    }

    /// The output that running calls will yet produce, beyond what the refill pays for meanwhile.
    fn output_owed(&self, context: Context, bucket: &Bucket) -> f64 {
        let so_far = || seconds(context.now - self.first_start.unwrap_or(context.now));
        let refill = bucket.rate() * self.mean_length.unwrap_or_else(so_far);
        // A running call is half done, on average.
        (context.in_flight as f64 * self.mean_output - refill).max(0.0) / 2.0
    }

    fn careful_wait(&self, now: Nanos) -> f64 {
        let Some(first) = self.first_start.filter(|_| self.is_careful && !self.is_shedding) else {
            return 0.0;
        };
        let doublings = ((self.starts.len() + 1) as f64 / CAREFUL_CALLS).log2();
        doublings * CAREFUL_STEP - seconds(now - first)
    }
}

impl Constraint for Quotas {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.is_shedding = rules.policy == Policy::Shed;
    }

    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        let (now, start) = (context.now, Start::of(call, context.now));
        let waits = self.known().map(|(measure, bucket)| {
            let owed =
                if measure == Measure::Output { self.output_owed(context, bucket) } else { 0.0 };
            bucket.wait(seconds(now), start.amount(measure), owed, self.window(now))
        });
        let until = after(now, waits.fold(self.careful_wait(now), f64::max))?;
        Some(Block::until(Reason::RateLimited, until))
    }

    fn not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        let (calls, cost) = (ahead.calls as f64, ahead.cost as f64);
        let output = (calls * self.mean_output).min(cost);
        let waits = self.known().map(|(measure, bucket)| {
            let ahead = [calls, cost, cost - output, output][measure as usize];
            bucket.least_wait(seconds(now), Start::of(call, now).amount(measure), ahead)
        });
        Some((after(now, waits.fold(0.0, f64::max))?, Reason::RateLimited))
    }

    fn take(&mut self, Context { now, .. }: Context, call: &Call, _: bool) {
        let start = Start::of(call, now);
        for (measure, bucket) in Measure::ALL.into_iter().zip(&mut self.buckets) {
            bucket.iter_mut().for_each(|it| it.take(seconds(now), start.amount(measure)));
        }
        let step = if self.first_start.is_some() { 1.0 / 16.0 } else { 1.0 };
        self.mean_output += (f64::from(call.output) - self.mean_output) * step;
        self.first_start.get_or_insert(now);
        if self.starts.len() == MOST_STARTS {
            self.starts.pop_front();
        }
        self.starts.push_back(start);
    }

    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {
        if signal == Some(Signal::Success) {
            let length = seconds(hold.age(context.now));
            let mean = self.mean_length.get_or_insert(length);
            *mean += (length - *mean) / 16.0;
        }
    }

    fn spare_starts(&self, _: Nanos) -> u64 {
        0
    }
}

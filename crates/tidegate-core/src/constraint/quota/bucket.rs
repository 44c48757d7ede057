//! A model of one of the dependency's token buckets. Times are in seconds.
//!
//! Between readings it refills and is drawn on as the real one is. A reading is old when it comes,
//! so the calls that have started since are replayed on top of it. What the model still got wrong
//! is put down to other users of the quota, whose rate is the integral of those errors.

use std::time::Duration;

use crate::quota::{Measure, Quota, QuotaReading, Refill};

/// The estimate of what others take settles in about this long, plus twice the age of a reading.
const SETTLING: f64 = 3.0;
/// It settles more slowly as others take more, down to this part of that speed.
const LEAST_GAIN: f64 = 0.3;
/// An estimate that nothing confirms fades in about this long.
const FADING: f64 = 60.0;
/// Whatever others seem to take, this much of the rate is tried, or no reading would ever come.
const LEAST_SHARE: f64 = 0.1;
/// A limit that is taken to be for a minute may turn out to be for a second.
const MOST_SHARE: f64 = 60.0;
/// Calls that start within this time of each other may reach the dependency in either order.
pub(super) const REORDERING: f64 = 0.02;
/// The reserve is the refill of a reading's age, within these bounds, and at most `RESERVE_PART` of
/// the bucket. It pays for what is not yet known: wrong estimates, others' calls, a lowered limit.
const RESERVE_TIME: (f64, f64) = (3.0, 10.0);
const RESERVE_PART: f64 = 0.6;
/// A full bucket wastes its refill, so a call waits for more than this part only if it needs more.
const NEARLY_FULL: f64 = 0.9;

/// The calls that a reading may not have counted, as times and amounts in order.
pub(super) struct Since<I> {
    /// When the call that brought the reading started, and what it was expected to take.
    pub own: (f64, f64),
    /// All calls from `REORDERING` before that, itself included.
    pub calls: I,
    pub now: f64,
}

/// What is in the bucket at one time.
#[derive(Clone, Copy)]
struct Fill {
    amount: f64,
    at: f64,
    /// When it is refilled all at once, if that is how it is refilled.
    full_at: Option<f64>,
}

pub(super) struct Bucket {
    limit: u64,
    period: Duration,
    capacity: f64,
    rounding: f64,
    fill: Fill,
    /// The fraction of the refill that others leave to us.
    share: f64,
    read_at: f64,
    /// The mean time from a call's start to its reading.
    delay: f64,
    /// Above zero, readings have fitted better as of their answer than as of their call's start.
    freshness: f64,
}

impl Bucket {
    pub fn new(
        reading: &QuotaReading,
        since: &Since<impl Iterator<Item = (f64, f64)> + Clone>,
    ) -> Self {
        let mut bucket = Self {
            limit: reading.limit,
            period: reading.period,
            capacity: 0.0,
            rounding: 0.0,
            fill: Fill { amount: 0.0, at: since.now, full_at: None },
            share: 1.0,
            read_at: since.now,
            delay: since.now - since.own.0,
            freshness: 0.0,
        };
        bucket.resize(reading, since.own.1);
        bucket.fill = bucket.replay(reading, since).0;
        bucket
    }

    fn stated_rate(&self) -> f64 {
        self.limit as f64 / self.period.as_secs_f64()
    }

    /// The refill that others leave to us, in units a second.
    pub fn rate(&self) -> f64 {
        self.stated_rate() * self.share
    }

    fn advanced(&self, fill: Fill, to: f64) -> Fill {
        match fill.full_at {
            Some(full_at) if to < full_at => Fill { at: to, ..fill },
            Some(_) => Fill { amount: self.capacity, at: to, full_at: None },
            None => {
                let amount = fill.amount + self.rate() * (to - fill.at).max(0.0);
                Fill { amount: amount.min(self.capacity), at: to, full_at: None }
            }
        }
    }

    fn drawn(&self, fill: Fill, at: f64, amount: f64) -> Fill {
        let fill = self.advanced(fill, at.max(fill.at));
        // The dependency would have refused a call that overdrew it by more than its limit.
        Fill { amount: (fill.amount - amount).max(-(self.limit as f64)), ..fill }
    }

    pub fn take(&mut self, now: f64, amount: f64) {
        self.fill = self.drawn(self.fill, now, amount);
    }

    /// How long until it holds `needed`, if it could hold any amount.
    fn wait_for(&self, now: f64, needed: f64, rate: f64) -> f64 {
        let fill = self.advanced(self.fill, now);
        match fill.full_at {
            _ if fill.amount >= needed => 0.0,
            Some(full_at) => full_at - now,
            None => (needed - fill.amount) / rate,
        }
    }

    /// How long a call of `amount` must wait, so that the reserve and `owed` are left after it. Only
    /// the top `window` seconds of the refill may be used.
    pub fn wait(&self, now: f64, amount: f64, owed: f64, window: f64) -> f64 {
        let usable = if self.may_hide_a_window() {
            self.capacity.min(window * self.stated_rate())
        } else {
            self.capacity
        };
        let time = (2.0 * self.delay).clamp(RESERVE_TIME.0, RESERVE_TIME.1);
        let reserve = self.stated_rate() * self.share.max(1.0) * time + self.rounding;
        // Of several gates on one quota, the one that takes most keeps the largest reserve. It is
        // then the first to wait, so their shares even out with no word passing between them.
        let reserve = reserve.min(usable * RESERVE_PART) * (0.75 + 0.75 * self.share.min(0.6));
        let needed = (amount + reserve).min((usable * NEARLY_FULL).max(amount * 1.2)).min(usable);
        self.wait_for(now, self.capacity - usable + needed + owed, self.rate())
    }

    /// The least time in which `ahead` and then `amount` can be had, were all others to stop.
    pub fn least_wait(&self, now: f64, amount: f64, ahead: f64) -> f64 {
        let rate = self.stated_rate() * self.share.max(1.0);
        self.wait_for(now, ahead + amount.min(self.capacity), rate)
    }

    /// A limit for a minute may be enforced over less, with no sign of that in the readings.
    fn may_hide_a_window(&self) -> bool {
        self.period <= Duration::from_secs(60) && self.fill.full_at.is_none()
    }

    /// The seconds of refill that the bucket would have lacked, had a call of `amount` been served.
    pub fn depth(&self, reading: &QuotaReading, amount: f64) -> f64 {
        let lacking = self.capacity - reading.remaining as f64 + amount;
        if self.may_hide_a_window() { lacking / self.stated_rate() } else { 0.0 }
    }

    /// Takes on the limit, and works out the capacity, which may be far less than the limit.
    fn resize(&mut self, reading: &QuotaReading, own: f64) {
        self.capacity *= reading.limit as f64 / self.limit as f64;
        (self.limit, self.period) = (reading.limit, reading.period);
        self.rounding = reading.rounding as f64;
        let (limit, remaining) = (self.limit as f64, reading.remaining as f64);
        let Refill::Steady(Some(full_in)) = &reading.refill else {
            self.capacity = limit.max(remaining);
            return;
        };
        let after = |time: &Duration| remaining + self.stated_rate() * time.as_secs_f64();
        let (least, most) = (after(full_in.start()), after(full_in.end()) + self.rounding);
        self.capacity = if most >= limit * NEARLY_FULL {
            limit.max(remaining)
        } else {
            // No bucket is smaller than a call that it serves, or than a second's refill.
            let least = least.max(own.min(most)).max(self.stated_rate().min(most));
            self.capacity.min(most).max(least).max(1.0)
        };
    }

    /// The least and the most that is left now, if the reading is as of its call's start.
    fn replay(
        &self,
        reading: &QuotaReading,
        since: &Since<impl Iterator<Item = (f64, f64)> + Clone>,
    ) -> (Fill, Fill) {
        let (started, own) = since.own;
        let is_later = |(at, _): &(f64, f64)| *at > started + REORDERING;
        let alongside: f64 = since.calls.clone().filter(|it| !is_later(it)).map(|it| it.1).sum();
        let from = |offset: f64| {
            let later = since.calls.clone().filter(is_later);
            let first = stated(reading, started, offset);
            self.advanced(later.fold(first, |fill, it| self.drawn(fill, it.0, it.1)), since.now)
        };
        (from(-self.rounding - (alongside - own).max(0.0)), from(self.rounding))
    }

    /// The same if it is as of its answer.
    fn just_read(
        &self,
        reading: &QuotaReading,
        since: &Since<impl Iterator<Item = (f64, f64)> + Clone>,
    ) -> (Fill, Fill) {
        let on_the_way = since.calls.clone().filter(|(at, _)| *at > since.now - REORDERING);
        let on_the_way: f64 = on_the_way.map(|it| it.1).sum();
        let from = |offset| stated(reading, since.now, offset);
        (from(-self.rounding - on_the_way), from(self.rounding))
    }

    /// Corrects the model by a reading that is newer than any before it.
    pub fn read(
        &mut self,
        reading: &QuotaReading,
        since: &Since<impl Iterator<Item = (f64, f64)> + Clone>,
    ) {
        let is_same_quota = (reading.limit, reading.period) == (self.limit, self.period);
        let expected = self.advanced(self.fill, since.now).amount;
        self.resize(reading, since.own.1);
        let nearest = |to: f64, (least, most): (Fill, Fill)| Fill {
            amount: to.min(most.amount).max(least.amount),
            ..most
        };
        let old = nearest(expected, self.replay(reading, since));
        let fresh = nearest(expected, self.just_read(reading, since));
        let better_by = (old.amount - expected).abs() - (fresh.amount - expected).abs();
        self.freshness += (better_by - self.freshness) / 32.0;
        self.delay += (since.now - since.own.0 - self.delay) / 8.0;
        let is_fresh = self.freshness > 0.0;
        self.fill = if is_fresh { fresh } else { old };

        let gap = since.now - std::mem::replace(&mut self.read_at, since.now);
        if is_same_quota && matches!(reading.refill, Refill::Steady(_)) {
            let (before, age) = (self.rate(), if is_fresh { 0.0 } else { since.now - since.own.0 });
            let error = (self.fill.amount - expected) / self.stated_rate();
            let faded = 1.0 + (self.share - 1.0) * FADING / (FADING + gap);
            let settling = SETTLING + 2.0 * (age.max(self.delay) + gap);
            // Others may be gates like this one, all correcting the same error.
            let step = error / settling * self.share.clamp(LEAST_GAIN, 1.0);
            self.share = (faded + step).clamp(LEAST_SHARE, MOST_SHARE);
            // Or the next replay would find this very change, and count it as a new error.
            self.fill.amount += (self.rate() - before) * age;
        }
    }

    pub fn describe(&self, measure: Measure, now: f64) -> Quota {
        Quota {
            measure,
            limit: self.limit,
            period: self.period,
            remaining: self.advanced(self.fill, now).amount.round() as u64,
            used_by_others: (1.0 - self.share).max(0.0),
        }
    }
}

/// What a reading says, as of `at` and with `offset` added.
fn stated(reading: &QuotaReading, at: f64, offset: f64) -> Fill {
    let full_at = match reading.refill {
        Refill::AtOnce(after) => Some(at + after.as_secs_f64()),
        Refill::Steady(_) => None,
    };
    Fill { amount: reading.remaining as f64 + offset, at, full_at }
}

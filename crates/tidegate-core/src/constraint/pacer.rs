//! A rate, by the generic cell rate algorithm, in exact integer arithmetic.
//!
//! `due` is when everything started so far has been paid for. A call may start once `due` is no
//! further ahead than the burst allows, and then moves it on by its own cost. So no window of the
//! period holds more than the rate plus the burst (plus one call's cost, where costs vary).

use crate::{
    settings::Pace,
    time::{Nanos, nanos},
};

/// The most lateness that a waiter is forgiven. It covers a timer that fires late, and is too
/// short to show as a bunch at rates slow enough to see.
const FORGIVEN: u128 = 10_000_000;

pub(super) struct Pacer {
    /// Times here are multiplied by `count`, so that one unit lasts exactly `period`.
    count: u128,
    period: u128,
    slack: u128,
    due: u128,
    refunded_at: Option<Nanos>,
}

impl Pacer {
    /// What `old` has handed out stays spent, so that applying settings refills nothing.
    pub fn new(pace: Pace, old: Option<&Pacer>, now: Nanos) -> Self {
        let (count, period) =
            (u128::from(pace.rate.count()), u128::from(nanos(pace.rate.period())));
        let mut pacer = Self {
            count,
            period,
            slack: u128::from(pace.burst - 1) * period,
            due: 0,
            refunded_at: None,
        };
        if let Some(old) = old {
            let owed = old.due.saturating_sub(old.scaled(now));
            let (units, part) = (owed / old.period, owed % old.period);
            let owed =
                units.saturating_mul(period).saturating_add((part * period).div_ceil(old.period));
            pacer.due = pacer.scaled(now).saturating_add(owed);
        }
        pacer
    }

    fn scaled(&self, time: Nanos) -> u128 {
        u128::from(time) * self.count
    }

    /// Whether one call of this many units is more than a period or a burst holds.
    pub fn can_never_pay(&self, units: u64) -> bool {
        u128::from(units) > self.count && u128::from(units - 1) * self.period > self.slack
    }

    /// When a call with `ahead` units before it may start, if that is after `now`.
    pub fn blocked_until(&self, now: Nanos, ahead: u128) -> Option<Nanos> {
        let now = self.scaled(now);
        let due = self.due.max(now).saturating_add(ahead.saturating_mul(self.period));
        let ready = due.saturating_sub(self.slack);
        (ready > now).then(|| Nanos::try_from(ready.div_ceil(self.count)).unwrap_or(Nanos::MAX))
    }

    /// When everything that has started is paid for.
    pub fn paid_at(&self) -> Nanos {
        Nanos::try_from(self.due.div_ceil(self.count)).unwrap_or(Nanos::MAX)
    }

    /// The units that could start now, one after another.
    pub fn in_hand(&self, now: Nanos) -> u64 {
        let owed = self.due.saturating_sub(self.scaled(now));
        self.slack.checked_sub(owed).map_or(0, |spare| (spare / self.period) as u64 + 1)
    }

    pub fn take(&mut self, now: Nanos, units: u64, waited: bool) {
        // Less than one unit is forgiven, which keeps the bound on every window.
        let forgiven = if waited { (self.period - 1).min(FORGIVEN * self.count) } else { 0 };
        if self.refunded_at != Some(now) {
            self.due = self.due.max(self.scaled(now).saturating_sub(forgiven));
        }
        self.due = self.due.saturating_add(u128::from(units) * self.period);
    }

    /// Corrects an estimate. Of a refund, what is not owed can be spent at this instant only: it
    /// serves a backlog, and is never saved up into a burst.
    pub fn settle(&mut self, now: Nanos, estimate: u64, actual: u64) {
        self.take(now, actual.saturating_sub(estimate), false);
        if actual < estimate {
            self.due = self.due.saturating_sub(u128::from(estimate - actual) * self.period);
            self.refunded_at = Some(now);
        }
    }
}

//! The rate of starts and the rate of cost.

use super::{Block, Constraint, Context, pacer::Pacer};
use crate::{
    call::{Call, Hold, Load},
    rejected::Reason,
    settings::{Pace, Rules},
    time::Nanos,
};

#[derive(Default)]
pub(crate) struct Rates {
    starts: Option<Box<Pacer>>,
    cost: Option<Box<Pacer>>,
}

impl Rates {
    /// Rates of which nothing has been used.
    pub(super) fn new(rate: Option<Pace>, cost_rate: Option<Pace>) -> Self {
        let mut rates = Self::default();
        rates.set_paces(0, rate, cost_rate);
        rates
    }

    /// What is owed is paid off at the new paces.
    pub(super) fn set_paces(&mut self, now: Nanos, rate: Option<Pace>, cost_rate: Option<Pace>) {
        let repace =
            |pace: Option<Pace>, old: Option<&Pacer>| Some(Box::new(Pacer::new(pace?, old, now)));
        self.starts = repace(rate, self.starts.as_deref());
        self.cost = repace(cost_rate, self.cost.as_deref());
    }

    /// When everything that has started is paid for.
    pub(super) fn paid_at(&self) -> Nanos {
        self.starts.iter().chain(&self.cost).map(|pacer| pacer.paid_at()).max().unwrap_or(0)
    }
}

impl Constraint for Rates {
    fn configure(&mut self, now: Nanos, rules: &Rules) {
        self.set_paces(now, rules.rate, rules.cost_rate);
    }

    #[inline]
    fn permanent_rejection(&self, _: Nanos, call: &Call) -> Option<Reason> {
        self.cost.as_ref()?.can_never_pay(call.cost).then_some(Reason::TooLarge)
    }

    #[inline]
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        let (until, reason) = self.not_before(context.now, call, Load::default())?;
        Some(Block::until(reason, until))
    }

    #[inline]
    fn not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        let starts = self.starts.as_ref().and_then(|it| it.blocked_until(now, ahead.calls as u128));
        let cost = self.cost.as_ref().filter(|_| call.cost > 0);
        let until = starts.max(cost.and_then(|it| it.blocked_until(now, ahead.cost)))?;
        Some((until, Reason::RateLimited))
    }

    #[inline]
    fn take(&mut self, context: Context, call: &Call, waited: bool) {
        self.starts.iter_mut().for_each(|pacer| pacer.take(context.now, 1, waited));
        self.cost.iter_mut().for_each(|pacer| pacer.take(context.now, call.cost, waited));
    }

    fn settle(&mut self, now: Nanos, hold: &Hold, actual: u64) {
        self.cost.iter_mut().for_each(|pacer| pacer.settle(now, hold.cost, actual));
    }

    /// Half of the starts in hand. They are charged later than they happen, never earlier, so the
    /// rate's bound holds, and the other half covers the starts that come meanwhile.
    #[inline]
    fn spare_starts(&self, now: Nanos) -> u64 {
        self.starts.as_ref().map_or(u64::MAX, |pacer| pacer.in_hand(now) / 2)
    }

    fn take_spare_starts(&mut self, now: Nanos, starts: u64) {
        self.starts.iter_mut().for_each(|pacer| pacer.take(now, starts, false));
    }
}

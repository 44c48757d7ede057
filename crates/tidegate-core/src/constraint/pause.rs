//! A pause, and the ramp that follows it.
//!
//! A dependency that asked for a pause should not meet the whole backlog at the instant when it
//! ends. One call starts then, and the weight allowed rises evenly to the limit over the ramp.

use std::time::Duration;

use super::{Block, Constraint, Context, all_if};
use crate::{
    call::{Call, Load},
    rejected::Reason,
    stats::Stats,
    time::{Nanos, SECOND},
};

/// The ramp is a quarter of the pause and at most this long: enough for the first answer to say
/// "still overloaded" before the rest are sent.
const LONGEST_RAMP: Nanos = SECOND;

#[derive(Clone, Copy)]
pub(super) struct Pause {
    until: Nanos,
    ramp: Nanos,
}

impl Pause {
    /// A pause from `now` to `until`, unless `old` already lasts longer.
    pub fn extend(old: Option<Self>, now: Nanos, until: Nanos) -> Self {
        let ramp = ((until - now) / 4).min(LONGEST_RAMP);
        old.filter(|old| old.until >= until).unwrap_or(Self { until, ramp })
    }

    /// When the ramp ends.
    pub fn over_at(self) -> Nanos {
        self.until.saturating_add(self.ramp)
    }

    /// When the first call may start, if that is after `now`.
    pub fn not_before(self, now: Nanos) -> Option<(Nanos, Reason)> {
        (self.until > now).then_some((self.until, Reason::Paused))
    }

    /// What keeps a call from joining `running` weight under `limit`.
    pub fn blocks(self, now: Nanos, running: usize, limit: usize) -> Option<Block> {
        if self.over_at() <= now {
            return None;
        }
        let share = u128::from(self.ramp) * running.min(limit) as u128 / limit.max(1) as u128;
        let ready = self.until.saturating_add(share as Nanos);
        (ready > now).then_some(Block::until(Reason::Paused, ready))
    }
}

/// The pause of a whole gate.
#[derive(Default)]
pub(crate) struct GatePause(Option<Pause>);

impl GatePause {
    pub fn extend(&mut self, now: Nanos, until: Nanos) {
        self.0 = Some(Pause::extend(self.0, now, until));
    }
}

impl Constraint for GatePause {
    #[inline]
    fn blocks(&mut self, context: Context, _: &Call) -> Option<Block> {
        self.0?.blocks(context.now, context.in_flight, context.limit)
    }

    #[inline]
    fn not_before(&self, now: Nanos, _: &Call, _: Load) -> Option<(Nanos, Reason)> {
        self.0?.not_before(now)
    }

    #[inline]
    fn spare_starts(&self, now: Nanos) -> u64 {
        all_if(self.0.is_none_or(|pause| pause.over_at() <= now))
    }

    fn describe(&self, Context { now, .. }: Context, stats: &mut Stats) {
        let pause = self.0.and_then(|pause| pause.not_before(now));
        stats.paused_for = pause.map(|(until, _)| Duration::from_nanos(until - now));
    }
}

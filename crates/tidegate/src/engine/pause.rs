//! A pause, and the ramp that follows it.
//!
//! A dependency that asked for a pause should not meet the whole backlog at the instant when it
//! ends. One call starts then, and the weight allowed rises evenly to the limit over the ramp.

use super::Nanos;

/// The ramp is a quarter of the pause and at most this long: enough for the first answer to say
/// "still overloaded" before the rest are sent.
const LONGEST_RAMP: Nanos = 1_000_000_000;

#[derive(Clone, Copy)]
pub(super) struct Pause {
    pub until: Nanos,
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

    /// When a call may join `running` weight under `limit`, if that is after `now`.
    pub fn blocked_until(self, now: Nanos, running: usize, limit: usize) -> Option<Nanos> {
        let share = u128::from(self.ramp) * running.min(limit) as u128 / limit.max(1) as u128;
        Some(self.until.saturating_add(share as Nanos)).filter(|ready| *ready > now)
    }
}

//! Wording a rejection: which gate to name, and when to come back.

use std::num::NonZeroU64;

use crate::{
    call::{Call, LevelId, Load},
    constraint::Constraint,
    level::Level,
    rejected::{Reason, Rejected, Scope},
    settings::Policy,
    time::{MILLISECOND, NEVER, Nanos, SECOND, nanos},
    tree::Tree,
};

/// What a call is taken to last until one has been timed.
const UNKNOWN_HOLD: Nanos = SECOND;
/// A shorter hint would turn a crowd of refused clients into a busy loop.
const SHORTEST_HINT: Nanos = 10 * MILLISECOND;
/// Some clients stop retrying at a long hint, and a queue's length is only a guess at the wait.
const LONGEST_GUESS: Nanos = 60 * SECOND;
/// Jitter adds up to half of a hint, and at most this: a 60 s pause stays far from the 120 s hint
/// at which some clients stop retrying.
const MOST_JITTER: Nanos = 10 * SECOND;

/// A call to level `asked` that is refused because of level `at`.
#[derive(Clone, Copy)]
pub(crate) struct Refusal<'a> {
    pub asked: LevelId,
    pub at: LevelId,
    pub call: &'a Call,
    pub reason: Reason,
}

impl Refusal<'_> {
    /// Jitter only ever adds, so nobody is sent back before a pause or a rate allows.
    pub fn word(self, now: Nanos, tree: &Tree, jitter: &mut fastrand::Rng) -> Rejected {
        use Reason::{Bytes, Closed, Displaced, KeyLimit, Nested, QueueFull, TooLarge};
        let (level, reason) = (self.level(tree), self.reason);
        let hint = if matches!(reason, TooLarge | Nested | Closed) {
            0
        } else {
            let wait = self.likely_wait(now, tree).max(SHORTEST_HINT);
            wait.saturating_add(jitter.u64(..=(wait / 2).min(MOST_JITTER)))
        };
        // A replica's queue and bytes are its own, whatever it shares.
        let shares_keys = level.constraints.supply.as_ref().is_some_and(|it| it.shares_keys());
        let local = matches!(reason, QueueFull | Displaced | Bytes | Nested | Closed)
            || (reason == KeyLimit && !shares_keys);
        Rejected {
            gate: level.name().clone(),
            policy: tree[self.asked].rules().policy,
            limit: level.shared_limit() as u32,
            retry_after_ms: NonZeroU64::new(hint.div_ceil(MILLISECOND)),
            reason,
            scope: if local { Scope::Process } else { level.scope() },
        }
    }

    /// The level to speak of: a pool as it is, and any other part as its whole gate.
    fn level(self, tree: &Tree) -> &Level {
        &tree[if tree[self.at].members.is_some() { self.at } else { tree.whole(self.at) }]
    }

    fn likely_wait(self, now: Nanos, tree: &Tree) -> Nanos {
        let resumes_at = |(_, level): (_, &Level)| {
            let timed = level.not_before(now, self.call, level.waiting, Load::default());
            timed.map_or(0, |(at, _)| at).max(level.constraints.retry_at())
        };
        let resumes_in = tree.path(self.asked).map(resumes_at).fold(now, Nanos::max) - now;
        match self.reason {
            Reason::Paused | Reason::RateLimited | Reason::Unavailable if resumes_in > 0 => {
                resumes_in
            }
            _ => resumes_in.max(self.time_to_drain(now, self.level(tree)).min(LONGEST_GUESS)),
        }
    }

    /// How long the calls ahead would take to be served.
    fn time_to_drain(self, now: Nanos, level: &Level) -> Nanos {
        let (mean, limit) = (level.lengths.mean(), level.capacity().max(1) as u64);
        let hold = mean.unwrap_or(UNKNOWN_HOLD);
        let drains = match self.reason {
            Reason::StoreUnavailable | Reason::Unavailable => UNKNOWN_HOLD,
            Reason::KeyLimit => {
                hold / self.call.key.map_or(1, |key| level.rules().keys.of(key).limit as u64)
            }
            _ => hold.saturating_mul(level.waiting.weight + self.call.weight as u64) / limit,
        };
        let most = match level.rules().policy {
            // A guess times a long queue would send a burst at a new gate away for minutes.
            _ if mean.is_none() => UNKNOWN_HOLD,
            // By then every waiter has been served or refused.
            Policy::Timeout(wait) => nanos(wait).max(hold / limit),
            Policy::Shed | Policy::Block => NEVER,
        };
        // Where no call has ended for far longer than calls last, none is about to.
        let still_for = level.still_for(now);
        drains.min(most).max(if still_for / 2 > hold { still_for / 2 } else { 0 })
    }
}

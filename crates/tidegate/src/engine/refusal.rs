//! Refusing a call: which level to name, and when to come back.

use std::num::NonZeroU64;

use super::{
    Block, Call, Engine, LevelId, NEVER, Nanos, ROOT, WaiterId,
    level::Level,
    nanos,
    waiter::{State, Waiter},
};
use crate::{Policy, Reason, Rejected, Scope};

const MILLISECOND: Nanos = 1_000_000;
/// What a call is taken to last until one has been timed.
const UNKNOWN_HOLD: Nanos = 1000 * MILLISECOND;
/// A shorter hint would turn a crowd of refused clients into a busy loop.
const SHORTEST_HINT: Nanos = 10 * MILLISECOND;
/// Some clients stop retrying at a long hint, and a queue's length is only a guess at the wait.
const LONGEST_GUESS: Nanos = 60_000 * MILLISECOND;
/// Jitter adds up to half of a hint, and at most this: a 60 s pause stays far from the 120 s hint
/// at which some clients stop retrying.
const MOST_JITTER: Nanos = 10_000 * MILLISECOND;

impl Engine {
    /// Records that a call to level `asked` is refused because of level `at`.
    pub(super) fn reject(
        &mut self,
        asked: LevelId,
        at: LevelId,
        call: &Call,
        reason: Reason,
    ) -> Rejected {
        self.count(asked, |tally| tally.rejected.add(reason));
        let hopeless = matches!(reason, Reason::TooLarge | Reason::Nested | Reason::Closed);
        let retry_after = if hopeless { 0 } else { self.retry_after(asked, at, call, reason) };
        let level = &self.levels[at];
        // A replica's queue, bytes and key limits are its own, whatever it shares.
        let local = matches!(
            reason,
            Reason::QueueFull
                | Reason::Displaced
                | Reason::KeyLimit
                | Reason::Bytes
                | Reason::Nested
                | Reason::Closed
        );
        Rejected {
            gate: level.name.clone(),
            policy: self.levels[asked].rules.policy,
            limit: level.limit() as u32,
            retry_after_ms: NonZeroU64::new(retry_after.div_ceil(MILLISECOND)),
            reason,
            scope: if local { Scope::Process } else { level.scope() },
        }
    }

    /// Jitter only ever adds, so nobody is sent back before a pause or a rate allows.
    fn retry_after(&mut self, asked: LevelId, at: LevelId, call: &Call, reason: Reason) -> Nanos {
        let now = self.now;
        let timed = |level: &Level| {
            let shared = level.supply.as_ref().map_or(0, |supply| supply.paced_until());
            let paced = level.paced_until(now, call, level.waiting).unwrap_or(0);
            level.paused_until(call).max(paced).max(shared)
        };
        let resumes = self.path(asked).map(|(_, level)| timed(level)).fold(now, Nanos::max) - now;

        let level = &self.levels[at];
        let hold = level.holds.mean().unwrap_or(UNKNOWN_HOLD);
        let drains = match reason {
            Reason::Paused | Reason::RateLimited if resumes > 0 => 0,
            Reason::StoreUnavailable => UNKNOWN_HOLD,
            Reason::KeyLimit => hold / level.rules.key_limit as u64,
            _ => {
                hold.saturating_mul(level.waiting.weight + call.weight as u64)
                    / level.limit().max(1) as u64
            }
        };
        let most = match level.rules.policy {
            // A guess times a long queue would send a burst at a new gate away for minutes.
            _ if level.holds.mean().is_none() => UNKNOWN_HOLD,
            // By then every waiter has been served or refused.
            Policy::Timeout(wait) => nanos(wait).max(hold / level.limit().max(1) as u64),
            Policy::Shed | Policy::Block => NEVER,
        };
        let drains = drains.min(most).min(LONGEST_GUESS);
        let wait = resumes.max(drains).max(SHORTEST_HINT);
        wait.saturating_add(self.jitter.u64(..=(wait / 2).min(MOST_JITTER)))
    }

    /// Refuses a queued waiter. The caller then dispatches.
    pub(super) fn refuse(&mut self, id: WaiterId, at: LevelId, reason: Reason) {
        self.dequeue(id, None);
        let Waiter { level, call, arrived, deadline, .. } = self.waiters[id];
        if reason == Reason::Deadline {
            self.levels[level].surge.gave_up(self.now, deadline - arrived);
        }
        self.waiters[id].state = State::Refused(Box::new(self.reject(level, at, &call, reason)));
    }

    /// Refuses the waiters at and within level `at` for which `verdict` gives a reason.
    pub(super) fn refuse_all(
        &mut self,
        at: LevelId,
        verdict: impl Fn(&Level, &Waiter) -> Option<Reason>,
    ) {
        for id in self.queued_within(at) {
            if let Some(reason) = verdict(&self.levels[at], &self.waiters[id]) {
                self.refuse(id, at, reason);
            }
        }
    }

    pub(super) fn queued_within(&self, at: LevelId) -> Vec<WaiterId> {
        (self.waiters.iter())
            .filter(|(_, waiter)| matches!(waiter.state, State::Queued(_)))
            .filter(|(_, waiter)| self.is_within(waiter.level, at))
            .map(|(id, _)| id)
            .take(self.levels[at].waiting.calls)
            .collect()
    }

    /// Refuses a queued waiter whose wait is over.
    pub(super) fn expire(&mut self, id: WaiterId) {
        let (at, block) = self.obstacle(id);
        let waiter = &self.waiters[id];
        let reason = match self.levels[waiter.level].rules.policy {
            _ if waiter.deadline <= waiter.expires => Reason::Deadline,
            Policy::Shed => block.reason,
            Policy::Timeout(_) | Policy::Block => Reason::Timeout,
        };
        self.refuse(id, at, reason);
    }

    /// What a queued waiter is waiting for. If it would fit, that is a heavier call ahead of it.
    pub(super) fn obstacle(&mut self, id: WaiterId) -> (LevelId, Block) {
        let Waiter { level, call, .. } = self.waiters[id];
        self.block(level, &call).unwrap_or_else(|| {
            let shared = self.path(level).find(|(_, level)| level.waiting.calls > 1);
            (shared.map_or(ROOT, |(at, _)| at), Block::new(Reason::Full))
        })
    }
}

//! Admitting a waiter without its help.
//!
//! A granted waiter normally takes the lock once more, to collect its answer. On a busy gate that
//! is a third of the cost of a turn, and for most waiters the answer cannot change. So the engine
//! counts such a waiter as admitted and forgets it at once: a [`Ticket`] whose waiter is gone has
//! its slots. The gate posts the ticket where the waiter can see it without the lock.

use super::{
    Call, Engine, Hold, LevelId, NEVER, WaiterId,
    queue::Load,
    waiter::{State, Waiter},
};
use crate::Signal;

/// A waiter as its caller knows it.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub id: WaiterId,
    /// Positive, and never used again, which the id may be.
    pub number: i64,
    pub(super) weight: usize,
}

impl Ticket {
    /// What its caller holds once it has been handed its slots.
    #[inline]
    pub fn hold(self) -> Hold {
        Hold::new(&Call { weight: self.weight, ..Call::PLAIN }, 0)
    }
}

impl Engine {
    /// `None` if it has been handed its slots.
    pub(super) fn waiter(&self, ticket: Ticket) -> Option<&Waiter> {
        self.waiters.get(ticket.id).filter(|waiter| waiter.ticket == ticket.number)
    }

    /// Only a waiter that sleeps qualifies: for any other, its caller is still using the id.
    pub(super) fn may_hand_over(&self, waiter: &Waiter) -> bool {
        let level = &self.levels[waiter.level];
        waiter.waker.is_some()
            && waiter.deadline == NEVER
            && waiter.call.is_plain()
            && !waiter.call.share_slot
            && level.lender.may_go_untimed(self.now)
            && level.is_simple(self.now)
    }

    /// The waiter has left the queue and has been started.
    pub(super) fn hand_over(&mut self, id: WaiterId) {
        let Waiter { level, arrived, ticket, .. } = self.waiters.remove(id);
        self.levels[level].tally.queue_delay.record(self.now - arrived, 1);
        self.handed = Some((id, ticket));
    }

    /// Releases `hold` and starts a plain call of its weight, if that passes nobody. Returns the new
    /// hold, or else changes nothing.
    ///
    /// With `ticket`, the call is that waiter's, and a like one arrives under the same ticket.
    pub fn renew(
        &mut self,
        id: LevelId,
        hold: &Hold,
        signal: Signal,
        ticket: Option<Ticket>,
    ) -> Option<Hold> {
        let (now, level) = (self.now, &self.levels[id]);
        let call = Call { weight: hold.weight, ..Call::PLAIN };
        let may_start =
            |waiter: &Waiter| matches!(waiter.state, State::Queued(_)) && !self.is_too_late(waiter);
        let is_next = level.waiting.calls == usize::from(ticket.is_some())
            && ticket.is_none_or(|ticket| self.waiter(ticket).is_some_and(may_start))
            && level.is_simple(now)
            && level.in_flight <= level.rules.limit
            && level.paced_until(now, &call, Load::default()).is_none();
        is_next.then(|| {
            let arrived = ticket
                .map_or(now, |ticket| std::mem::replace(&mut self.waiters[ticket.id].arrived, now));
            let level = &mut self.levels[id];
            level.observe(now, hold, Some(signal));
            level.finish(hold);
            level.start(now, &call, ticket.is_some());
            level.tally.queue_delay.record(now - arrived, 1);
            Hold::new(&call, now)
        })
    }

    #[inline]
    pub fn take_handed(&mut self) -> Option<(WaiterId, i64)> {
        self.handed.take()
    }
}

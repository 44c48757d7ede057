//! Admitting a waiter without its help.
//!
//! A granted waiter normally takes the lock once more, to collect its answer. On a busy gate that
//! is a third of the cost of a turn, and for most waiters the answer cannot change. So the engine
//! counts such a waiter as admitted and forgets it at once: a [`Ticket`] whose waiter is gone has
//! its slots. The gate posts the ticket where the waiter can see it without the lock.

use super::{Call, Engine, Hold, NEVER, WaiterId, waiter::Waiter};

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
            && level.lender.may_go_untimed(self.now)
            && level.is_simple(self.now)
    }

    /// The waiter has left the queue and has been started.
    pub(super) fn hand_over(&mut self, id: WaiterId) {
        let Waiter { level, arrived, ticket, .. } = self.waiters.remove(id);
        self.levels[level].tally.queue_delay.record(self.now - arrived, 1);
        self.handed = Some((id, ticket));
    }

    #[inline]
    pub fn take_handed(&mut self) -> Option<(WaiterId, i64)> {
        self.handed.take()
    }
}

//! The waiters that rely on the gate's shared timer (see `wait::watch`). A waiter loses its seat
//! when it leaves the queue.

use super::{Engine, Ticket, WaiterId, waiter::State};

impl Engine {
    /// Returns whether it is still queued, and so has been seated.
    #[inline(always)]
    pub fn seat(&mut self, ticket: Ticket) -> bool {
        let queued = self.waiter(ticket).is_some_and(|one| matches!(one.state, State::Queued(_)));
        if queued {
            self.waiters[ticket.id].seat = Some(self.seats.insert(ticket.id));
        }
        queued
    }

    pub fn unseat(&mut self, id: WaiterId) {
        if let Some(seat) = self.waiters[id].seat.take() {
            self.seats.remove(seat);
            if self.seats.is_empty() {
                // So that a crowd long gone is not walked at every ring.
                self.seats.clear();
            }
        }
    }

    pub fn has_seated(&self) -> bool {
        !self.seats.is_empty()
    }

    /// Has them all look again.
    pub fn nudge_seated(&mut self) {
        for (_, id) in &self.seats {
            self.wakes.push(self.waiters[*id].waker.take());
        }
    }
}

//! A waiter's life: it is queued, then granted or refused, and then collects its answer or leaves.

use slab::Slab;

use crate::{
    call::{Call, LevelId},
    rejected::Rejected,
    time::Nanos,
};

/// A waiter as its caller knows it. Tickets are ordered by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket {
    /// Never used again, which the index may be.
    number: u64,
    index: usize,
}

impl Ticket {
    /// A small number that no other present waiter has, for keeping something beside each.
    #[inline]
    pub fn index(self) -> usize {
        self.index
    }
}

pub(crate) enum State {
    /// It is at this position in its level's queue.
    Queued(usize),
    /// It has held its slots since this time, at this member if it asked a pool.
    Granted(Nanos, Option<LevelId>),
    Refused(Box<Rejected>),
}

pub(crate) struct Waiter {
    /// The level that it asked.
    pub level: LevelId,
    pub call: Call,
    pub arrived: Nanos,
    /// When the whole call stops being of use.
    pub deadline: Nanos,
    /// When its caller stops waiting for a start, which is no later than the deadline.
    pub start_by: Nanos,
    /// When its wait ends: by the policy, or at `start_by` if that is sooner.
    pub expires: Nanos,
    pub state: State,
}

#[derive(Default)]
pub(crate) struct Waiters {
    /// Each with the number of its ticket.
    entries: Slab<(u64, Waiter)>,
    arrivals: u64,
}

impl Waiters {
    /// Adds the waiter that `make` builds once it knows its ticket.
    #[inline(always)]
    pub fn insert(&mut self, make: impl FnOnce(Ticket) -> Waiter) -> Ticket {
        self.arrivals += 1;
        let entry = self.entries.vacant_entry();
        let ticket = Ticket { number: self.arrivals, index: entry.key() };
        entry.insert((ticket.number, make(ticket)));
        ticket
    }

    /// Whether the ticket's waiter is still here and has no answer yet.
    #[inline]
    pub fn is_queued(&self, ticket: Ticket) -> bool {
        matches!(self.entries.get(ticket.index),
            Some((number, Waiter { state: State::Queued(_), .. })) if *number == ticket.number)
    }

    #[inline(always)]
    pub fn remove(&mut self, ticket: Ticket) -> Waiter {
        self.entries.remove(ticket.index).1
    }
}

impl std::ops::Index<Ticket> for Waiters {
    type Output = Waiter;

    #[inline]
    fn index(&self, ticket: Ticket) -> &Waiter {
        &self.entries[ticket.index].1
    }
}

impl std::ops::IndexMut<Ticket> for Waiters {
    #[inline]
    fn index_mut(&mut self, ticket: Ticket) -> &mut Waiter {
        &mut self.entries[ticket.index].1
    }
}

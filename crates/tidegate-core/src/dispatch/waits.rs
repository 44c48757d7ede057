//! What ends a wait other than a grant: its time, a gate that stands still, or a deadlock.

use std::sync::Arc;

use super::Dispatcher;
use crate::{
    call::LevelId,
    key::Key,
    nesting::Holding,
    rejected::Reason,
    review::Review,
    settings::Policy,
    time::{NEVER, Nanos, SECOND},
    tree::Tree,
    waiter::{State, Ticket, Waiter, Waiters},
};

/// How often a batch's waiter is checked for waiting at a gate that stands still.
const STUCK_CHECK: Nanos = 60 * SECOND;

/// What falls due. At one instant, whatever could start a waiter comes before the end of its wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Due {
    /// The unseen work with this index is taken to have ended.
    Unseen(usize),
    Key(LevelId, Key),
    Level(LevelId),
    Waiter(Ticket),
}

impl Due {
    fn still_matters(self, at: Nanos, waiters: &Waiters, reviews: &[Review]) -> bool {
        match self {
            Self::Unseen(_) => true,
            Self::Key(id, key) => reviews[id.index()].parked.is_due_at(key, at),
            Self::Level(id) => reviews[id.index()].due == at,
            Self::Waiter(ticket) => waiters.is_queued(ticket),
        }
    }
}

impl Dispatcher {
    #[inline(always)]
    pub fn schedule(&mut self, at: Nanos, due: Due) {
        self.agenda.add(at, due);
        self.agenda.sweep(|at, due| due.still_matters(at, &self.waiters, &self.reviews));
    }

    #[inline]
    pub fn next_due(&self) -> Nanos {
        self.agenda.soonest()
    }

    /// Does the first thing on the agenda, but for the end of unseen work, whose index it returns.
    pub fn do_next_due(&mut self, tree: &mut Tree) -> Option<usize> {
        match self.agenda.pop()? {
            (at, due) if !due.still_matters(at, &self.waiters, &self.reviews) => {}
            (_, Due::Unseen(index)) => return Some(index),
            (_, Due::Key(id, _) | Due::Level(id)) if !tree.contains(id) => {}
            (_, Due::Key(id, key)) => self.unpark(tree, id, key),
            (_, Due::Level(id)) => self.mark(tree, id),
            (_, Due::Waiter(ticket)) if self.waiters[ticket].expires <= self.now => {
                self.expire(tree, ticket);
            }
            (_, Due::Waiter(ticket)) => self.refuse_if_stuck(tree, ticket),
        }
        self.dispatch(tree);
        None
    }

    /// A newcomer stays in the queue, so the end of its wait goes on the agenda.
    #[inline]
    pub fn keep(&mut self, tree: &Tree, ticket: Ticket) {
        let Waiter { level, call, expires, .. } = self.waiters[ticket];
        self.schedule(expires, Due::Waiter(ticket));
        if call.patient && tree[level].rules().policy != Policy::Block {
            self.schedule(self.now.saturating_add(STUCK_CHECK), Due::Waiter(ticket));
        }
    }

    /// Changes when a queued waiter's wait ends, before it is kept.
    pub fn set_expiry(&mut self, tree: &mut Tree, ticket: Ticket, expires: Nanos) {
        let waiter = &mut self.waiters[ticket];
        waiter.expires = expires.min(waiter.start_by);
        if let State::Queued(position) = waiter.state {
            tree[waiter.level].queue.shorten(position, waiter.expires);
        }
    }

    pub fn nest(
        &mut self,
        tree: &mut Tree,
        ticket: Ticket,
        by: Vec<Arc<Holding>>,
        deadline: Nanos,
    ) {
        let waiter = &mut self.waiters[ticket];
        let Waiter { level, expires, state: State::Queued(_), .. } = *waiter else { return };
        waiter.deadline = waiter.deadline.min(deadline);
        waiter.start_by = waiter.start_by.min(deadline);
        if deadline < expires {
            self.set_expiry(tree, ticket, deadline);
            self.schedule(deadline, Due::Waiter(ticket));
        }
        if !by.is_empty() {
            self.nested.add(ticket, level, by);
            self.dispatch_from(tree, level);
        }
    }

    /// Refuses a queued waiter whose wait is over.
    pub(super) fn expire(&mut self, tree: &mut Tree, ticket: Ticket) {
        let (at, block) = self.obstacle(tree, ticket);
        let waiter = &self.waiters[ticket];
        let reason = match tree[waiter.level].rules().policy {
            _ if waiter.start_by <= waiter.expires => Reason::Deadline,
            _ if block.reason == Reason::Unavailable => block.reason,
            Policy::Shed => block.reason,
            Policy::Timeout(_) | Policy::Block => Reason::Timeout,
        };
        self.refuse(tree, ticket, at, reason);
    }

    /// A batch waits beyond `max_wait`, but not for running calls that have all come to count as
    /// hung: they may be waiting for this very batch, in a way that the engine cannot see.
    fn refuse_if_stuck(&mut self, tree: &mut Tree, ticket: Ticket) {
        let (at, block) = self.obstacle(tree, ticket);
        let needs_a_release = block.needs_a_release() && tree[at].in_flight() > 0;
        let stuck_at = if needs_a_release { tree[at].stuck_at() } else { NEVER };
        if stuck_at <= self.now {
            self.reviews[at.index()].was_found_stuck = true;
            self.refuse(tree, ticket, at, Reason::Timeout);
        } else {
            self.schedule(stuck_at.min(self.now.saturating_add(STUCK_CHECK)), Due::Waiter(ticket));
        }
    }

    /// Whether a batch's waiter has been refused for this level's standing still, since it last moved.
    pub fn was_found_stuck(&self, id: LevelId) -> bool {
        self.reviews[id.index()].was_found_stuck
    }

    /// Refuses the newest nested wait at this level, if only the end of a call that is itself
    /// waiting could let it start: not time, a supplier or the calls of an outer level.
    #[cold]
    pub(super) fn break_deadlock(&mut self, tree: &mut Tree, at: LevelId) {
        let Some(ticket) = self.nested.newest_if_all_wait(tree, at) else { return };
        let Waiter { level, call, .. } = self.waiters[ticket];
        let is_stuck = tree[at].in_flight() + call.weight > tree[at].limit() || {
            let (blocked_at, block) = self.obstacle(tree, ticket);
            block.needs_a_release()
                && tree.is_within(blocked_at, at)
                && tree.path(level).all(|(id, _)| self.reviews[id.index()].due <= self.now)
        };
        if is_stuck {
            self.refuse(tree, ticket, at, Reason::Nested);
        }
    }
}

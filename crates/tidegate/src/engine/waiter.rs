//! A waiter's life: it is queued, granted or refused, and then collects its answer or leaves.

use std::task::Waker;

use super::{
    Call, Engine, Hold, LevelId, NEVER, Nanos, ROOT, Ticket, WaiterId,
    queue::{Place, Turn},
};
use crate::{Reason, Rejected};

pub(super) enum State {
    Queued(Place),
    /// It has held its slots since this time. A release that did not read the clock gives none.
    Granted(Option<Nanos>),
    Refused(Box<Rejected>),
}

pub(super) struct Waiter {
    pub level: LevelId,
    pub call: Call,
    pub arrived: Nanos,
    /// Its place in the order of arrival over all levels.
    pub ticket: i64,
    /// The call's own deadline.
    pub deadline: Nanos,
    /// When its wait ends: by the policy, or at the deadline if that is sooner.
    pub expires: Nanos,
    pub state: State,
    pub waker: Option<Waker>,
    pub seat: Option<usize>,
}

/// What a waiter learns when it looks.
pub(crate) enum Status {
    Answered(Result<Hold, Rejected>),
    /// It must look again when it is woken, and at this time in any case.
    Waiting(Nanos),
}

impl Engine {
    pub(super) fn enqueue(
        &mut self,
        level: LevelId,
        call: &Call,
        deadline: Nanos,
        expires: Nanos,
    ) -> (Ticket, Place) {
        let (ticket, arrived) = (self.tick(), self.now);
        let own = &mut self.levels[level];
        // Newest first must hold among keys too, or callers that each have their own would be
        // served in arrival order. A key that is already running waits for its turn.
        let first =
            own.is_newest_first(arrived) && call.key.is_some_and(|key| !own.keys.is_active(key));
        let slot = self.waiters.vacant_entry();
        let id = slot.key();
        let place = own.queue.push(id, call, if first { -ticket } else { ticket });
        let state = State::Queued(place);
        slot.insert(Waiter {
            level,
            call: *call,
            arrived,
            ticket,
            deadline,
            expires,
            state,
            waker: None,
            seat: None,
        });
        self.along_path(level, |level| {
            level.waiting.add(call);
            level.waiting_bytes += u128::from(call.bytes);
        });
        (Ticket { id, number: ticket, weight: call.weight }, place)
    }

    /// Takes a queued waiter out of its queue and wakes it. The caller gives it its new state.
    pub(super) fn dequeue(&mut self, id: WaiterId, next_turn: Option<Turn>) {
        let waiter = &mut self.waiters[id];
        let State::Queued(place) = waiter.state else { return };
        let (level, call) = (waiter.level, waiter.call);
        self.wakes.push(waiter.waker.take());
        if !self.nesting.is_empty() {
            self.nesting.forget(waiter.ticket);
        }
        self.levels[level].queue.remove(place, &call, next_turn);
        self.along_path(level, |level| {
            level.waiting.subtract(&call);
            level.waiting_bytes -= u128::from(call.bytes);
        });
        self.alarm.take_if(|(keeper, _)| *keeper == id);
        self.unseat(id);
    }

    /// Hands over a waiter's answer, if it has one. After that its ticket must not be used.
    ///
    /// The time need not be fresh, unless `needs_time` says so.
    pub fn collect(&mut self, ticket: Ticket) -> Option<Result<Hold, Rejected>> {
        let Some(waiter) = self.waiter(ticket) else { return Some(Ok(ticket.hold())) };
        let id = ticket.id;
        match waiter.state {
            State::Queued(_) => None,
            State::Refused(ref rejected) => {
                let rejected = Rejected::clone(rejected);
                self.waiters.remove(id);
                Some(Err(rejected))
            }
            State::Granted(since) => {
                let Waiter { level, call, arrived, deadline, .. } = self.waiters.remove(id);
                let since = since.unwrap_or(self.now);
                let hold = Hold::new(&call, since);
                // A waiter that was slow to run must not start late, or on a lease that has lapsed.
                let late = (deadline <= self.now).then_some(Reason::Deadline);
                if let Some(reason) =
                    late.or(self.is_lease_lost(level, &hold).then_some(Reason::StoreUnavailable))
                {
                    self.give_back(level, &hold);
                    return Some(Err(self.reject(level, level, &call, reason)));
                }
                self.count(level, |tally| tally.queue_delay.record(since - arrived, 1));
                Some(Ok(hold))
            }
        }
    }

    /// Whether what `poll` says to this waiter depends on the time.
    pub fn needs_time(&self, ticket: Ticket) -> bool {
        let Some(waiter) = self.waiter(ticket) else { return false };
        matches!(waiter.state, State::Queued(_) | State::Granted(None))
            || waiter.deadline != NEVER
            || self.path(waiter.level).any(|(_, level)| level.supply.is_some())
    }

    pub fn poll(&mut self, ticket: Ticket, waker: &Waker) -> Status {
        if self.alarm.take_if(|(_, at)| *at <= self.now).is_some() {
            self.dispatch();
        }
        if let Some(waiter) = self.waiter(ticket)
            && matches!(waiter.state, State::Queued(_))
            && waiter.expires <= self.now
            && waiter.expires != NEVER
        {
            self.expire(ticket.id);
            self.dispatch();
        }
        self.collect(ticket)
            .map_or_else(|| Status::Waiting(self.register(ticket.id, waker)), Status::Answered)
    }

    /// Says whom to wake for a queued waiter. Returns when it must look again in any case.
    #[inline(always)]
    pub fn register(&mut self, id: WaiterId, waker: &Waker) -> Nanos {
        let waiter = &mut self.waiters[id];
        if !waiter.waker.as_ref().is_some_and(|known| known.will_wake(waker))
            && let Some(replaced) = waiter.waker.replace(waker.clone())
        {
            self.wakes.discard(replaced);
        }
        let alarm = self.alarm.filter(|(keeper, _)| *keeper == id);
        alarm.map_or(NEVER, |(_, at)| at).min(waiter.expires)
    }

    /// Has a waiter look again.
    pub(super) fn nudge(&mut self, id: WaiterId) {
        self.wakes.push(self.waiters[id].waker.take());
    }

    /// The caller has stopped waiting. One that was handed its slots stays counted as admitted.
    pub fn leave(&mut self, ticket: Ticket) {
        let Some(&Waiter { level, arrived, ref state, .. }) = self.waiter(ticket) else {
            return self.withdraw(ticket);
        };
        let (queued, refused) =
            (matches!(state, State::Queued(_)), matches!(state, State::Refused(_)));
        if queued {
            self.levels[level].surge.gave_up(self.now, self.now - arrived);
        }
        if !refused {
            self.count(level, |tally| tally.left += 1);
        }
        self.withdraw(ticket);
    }

    /// Forgets a waiter, and passes on what it was granted.
    pub fn withdraw(&mut self, ticket: Ticket) {
        if self.waiter(ticket).is_none() {
            // Only a gate that stands alone hands over.
            return self.give_back(ROOT, &ticket.hold());
        }
        self.dequeue(ticket.id, None);
        let Waiter { level, call, state, .. } = self.waiters.remove(ticket.id);
        match state {
            State::Granted(_) => self.give_back(level, &Hold::new(&call, 0)),
            State::Queued(_) | State::Refused(_) => self.dispatch(),
        }
    }
}

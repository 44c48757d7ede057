//! Waiting calls, given out in the order in which they came.
//!
//! The gate grants permits in order, but those granted together wake in any order, and later still
//! if a store's thread granted them. So before a call is given out, every waiter that has been woken
//! is looked at, and so is the first of each lane.

use std::{
    collections::{BTreeMap, HashMap},
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, task::AtomicWaker};
use tidegate::{Key, Permit, Rejected, Turn, Waiter};

/// A call's place in the order of arrival.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    number: u64,
    /// The calls of one lane are granted first come, first served.
    lane: Key,
}

type Admission = Result<Permit, Rejected>;

pub(super) struct CallQueue<T> {
    tickets: u64,
    waiting: HashMap<Key, BTreeMap<Ticket, (T, Waiter, Waker)>>,
    answered: BTreeMap<Ticket, (T, Admission)>,
    woken: Arc<WokenTickets>,
}

/// The waiters that have been woken, and the task that is to look at them.
#[derive(Default)]
struct WokenTickets {
    tickets: Mutex<Vec<Ticket>>,
    task: AtomicWaker,
}

impl WokenTickets {
    fn lock(&self) -> MutexGuard<'_, Vec<Ticket>> {
        self.tickets.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct TicketWaker(Ticket, Arc<WokenTickets>);

impl Wake for TicketWaker {
    fn wake(self: Arc<Self>) {
        self.1.lock().push(self.0);
        self.1.task.wake();
    }
}

impl<T> CallQueue<T> {
    pub fn new() -> Self {
        Self {
            tickets: 0,
            waiting: <_>::default(),
            answered: <_>::default(),
            woken: <_>::default(),
        }
    }

    pub fn push(&mut self, call: T, lane: Key, turn: Result<Turn, Rejected>) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket { number: self.tickets, lane };
        let answer = match turn {
            Ok(Turn::Now(permit)) => Ok(permit),
            Err(rejected) => Err(rejected),
            Ok(Turn::Later(waiter)) => {
                let waker = Waker::from(Arc::new(TicketWaker(ticket, self.woken.clone())));
                self.waiting.entry(lane).or_default().insert(ticket, (call, waiter, waker));
                self.look_at(ticket);
                return ticket;
            }
        };
        self.answered.insert(ticket, (call, answer));
        ticket
    }

    /// Gives up a call's place, or the permit that it had been granted.
    pub fn remove(&mut self, ticket: Ticket) {
        self.take_waiting(ticket);
        self.answered.remove(&ticket);
    }

    /// The call with this ticket, if it is still waiting.
    pub fn get_mut(&mut self, ticket: Ticket) -> Option<&mut T> {
        Some(&mut self.waiting.get_mut(&ticket.lane)?.get_mut(&ticket)?.0)
    }

    /// The oldest call that has its answer.
    pub fn pop(&mut self) -> Option<(T, Admission)> {
        loop {
            let Some(ticket) = self.woken.lock().pop() else { break };
            self.look_at(ticket);
        }
        while let Some((next, _)) = self.answered.first_key_value() {
            let firsts = self.waiting.values().filter_map(|lane| lane.keys().next());
            let older: Vec<_> = firsts.filter(|first| *first < next).copied().collect();
            if !older.into_iter().any(|ticket| self.look_at(ticket)) {
                break;
            }
        }
        self.answered.pop_first().map(|(_, answered)| answered)
    }

    /// Ends when [`pop`](Self::pop) may have something. Cancel-safe.
    pub async fn changed(&self) {
        poll_fn(|cx| {
            self.woken.task.register(cx.waker());
            let quiet = self.answered.is_empty() && self.woken.lock().is_empty();
            if quiet { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Returns whether the waiter has just got its answer.
    fn look_at(&mut self, ticket: Ticket) -> bool {
        if let Some(lane) = self.waiting.get_mut(&ticket.lane)
            && let Some((_, waiter, waker)) = lane.get_mut(&ticket)
            && let Poll::Ready(answer) = waiter.poll_unpin(&mut Context::from_waker(waker))
            && let Some(call) = self.take_waiting(ticket)
        {
            self.answered.insert(ticket, (call, answer));
            return true;
        }
        false
    }

    fn take_waiting(&mut self, ticket: Ticket) -> Option<T> {
        let lane = self.waiting.get_mut(&ticket.lane)?;
        let (call, ..) = lane.remove(&ticket)?;
        if lane.is_empty() {
            self.waiting.remove(&ticket.lane);
        }
        Some(call)
    }
}

#[cfg(test)]
mod tests {
    use tidegate::Gate;

    use super::*;

    #[tokio::test]
    async fn a_newcomer_does_not_pass_calls_whose_wake_up_is_still_on_its_way() {
        let (server, mut queue) = (Gate::new(1), CallQueue::new());
        let tool = Gate::builder("tool").limit(1).within(&server).build().unwrap();
        let _running = tool.try_acquire().unwrap();
        for (call, gate) in [&tool, &server, &server].into_iter().enumerate() {
            queue.push(call, gate.name().into(), gate.join());
        }
        server.set_limit(9);
        queue.woken.lock().clear();
        queue.push(3, server.name().into(), server.join());

        let started: Vec<_> = std::iter::from_fn(|| queue.pop()).map(|(call, _)| call).collect();
        assert_eq!(started, [1, 2, 3]);
    }
}

//! Waiting calls, given out in the order in which they came.
//!
//! The gate grants permits in order, but those granted together wake in any order. So every waiter
//! that has been woken is looked at before the oldest with an answer is given out.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use futures_util::{FutureExt, task::AtomicWaker};
use tidegate::{Permit, Rejected, Turn, Waiter};

/// A call's number in the order of arrival.
pub(super) type Ticket = u64;
type Answer = Result<Permit, Rejected>;

pub(super) struct Queue<T> {
    tickets: Ticket,
    waiting: BTreeMap<Ticket, (T, Waiter, Waker)>,
    answered: BTreeMap<Ticket, (T, Answer)>,
    board: Arc<Board>,
}

/// Where waiters say that they were woken.
#[derive(Default)]
struct Board {
    woken: Mutex<Vec<Ticket>>,
    task: AtomicWaker,
}

impl Board {
    fn woken(&self) -> MutexGuard<'_, Vec<Ticket>> {
        self.woken.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Bell(Ticket, Arc<Board>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.1.woken().push(self.0);
        self.1.task.wake();
    }
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self {
            tickets: 0,
            waiting: <_>::default(),
            answered: <_>::default(),
            board: <_>::default(),
        }
    }

    pub fn push(&mut self, call: T, turn: Result<Turn, Rejected>) -> Ticket {
        self.tickets += 1;
        let ticket = self.tickets;
        let answer = match turn {
            Ok(Turn::Now(permit)) => Ok(permit),
            Err(rejected) => Err(rejected),
            Ok(Turn::Later(waiter)) => {
                let waker = Waker::from(Arc::new(Bell(ticket, self.board.clone())));
                self.waiting.insert(ticket, (call, waiter, waker));
                self.look_at(ticket);
                return ticket;
            }
        };
        self.answered.insert(ticket, (call, answer));
        ticket
    }

    /// Gives up a call's place, or the permit that it had been granted.
    pub fn remove(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
        self.answered.remove(&ticket);
    }

    /// The oldest call that has its answer.
    pub fn pop(&mut self) -> Option<(T, Answer)> {
        loop {
            let Some(ticket) = self.board.woken().pop() else { break };
            self.look_at(ticket);
        }
        self.answered.pop_first().map(|(_, answered)| answered)
    }

    /// Ends when [`pop`](Self::pop) may have something. Cancel-safe.
    pub async fn changed(&self) {
        poll_fn(|cx| {
            self.board.task.register(cx.waker());
            let quiet = self.answered.is_empty() && self.board.woken().is_empty();
            if quiet { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    fn look_at(&mut self, ticket: Ticket) {
        if let Some((_, waiter, waker)) = self.waiting.get_mut(&ticket)
            && let Poll::Ready(answer) = waiter.poll_unpin(&mut Context::from_waker(waker))
            && let Some((call, ..)) = self.waiting.remove(&ticket)
        {
            self.answered.insert(ticket, (call, answer));
        }
    }
}

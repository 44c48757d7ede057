//! The ways to ask for a permit: trying, awaiting, blocking and joining the queue.

mod arrival;
mod blocking;

use std::{
    borrow::Borrow,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use tidegate_core::{NEVER, Rejected, Ticket};
use tokio::task::coop;

use self::arrival::{Caller, Entry, Grant, arrive, arrive_out_of_line, permit, take_fast};
use crate::{
    gate::Gate,
    job::{self, Job},
    options::CallOptions,
    permit::Permit,
    shared::GateRef,
};

impl Gate {
    /// Takes a permit if one can be had now without passing anyone who is waiting for it.
    ///
    /// # Errors
    ///
    /// Says what stood in the way. It never waits, whatever the policy.
    #[inline]
    pub fn try_acquire(&self) -> Result<Permit, Rejected> {
        try_acquire(self, &CallOptions::PLAIN)
    }

    /// Takes a permit, waiting for one as the policy allows.
    ///
    /// It works under any executor, and follows a paused tokio clock.
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place, and passes on a permit that it had been granted. A
    /// future that is kept but no longer polled keeps its place, and then its slot, until it is
    /// dropped. Others still end at their own deadlines.
    #[inline]
    pub fn acquire(&self) -> impl Future<Output = Result<Permit, Rejected>> + Unpin + '_ {
        Acquire::new(self, &CallOptions::PLAIN)
    }

    /// [`acquire`](Self::acquire) for a plain thread. It needs no runtime, and would stall one: do
    /// not call it from async code.
    ///
    /// # Errors
    ///
    /// As for `acquire`.
    #[inline]
    pub fn acquire_blocking(&self) -> Result<Permit, Rejected> {
        acquire_blocking(self, &CallOptions::PLAIN)
    }

    /// Takes a permit or a place in the queue before it returns, where [`acquire`](Self::acquire)
    /// does so when first polled. For code that must fix the order of calls and await them elsewhere.
    ///
    /// # Errors
    ///
    /// If the call is refused on arrival.
    #[inline]
    pub fn join(&self) -> Result<Turn, Rejected> {
        join(self, &CallOptions::PLAIN)
    }
}

/// What [`Gate::join`] gives a call that was not refused.
#[derive(Debug)]
#[must_use = "dropping it gives up the permit or the place in the queue"]
pub enum Turn {
    /// It may run.
    Now(Permit),
    /// It is in the queue.
    Later(Waiter),
}

impl Turn {
    /// Waits, if it must.
    ///
    /// # Errors
    ///
    /// As for [`Gate::acquire`].
    ///
    /// # Cancel safety
    ///
    /// As for `Gate::acquire`.
    pub async fn permit(self) -> Result<Permit, Rejected> {
        match self {
            Self::Now(permit) => Ok(permit),
            Self::Later(waiter) => waiter.await,
        }
    }
}

#[inline]
pub(crate) fn try_acquire(gate: &Gate, options: &CallOptions) -> Result<Permit, Rejected> {
    let admitted = match take_fast(gate.core(), options) {
        Some(admitted) => admitted,
        None => match arrive_out_of_line(
            gate.core(),
            options,
            Caller { max_wait: 0, waker: None, parent: || None },
        )? {
            Entry::Admitted(grant) => grant,
            Entry::Queued(_) => unreachable!("a call that may not wait is never left in the queue"),
        },
    };
    Ok(permit(admitted, options))
}

#[inline]
pub(crate) fn acquire_blocking(gate: &Gate, options: &CallOptions) -> Result<Permit, Rejected> {
    match join(gate, options)? {
        Turn::Now(permit) => Ok(permit),
        Turn::Later(waiter) => blocking::block_on(waiter),
    }
}

#[inline]
pub(crate) fn join(gate: &Gate, options: &CallOptions) -> Result<Turn, Rejected> {
    join_for(gate, options, job::current)
}

/// A permit from the fast path, if that has one.
#[inline(always)]
pub(crate) fn try_fast(gate: &Gate, options: &CallOptions) -> Option<Permit> {
    Some(permit(take_fast(gate.core(), options)?, options))
}

/// `join` on behalf of a task that need not be the current one.
#[inline]
pub(crate) fn join_for(
    gate: &Gate,
    options: &CallOptions,
    parent: impl FnOnce() -> Option<Arc<Job>>,
) -> Result<Turn, Rejected> {
    if let Some(admitted) = take_fast(gate.core(), options) {
        return Ok(Turn::Now(permit(admitted, options)));
    }
    Ok(
        match arrive_out_of_line(
            gate.core(),
            options,
            Caller { max_wait: NEVER, waker: None, parent },
        )? {
            Entry::Admitted(grant) => Turn::Now(permit(grant, options)),
            Entry::Queued(ticket) => {
                let (gate, options) = (gate.clone(), Box::new(options.clone()));
                Turn::Later(Waiter(Acquire { gate, options, ticket: Some(ticket) }))
            }
        },
    )
}

/// The future of `acquire`, which owns or borrows its gate and options. It is written by hand so
/// that its fast path is inlined into the caller.
pub(crate) struct Acquire<G: Borrow<Gate>, O> {
    gate: G,
    options: O,
    /// Set while it is in the queue.
    ticket: Option<Ticket>,
}

impl<G: Borrow<Gate>, O> Acquire<G, O> {
    #[inline]
    pub fn new(gate: G, options: O) -> Self {
        Self { gate, options, ticket: None }
    }
}

impl<G: Borrow<Gate> + Unpin, O: Borrow<CallOptions> + Unpin> Future for Acquire<G, O> {
    type Output = Result<Permit, Rejected>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { gate, options, ticket } = self.get_mut();
        let (gate, options) = (G::borrow(gate).core(), O::borrow(options));
        if ticket.is_none() {
            // Before the gate is touched, so that a yield holds nothing and is never taken for "full".
            ready!(coop::poll_proceed(cx)).made_progress();
            if let Some(grant) = take_fast(gate, options) {
                return Poll::Ready(Ok(permit(grant, options)));
            }
        }
        match poll_engine(gate, options, ticket, cx.waker()) {
            Answer::Granted(grant) => Poll::Ready(Ok(permit(grant, options))),
            Answer::Refused(rejected) => Poll::Ready(Err(*rejected)),
            Answer::NotYet => Poll::Pending,
        }
    }
}

/// The rejection is boxed so that a grant need not be copied through memory with it.
enum Answer {
    Granted(Grant),
    Refused(Box<Rejected>),
    NotYet,
}

/// Brings a call to the engine or, if it has a `ticket`, looks for its answer.
#[inline(never)]
fn poll_engine(
    gate: &GateRef,
    options: &CallOptions,
    ticket: &mut Option<Ticket>,
    waker: &Waker,
) -> Answer {
    let caller = Caller { max_wait: NEVER, waker: Some(waker), parent: job::current };
    let entry = match ticket.take() {
        None => arrive(gate, options, caller),
        Some(queued) => arrival::collect(gate, queued, waker),
    };
    match entry {
        Ok(Entry::Admitted(grant)) => return Answer::Granted(grant),
        Err(rejected) => return Answer::Refused(Box::new(rejected)),
        Ok(Entry::Queued(queued)) => *ticket = Some(queued),
    }
    Answer::NotYet
}

impl<G: Borrow<Gate>, O> Drop for Acquire<G, O> {
    #[inline]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            arrival::leave(self.gate.borrow().core(), ticket);
        }
    }
}

/// A call in a gate's queue: a future of its permit.
#[must_use = "dropping it gives up the place in the queue"]
pub struct Waiter(Acquire<Gate, Box<CallOptions>>);

impl Waiter {
    /// Gives up the place uncounted: the call has not left, but goes on by another way.
    pub(crate) fn withdraw(&mut self) {
        if let Some(ticket) = self.0.ticket.take() {
            let mut engine = self.0.gate.core().lock();
            engine.set_waker(ticket, None);
            engine.withdraw(ticket);
        }
    }
}

impl Future for Waiter {
    type Output = Result<Permit, Rejected>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(self.0.ticket.is_some(), "a waiter was polled after it had completed");
        Pin::new(&mut self.0).poll(cx)
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").field("gate", &self.0.gate.name()).finish_non_exhaustive()
    }
}

//! The faces of an admission: try, async and blocking. Each tries the fast path, then the engine.

mod blocking;
mod place;
mod watch;

use std::{
    borrow::Borrow,
    fmt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::task::coop;

use self::place::Place;
pub(crate) use self::{blocking::acquire_blocking, watch::Watch};
use crate::{
    Gate, Permit, Rejected,
    engine::{Arrival, Hold, NEVER, Nanos, Ticket},
    fast::Claim,
    request::{Label, Terms},
    shared::{Core, Locked, Now},
    task::{self, Job},
};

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
fn admit(gate: &Gate, hold: Hold, label: Option<&Label>) -> Permit {
    let permit = Permit(Claim::new(gate.core(), hold));
    match label {
        Some(label) => labelled(permit, label),
        None => permit,
    }
}

/// By value, so that an unlabelled permit never needs an address and can stay in registers.
#[inline(never)]
fn labelled(mut permit: Permit, (label, location): &Label) -> Permit {
    permit.list(label.clone(), location);
    permit
}

#[inline(always)]
fn take_fast(gate: &Gate, terms: &Terms) -> Option<Hold> {
    let taken = terms.may_skip_lock() && gate.core().word.take(terms.call.weight);
    taken.then(|| Hold::new(&terms.call, 0))
}

/// Brings a call to the engine. If it is queued, `queued` goes on under the lock, and the engine
/// learns of the task that `parent` says is waiting for it.
#[inline(always)]
fn arrive<'a, T>(
    core: &'a Core,
    terms: &Terms,
    max_wait: Nanos,
    parent: impl FnOnce() -> Option<Arc<Job>>,
    queued: impl FnOnce(Locked<'a>, Now, Ticket) -> T,
) -> Result<Result<Hold, Rejected>, T> {
    let locked = if terms.may_skip_lock() {
        core.lock_unless_taken(terms.call.weight)
    } else {
        Some(core.lock_untimed())
    };
    let Some(mut engine) = locked else { return Ok(Ok(Hold::new(&terms.call, 0))) };
    let now = engine.read_clock();
    let ticket = match engine.arrive(core.level, &terms.call, terms.time_left(now), max_wait) {
        Arrival::Admitted(hold) => return Ok(Ok(hold)),
        Arrival::Queued(ticket) => ticket,
        Arrival::Refused(rejected) => {
            drop(engine);
            return Ok(Err(traced(rejected)));
        }
    };
    let Some(parent) = parent() else { return Err(queued(engine, now, ticket)) };

    // A job's lock is never taken under the engine's.
    drop(engine);
    let (holdings, deadline) = (parent.holdings(core), parent.deadline_for_child());
    drop(parent);
    let mut engine = core.lock_untimed();
    let now = engine.read_clock();
    engine.nest(ticket, holdings, deadline.map_or(NEVER, |deadline| now.left_until(deadline)));
    let Some(answer) = engine.collect(ticket) else { return Err(queued(engine, now, ticket)) };
    drop(engine);
    Ok(answer.map_err(traced))
}

fn traced(rejected: Rejected) -> Rejected {
    let (gate, reason) = (rejected.gate(), rejected.reason().as_str());
    tracing::debug!(?gate, reason, retry_after = ?rejected.retry_after(), "call refused");
    rejected
}

#[inline]
pub(crate) fn try_acquire(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    #[inline(never)]
    fn under_lock(core: &Core, terms: &Terms) -> Result<Hold, Rejected> {
        arrive(core, terms, 0, || None, |_, _, _| ())
            .expect("a call that may not wait is never left in the queue")
    }
    let hold = match take_fast(gate, terms) {
        Some(hold) => hold,
        None => under_lock(gate.core(), terms)?,
    };
    Ok(admit(gate, hold, terms.label.as_ref()))
}

#[inline]
pub(crate) fn join(gate: &Gate, terms: &Terms) -> Result<Turn, Rejected> {
    join_for(gate, terms, task::parent)
}

/// `join` on behalf of a task that need not be the current one.
#[inline]
pub(crate) fn join_for(
    gate: &Gate,
    terms: &Terms,
    parent: impl FnOnce() -> Option<Arc<Job>>,
) -> Result<Turn, Rejected> {
    #[inline(never)]
    fn under_lock(
        gate: &Gate,
        terms: &Terms,
        parent: impl FnOnce() -> Option<Arc<Job>>,
    ) -> Result<Turn, Rejected> {
        Ok(match arrive(gate.core(), terms, terms.max_wait, parent, |_, _, ticket| ticket) {
            Ok(answer) => Turn::Now(admit(gate, answer?, terms.label.as_ref())),
            Err(ticket) => Turn::Later(Waiter {
                place: Place::new(Some(ticket)),
                gate: gate.clone(),
                label: terms.label.clone(),
            }),
        })
    }
    match take_fast(gate, terms) {
        Some(hold) => Ok(Turn::Now(admit(gate, hold, terms.label.as_ref()))),
        None => under_lock(gate, terms, parent),
    }
}

/// The future of `acquire`, which owns or borrows its gate and terms. It is written by hand so that
/// its fast path is inlined into the caller.
pub(crate) struct Acquire<G: Borrow<Gate>, T> {
    gate: G,
    terms: T,
    place: Place,
}

impl<G: Borrow<Gate>, T> Acquire<G, T> {
    #[inline]
    pub fn new(gate: G, terms: T) -> Self {
        Self { gate, terms, place: Place::new(None) }
    }
}

impl<G: Borrow<Gate> + Unpin, T: Borrow<Terms> + Unpin> Future for Acquire<G, T> {
    type Output = Result<Permit, Rejected>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { gate, terms, place } = self.get_mut();
        let (gate, terms) = (G::borrow(gate), T::borrow(terms));
        let unlocked = if place.ticket().is_some() {
            place.take_handed(gate.core())
        } else {
            // Before the gate is touched, so that a yield holds nothing and is never taken for "full".
            ready!(coop::poll_proceed(cx)).made_progress();
            take_fast(gate, terms)
        };
        let hold = match unlocked {
            Some(hold) => hold,
            None => ready!(place.poll_or_arrive(gate.core(), terms, cx))?,
        };
        Poll::Ready(Ok(admit(gate, hold, terms.label.as_ref())))
    }
}

impl<G: Borrow<Gate>, T> Drop for Acquire<G, T> {
    #[inline]
    fn drop(&mut self) {
        self.place.leave(self.gate.borrow().core());
    }
}

/// A call in a gate's queue: a future of its permit.
#[must_use = "dropping it gives up the place in the queue"]
pub struct Waiter {
    gate: Gate,
    label: Option<Label>,
    place: Place,
}

impl Waiter {
    pub(crate) fn ticket(&self) -> Option<Ticket> {
        self.place.ticket()
    }
    /// Gives up the place uncounted: the call has not left, but goes on by another way.
    pub(crate) fn withdraw(&mut self) {
        self.place.withdraw(self.gate.core());
    }
}

impl Future for Waiter {
    type Output = Result<Permit, Rejected>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { gate, label, place } = self.get_mut();
        place.poll(gate.core(), cx).map_ok(|hold| admit(gate, hold, label.as_ref()))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.place.leave(self.gate.core());
    }
}

impl fmt::Debug for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").field("gate", &self.gate.name()).finish_non_exhaustive()
    }
}

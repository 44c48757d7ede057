//! The faces of an admission: try, async and blocking. Each tries the fast path, then the engine.

use std::{
    borrow::Cow,
    fmt,
    future::Future,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Instant,
};

use pin_project_lite::pin_project;
use tokio::time::Sleep;

use crate::{
    Gate, Permit, Rejected,
    engine::{Arrival, Hold, NEVER, Nanos, Status, WaiterId},
    fast::Claim,
    request::{Label, Terms},
    shared::Now,
};

/// A timer is set at most a year ahead, and then again: no clock overflows on that.
const LONGEST_TIMER: Nanos = 365 * 24 * 3600 * 1_000_000_000;

/// What [`Gate::join`] gives a call that was not refused.
#[derive(Debug)]
#[must_use = "dropping it gives up the permit or the place in the queue"]
#[allow(clippy::large_enum_variant, reason = "it is matched at once, and boxing would allocate")]
pub enum Turn {
    /// It may run.
    Now(Permit),
    /// It is in the queue.
    Later(Waiter<'static>),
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
    let mut permit = Permit(Claim::new(gate.core(), hold));
    if let Some((label, location)) = label {
        permit.list(Some(label.clone()), location);
    }
    permit
}

#[inline]
fn take_fast(gate: &Gate, terms: &Terms) -> Option<Permit> {
    let taken = terms.may_skip_lock() && gate.core().word.take(terms.call.weight);
    taken.then(|| admit(gate, Hold::new(&terms.call, 0), terms.label.as_ref()))
}

#[inline(never)]
fn arrive(gate: &Gate, terms: &Terms, may_wait: bool) -> Arrival {
    let core = gate.core();
    let locked = if terms.may_skip_lock() {
        core.lock_unless_taken(terms.call.weight)
    } else {
        Some(core.lock_untimed())
    };
    let Some(mut engine) = locked else { return Arrival::Admitted(Hold::new(&terms.call, 0)) };
    let now = engine.read_clock();
    let arrival = engine.arrive(core.level, &terms.call, terms.time_left(now), may_wait);
    drop(engine);
    if let Arrival::Refused(rejected) = &arrival {
        trace_refusal(rejected);
    }
    arrival
}

fn trace_refusal(rejected: &Rejected) {
    let (gate, reason, retry_after) =
        (rejected.gate(), rejected.reason().as_str(), rejected.retry_after());
    tracing::debug!(?gate, reason, ?retry_after, "call refused");
}

#[inline]
pub(crate) fn try_acquire(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    if let Some(permit) = take_fast(gate, terms) {
        return Ok(permit);
    }
    match arrive(gate, terms, false) {
        Arrival::Admitted(hold) => Ok(admit(gate, hold, terms.label.as_ref())),
        Arrival::Refused(rejected) => Err(rejected),
        Arrival::Queued(_) => unreachable!("a call that may not wait is never left in the queue"),
    }
}

#[inline]
pub(crate) fn join(gate: Cow<'_, Gate>, terms: &Terms) -> Result<Turn, Rejected> {
    if let Some(permit) = take_fast(&gate, terms) {
        return Ok(Turn::Now(permit));
    }
    match arrive(&gate, terms, true) {
        Arrival::Admitted(hold) => Ok(Turn::Now(admit(&gate, hold, terms.label.as_ref()))),
        Arrival::Refused(rejected) => Err(rejected),
        Arrival::Queued(id) => {
            Ok(Turn::Later(Waiter::new(Place::new(Cow::Owned(gate.into_owned()), id, terms))))
        }
    }
}

#[inline]
pub(crate) async fn acquire(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    // Before the gate is touched, so that a yield holds nothing and is never taken for "full".
    tokio::task::coop::consume_budget().await;
    if let Some(permit) = take_fast(gate, terms) {
        return Ok(permit);
    }
    let id = match arrive(gate, terms, true) {
        Arrival::Admitted(hold) => return Ok(admit(gate, hold, terms.label.as_ref())),
        Arrival::Refused(rejected) => return Err(rejected),
        Arrival::Queued(id) => id,
    };
    Waiter::new(Place::new(Cow::Borrowed(gate), id, terms)).await
}

#[inline]
pub(crate) fn acquire_blocking(gate: &Gate, terms: &Terms) -> Result<Permit, Rejected> {
    match join(Cow::Borrowed(gate), terms)? {
        Turn::Now(permit) => Ok(permit),
        Turn::Later(waiter) => waiter.place.wait_blocking(),
    }
}

/// A place in the queue, given up on drop.
struct Place<'a> {
    gate: Cow<'a, Gate>,
    /// `None` once it has its answer.
    id: Option<WaiterId>,
    label: Option<Label>,
}

enum Look {
    Answer(Result<Permit, Rejected>),
    /// Look again when woken, and at this time in any case.
    Again(Option<(Nanos, Now)>),
}

impl<'a> Place<'a> {
    fn new(gate: Cow<'a, Gate>, id: WaiterId, terms: &Terms) -> Self {
        Self { gate, id: Some(id), label: terms.label.clone() }
    }

    /// `rang` is the time for which the caller's timer has fired, or 0. The engine takes its word
    /// for it, so that a wait ends even if another runtime's paused clock has run ahead of this one.
    fn look(&mut self, waker: &Waker, rang: Nanos) -> Look {
        let id = self.id.expect("a waiter was polled after it had completed");
        let mut engine = self.gate.core().lock_untimed();
        engine.advance(rang);
        let now = engine.needs_time(id).then(|| engine.read_clock());
        let status = engine.poll(id, waker);
        drop(engine);
        let answer = match status {
            Status::Waiting(at) => {
                let now = now.filter(|_| at != NEVER);
                return Look::Again(
                    now.map(|now| (at.min(now.engine.saturating_add(LONGEST_TIMER)), now)),
                );
            }
            Status::Admitted(hold) => Ok(admit(&self.gate, hold, self.label.as_ref())),
            Status::Refused(rejected) => Err(rejected),
        };
        self.id = None;
        Look::Answer(answer.inspect_err(trace_refusal))
    }

    fn wait_blocking(mut self) -> Result<Permit, Rejected> {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut rang = 0;
        loop {
            match self.look(&waker, rang) {
                Look::Answer(answer) => return answer,
                Look::Again(None) => thread::park(),
                Look::Again(Some((at, now))) => {
                    let (parked, wait) = (Instant::now(), now.wait_until(at));
                    thread::park_timeout(wait);
                    rang = if parked.elapsed() >= wait { at } else { 0 };
                }
            }
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            self.gate.core().lock().leave(id);
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pin_project! {
    /// A call in a gate's queue: a future of its permit. Dropping it gives up its place.
    #[must_use = "dropping it gives up the place in the queue"]
    pub struct Waiter<'a> {
        place: Place<'a>,
        #[pin]
        timer: Option<Sleep>,
        // The engine's time for which `timer` is set.
        set_for: Nanos,
    }
}

impl<'a> Waiter<'a> {
    fn new(place: Place<'a>) -> Self {
        Self { place, timer: None, set_for: NEVER }
    }
}

impl Future for Waiter<'_> {
    type Output = Result<Permit, Rejected>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut rang = 0;
        loop {
            let (at, now) = match this.place.look(cx.waker(), rang) {
                Look::Answer(answer) => return Poll::Ready(answer),
                Look::Again(Some(timer)) => timer,
                Look::Again(None) => {
                    this.timer.set(None);
                    *this.set_for = NEVER;
                    return Poll::Pending;
                }
            };
            if std::mem::replace(this.set_for, at) != at {
                this.timer.set(Some(tokio::time::sleep_until(now.instant + now.wait_until(at))));
            }
            match this.timer.as_mut().as_pin_mut().map(|timer| timer.poll(cx)) {
                Some(Poll::Ready(())) => rang = at,
                _ => return Poll::Pending,
            }
        }
    }
}

impl fmt::Debug for Waiter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Waiter").field("gate", &self.place.gate.name()).finish_non_exhaustive()
    }
}

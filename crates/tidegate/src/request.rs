//! Describing a call.

use std::{borrow::Cow, panic::Location, time::Duration};

use tokio::time::Instant;

use crate::{
    Gate, Key, Permit, Rejected, Turn,
    engine::{Call, NEVER, Nanos, nanos},
    settings::MAX_LIMIT,
    shared::Now,
    wait,
};

pub(crate) type Label = (Cow<'static, str>, &'static Location<'static>);

/// Everything about a call but its gate.
#[derive(Clone, Debug)]
pub(crate) struct Terms {
    pub call: Call,
    pub deadline: Option<Instant>,
    pub timeout: Nanos,
    pub max_wait: Nanos,
    pub label: Option<Label>,
}

impl Terms {
    pub const PLAIN: Self =
        Self { call: Call::PLAIN, deadline: None, timeout: NEVER, max_wait: NEVER, label: None };

    /// Whether a free slot is all that it needs. A timeout needs no clock until it has to wait.
    #[inline]
    pub fn may_skip_lock(&self) -> bool {
        self.call.is_plain()
            && self.timeout > 0
            && self.deadline.is_none_or(|deadline| deadline > Instant::now())
    }

    pub fn time_left(&self, now: Now) -> Nanos {
        self.deadline.map_or(NEVER, |deadline| now.left_until(deadline)).min(self.timeout)
    }
}

/// A call, described before it asks for a permit. Made by [`Gate::request`].
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tidegate::Rejected> {
/// use std::time::Duration;
///
/// let gate = tidegate::Gate::new(4);
/// let permit = gate.request().weight(2).key("tenant-a").timeout(Duration::from_secs(1)).acquire().await?;
/// assert_eq!(gate.stats().in_flight, 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "a request does nothing until it is acquired or spawned"]
pub struct Request {
    pub(crate) gate: Gate,
    pub(crate) terms: Terms,
}

impl Request {
    #[inline]
    pub(crate) fn new(gate: Gate) -> Self {
        Self { gate, terms: Terms::PLAIN }
    }

    /// This request as one call of a scope or fan-out.
    pub(crate) fn in_batch(mut self, batch: &Self) -> Self {
        self.terms.call.patient = true;
        self.terms.call.share_slot |= batch.terms.call.share_slot;
        batch.terms.deadline.into_iter().fold(self, Self::deadline)
    }

    /// The slots that it takes. Zero counts as one: nothing passes a gate for free.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.terms.call.weight = weight.clamp(1, MAX_LIMIT + 1);
        self
    }

    /// The memory that its input holds while it waits and runs, counted against `max_bytes`.
    #[inline]
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.terms.call.bytes = bytes;
        self
    }

    /// Its estimated cost against the `cost_rate`. [`Permit::settle`] corrects it afterwards.
    #[inline]
    pub fn cost(mut self, estimate: u64) -> Self {
        self.terms.call.cost = estimate;
        self
    }

    /// Whose call it is. Waiting keys take turns, and calls without a key share one turn.
    #[inline]
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.terms.call.key = Some(key.into());
        self
    }

    /// Higher goes first, and displaces the lowest waiter from a full queue. The default is 0.
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        self.terms.call.priority = priority;
        self
    }

    /// When the whole call, waiting included, stops being of use. The earliest one given holds.
    ///
    /// It never lengthens the policy's wait. Behind a queue, a call that clearly cannot finish by
    /// then is refused instead of started.
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        let deadline = deadline.into();
        self.terms.deadline =
            Some(self.terms.deadline.map_or(deadline, |known| known.min(deadline)));
        self
    }

    /// A [`deadline`](Self::deadline) this long after the call reaches the gate.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.terms.timeout = self.terms.timeout.min(nanos(timeout));
        self
    }

    /// Shortens the policy's wait for this call. Unlike a deadline, it says nothing of how long
    /// the call may then run.
    #[inline]
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.terms.max_wait = self.terms.max_wait.min(nanos(max_wait));
        self
    }

    /// Lists its permit in [`Gate::holders`] under this label.
    #[track_caller]
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.terms.label = Some((label.into(), Location::caller()));
        self
    }

    /// As [`Gate::try_acquire`].
    ///
    /// # Errors
    ///
    /// Says what stood in the way.
    #[inline]
    pub fn try_acquire(self) -> Result<Permit, Rejected> {
        wait::try_acquire(&self.gate, &self.terms)
    }

    /// As [`Gate::acquire`].
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    ///
    /// # Cancel safety
    ///
    /// As for `Gate::acquire`.
    #[inline]
    pub fn acquire(self) -> impl Future<Output = Result<Permit, Rejected>> + Unpin {
        wait::Acquire::new(self.gate, self.terms)
    }

    /// As [`Gate::acquire_blocking`].
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    #[inline]
    pub fn acquire_blocking(self) -> Result<Permit, Rejected> {
        wait::acquire_blocking(&self.gate, &self.terms)
    }

    /// As [`Gate::join`].
    ///
    /// # Errors
    ///
    /// If the call is refused on arrival.
    #[inline]
    pub fn join(self) -> Result<Turn, Rejected> {
        wait::join(&self.gate, &self.terms)
    }
}

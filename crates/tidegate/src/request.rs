//! Describing a call.

use std::{borrow::Cow, panic::Location, time::Duration};

use tidegate_core::{Key, MAX_LIMIT, Rejected, nanos};
use tokio::time::Instant;

use crate::{
    gate::Gate,
    options::CallOptions,
    permit::Permit,
    wait::{self, Turn},
};

impl Gate {
    /// Starts describing a call that has a weight, size, cost, key, priority or deadline.
    #[inline]
    pub fn request(&self) -> Request {
        Request::new(self.clone())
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
    pub(crate) options: CallOptions,
}

impl Request {
    #[inline]
    pub(crate) fn new(gate: Gate) -> Self {
        Self { gate, options: CallOptions::PLAIN }
    }

    /// The slots that it takes. Zero counts as one: nothing passes a gate for free.
    #[inline]
    pub fn weight(mut self, weight: usize) -> Self {
        self.options.call.weight = weight.clamp(1, MAX_LIMIT + 1);
        self
    }

    /// The memory that its input holds while it waits and runs, counted against `max_bytes`.
    #[inline]
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.options.call.bytes = bytes;
        self
    }

    /// Its estimated cost against the `cost_rate`. [`Permit::settle`] corrects it afterwards.
    #[inline]
    pub fn cost(mut self, estimate: u64) -> Self {
        self.options.call.cost = estimate;
        self
    }

    /// The part of its [`cost`](Self::cost) that is output, for a dependency that has one
    /// [quota](Gate::part) for input and another for output.
    #[inline]
    pub fn output(mut self, estimate: u64) -> Self {
        self.options.call.output = estimate.try_into().unwrap_or(u32::MAX);
        self
    }

    /// Whose call it is. Waiting keys get equal parts of whatever is scarce: the slots' time, the
    /// rate or the cost rate. Calls without a key count as one key.
    #[inline]
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.options.call.key = Some(key.into());
        self
    }

    /// The weight of its key among the keys that wait: one with a share of 2 gets twice as much as
    /// one with the default of 1. It is kept between a thousandth and a thousand.
    #[inline]
    pub fn share(mut self, share: f64) -> Self {
        self.options.call.share = if share.is_nan() { 1.0 } else { share.clamp(1e-3, 1e3) as f32 };
        self
    }

    /// Says that this is the call of `permit` again, which its member of a [`Pool`](crate::Pool) did
    /// not run. It goes before the others of its priority that wait, and to another member unless all
    /// of those are down. [`join`](Self::join) before the permit goes back, so that no call slips in.
    pub fn instead_of(mut self, permit: &Permit) -> Self {
        self.options.call.refused_by = permit.member_level();
        self
    }

    /// Higher goes first, and displaces the lowest waiter from a full queue. The default is 0.
    #[inline]
    pub fn priority(mut self, priority: i32) -> Self {
        (self.options.call.priority, self.options.has_priority) = (priority, true);
        self
    }

    /// When the whole call, waiting included, stops being of use. The earliest one given holds.
    ///
    /// It never lengthens the policy's wait. Behind a queue, a call that clearly cannot finish by
    /// then is refused instead of started.
    #[inline]
    pub fn deadline(mut self, deadline: impl Into<Instant>) -> Self {
        let deadline = deadline.into();
        self.options.deadline =
            Some(self.options.deadline.map_or(deadline, |known| known.min(deadline)));
        self
    }

    /// A [`deadline`](Self::deadline) this long after the call reaches the gate.
    #[inline]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        let within = &mut self.options.patience.finish_within;
        *within = nanos(timeout).min(*within);
        self
    }

    /// Shortens the policy's wait for this call. Unlike a deadline, it says nothing of how long
    /// the call may then run.
    #[inline]
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.options.patience.max_wait = self.options.patience.max_wait.min(nanos(max_wait));
        self
    }

    /// As [`max_wait`](Self::max_wait), for a bound that is the caller's own, such as a client's
    /// timeout for its answer to begin. Running out of it is [`Deadline`](crate::Reason::Deadline).
    #[inline]
    pub fn start_within(mut self, time: Duration) -> Self {
        let within = &mut self.options.patience.start_within;
        *within = nanos(time).min(*within);
        self
    }

    /// Has it wait as the items of a [fan-out](Gate::fan_out) do: the policy's `max_wait` and the
    /// queue's bound do not apply. It is for a batch that keeps one call at a time in the queue.
    #[inline]
    pub fn patient(mut self) -> Self {
        self.options.call.patient = true;
        self
    }

    /// What sort of call it is, such as a tool's name, where a gate's calls differ in length. If it
    /// is [lost from sight](Permit::hold_unseen), it is taken to last as long as others of its kind.
    #[inline]
    pub fn kind(mut self, kind: impl Into<Key>) -> Self {
        self.options.call.kind = Some(kind.into());
        self
    }

    /// Lists its permit in [`Gate::holders`] under this label.
    #[track_caller]
    pub fn label(mut self, label: impl Into<Cow<'static, str>>) -> Self {
        self.options.label = Some((label.into(), Location::caller()));
        self
    }

    /// As [`Gate::try_acquire`].
    ///
    /// # Errors
    ///
    /// Says what stood in the way.
    #[inline]
    pub fn try_acquire(self) -> Result<Permit, Rejected> {
        wait::try_acquire(&self.gate, &self.options)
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
        wait::Acquire::new(self.gate, self.options)
    }

    /// As [`Gate::acquire_blocking`].
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    #[inline]
    pub fn acquire_blocking(self) -> Result<Permit, Rejected> {
        wait::acquire_blocking(&self.gate, &self.options)
    }

    /// As [`Gate::join`].
    ///
    /// # Errors
    ///
    /// If the call is refused on arrival.
    #[inline]
    pub fn join(self) -> Result<Turn, Rejected> {
        wait::join(&self.gate, &self.options)
    }
}

//! Describing a fan-out.

use std::{convert::Infallible, fmt, marker::PhantomData, panic::Location, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::{
    input::{Input, Items},
    item_fn::NeverFails,
};
use crate::{Abandon, Gate, Key, Request, task::retry::RetryPolicy};

impl Gate {
    /// Calls `work` on each item, as many at once as the gate allows, each in a task that owns its
    /// permit. Await it for a [`Report`](crate::Report) in input order, or
    /// [`stream`](FanOut::stream) the outcomes. If the futures borrow, add
    /// [`in_place`](FanOut::in_place); if they return no `Result`, [`infallible`](FanOut::infallible).
    ///
    /// Every item that is read has exactly one [`Outcome`](crate::Outcome). Items wait for their
    /// turn, and through pauses, beyond `max_wait` and the queue's bound; a gate under
    /// [`Policy::Shed`](crate::Policy::Shed) still refuses them. `work` is called only for an item
    /// that has been admitted.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::time::Duration;
    ///
    /// let gate = tidegate::Gate::new(4);
    /// let numbers = gate
    ///     .fan_out(["1", "2", "3"], |text| async move { text.parse::<u32>() })
    ///     .timeout(Duration::from_secs(20))
    ///     .await
    ///     .all()?;
    /// assert_eq!(numbers, [1, 2, 3]);
    /// # Ok(()) }
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping it starts nothing more, and abandons the calls that are running.
    #[track_caller]
    pub fn fan_out<In, T, F, Fut, E>(&self, items: impl Items<In>, work: F) -> FanOut<In, T, F, E>
    where
        In: Input<Item = T>,
        F: Fn(T) -> Fut,
        Fut: Future,
    {
        self.request().fan_out(items, work)
    }
}

impl Request {
    /// As [`Gate::fan_out`], with this request for each item. Its timeout is one for the whole.
    #[track_caller]
    pub fn fan_out<In, T, F, Fut, E>(self, items: impl Items<In>, work: F) -> FanOut<In, T, F, E>
    where
        In: Input<Item = T>,
        F: Fn(T) -> Fut,
        Fut: Future,
    {
        let options = Options {
            whole: self,
            location: Location::caller(),
            until: None,
            fail_fast: false,
            in_order: false,
            on_abandon: None,
            read_ahead: None,
            retry: RetryPolicy::default(),
            copy_for_retry: None,
            copy_to_keep: None,
        };
        FanOut { input: items.into_input(), work, route: None, options, mode: PhantomData }
    }
}

/// The mode of a [`FanOut`] whose calls run in tasks.
#[derive(Debug)]
pub enum Spawned {}

/// The mode of a [`FanOut`] whose calls are polled by whoever polls it.
#[derive(Debug)]
pub enum InPlace {}

/// A fan-out that has not started. See [`Gate::fan_out`].
#[must_use = "a fan-out does nothing until it is awaited or streamed"]
pub struct FanOut<In, T, F, E, R = fn(&T) -> Request, Mode = Spawned> {
    pub(super) input: In,
    pub(super) work: F,
    pub(super) route: Option<R>,
    pub(super) options: Options<T, E>,
    mode: PhantomData<Mode>,
}

pub(super) struct Options<T, E> {
    /// The gate, and the options that hold for every item.
    pub whole: Request,
    pub location: &'static Location<'static>,
    pub until: Option<BoxFuture<'static, ()>>,
    pub fail_fast: bool,
    pub in_order: bool,
    pub on_abandon: Option<Abandon>,
    pub read_ahead: Option<usize>,
    pub retry: RetryPolicy<E>,
    pub copy_for_retry: Option<fn(&T) -> T>,
    pub copy_to_keep: Option<fn(&T) -> T>,
}

impl<In, T, F, E, R, Mode> FanOut<In, T, F, E, R, Mode> {
    fn whole(mut self, change: impl FnOnce(Request) -> Request) -> Self {
        self.options.whole = change(self.options.whole);
        self
    }

    fn set(mut self, change: impl FnOnce(&mut Options<T, E>)) -> Self {
        change(&mut self.options);
        self
    }

    /// Polls the calls in the caller's task, so that their futures may borrow and need not be `Send`.
    ///
    /// They make progress only while the fan-out is polled, and are dropped when it ends. The
    /// dependency may go on working, so their slots are
    /// [held as for unseen work](crate::Permit::hold_unseen).
    pub fn in_place(self) -> FanOut<In, T, F, E, R, InPlace> {
        let Self { input, work, route, options, .. } = self;
        FanOut { input, work, route, options, mode: PhantomData }
    }

    /// When the whole fan-out ends. Running calls are then abandoned, and the items that it has
    /// read are given back as [`NotStarted`](crate::Outcome::NotStarted). So is the rest of an input
    /// whose length is known, up to four million. Any other input is given back
    /// [unread](crate::Report::take_unread).
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        self.whole(|whole| whole.deadline(deadline))
    }

    /// A [`deadline`](Self::deadline) this long after the fan-out starts.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.whole(|whole| whole.timeout(timeout))
    }

    /// Ends the fan-out, as a deadline would, when `signal` completes: at Ctrl-C, say.
    pub fn until(self, signal: impl Future + Send + 'static) -> Self {
        self.set(|options| options.until = Some(signal.map(drop).boxed()))
    }

    /// Ends the fan-out, as a deadline would, at the first outcome that is not
    /// [`Done`](crate::Outcome::Done).
    pub fn fail_fast(self) -> Self {
        self.set(|options| options.fail_fast = true)
    }

    /// As [`Request::key`], for every item that has none of its own.
    pub fn key(self, key: impl Into<Key>) -> Self {
        self.whole(|whole| whole.key(key))
    }

    /// As [`Request::priority`], for every item that has none of its own.
    pub fn priority(self, priority: i32) -> Self {
        self.whole(|whole| whole.priority(priority))
    }

    /// As [`Request::share_slot`], for every item.
    pub fn share_slot(self) -> Self {
        self.whole(Request::share_slot)
    }

    /// Streams the outcomes in input order. Those that wait for an earlier one use up the
    /// [`read_ahead`](Self::read_ahead).
    pub fn in_order(self) -> Self {
        self.set(|options| options.in_order = true)
    }

    /// Keeps a clone of each item until it is done, so that [`Split::failed`](crate::Split::failed)
    /// has the items that failed or were abandoned.
    pub fn keep_items(self) -> Self
    where
        T: Clone,
    {
        self.set(|options| options.copy_to_keep = Some(T::clone))
    }

    /// What happens to calls that are running when the fan-out ends, in place of each gate's
    /// [`on_abandon`](crate::Builder::on_abandon).
    pub fn on_abandon(self, abandon: Abandon) -> Self {
        self.set(|options| options.on_abandon = Some(abandon))
    }

    /// The most items that are read but not running: waiting for a slot, or for the parent to take
    /// their outcome.
    ///
    /// By default it is twice the limit (from 32 to 1,024), or 1,024 with [`in_order`](Self::in_order)
    /// or [`request`](Self::request). With `request`, up to 65,536 items that later ones have
    /// overtaken are then set aside as well, so that a paused or slow key holds up no other.
    pub fn read_ahead(self, items: usize) -> Self {
        self.set(|options| options.read_ahead = Some(items.max(1)))
    }

    /// Gives each item a request of its own, on any gate. Items that wait for one gate or key do
    /// not hold up the others.
    ///
    /// The limit of the fan-out's own gate still holds: an item at an unrelated gate waits for a
    /// slot there, and then for one here. The exception is an item whose gate is not
    /// [`within`](crate::Builder::within) this one but shares an outer gate with it, where the item
    /// would count twice. It takes no slot here, and that is logged.
    pub fn request<Route>(self, route: Route) -> FanOut<In, T, F, E, Route, Mode>
    where
        Route: FnMut(&T) -> Request,
    {
        let Self { input, work, options, mode, .. } = self;
        FanOut { input, work, route: Some(route), options, mode }
    }

    /// Tries an item up to `times` more times while `is_transient` says so of its error.
    ///
    /// Each retry backs off (50 to 100 ms, doubling, at most 10 s), holds no slot meanwhile, and
    /// goes through the gate again. Retries that fail draw on one budget for the gate: ten to begin
    /// with, and one more for every five calls, saved up to a thousand. Without budget the error
    /// stands, and [`Report::retries_denied`](crate::Report::retries_denied) says so.
    pub fn retry<Fut, O>(
        self,
        times: u32,
        is_transient: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        T: Clone,
        F: Fn(T) -> Fut,
        Fut: Future<Output = Result<O, E>>,
    {
        self.set(|options| {
            options.retry.times = times;
            options.retry.is_transient = Some(Box::new(is_transient));
            options.copy_for_retry = Some(T::clone);
        })
    }

    /// Reads from an error how long the dependency asked to wait, as in a `Retry-After`. A
    /// [`retry`](Self::retry) waits for that long before its backoff. If that is past the deadline,
    /// or over ten minutes, the error stands.
    pub fn retry_after<Fut, O>(
        self,
        hint: impl Fn(&E) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self
    where
        F: Fn(T) -> Fut,
        Fut: Future<Output = Result<O, E>>,
    {
        self.set(|options| options.retry.hint = Some(Box::new(hint)))
    }
}

impl<In, T, F, R, Mode> FanOut<In, T, F, Infallible, R, Mode> {
    /// For calls that cannot fail: whatever one returns is [`Done`](crate::Outcome::Done).
    pub fn infallible(self) -> FanOut<In, T, NeverFails<F>, Infallible, R, Mode> {
        let Self { input, work, route, options, mode } = self;
        FanOut { input, work: NeverFails(work), route, options, mode }
    }
}

impl<In, T, F, E, R, Mode> fmt::Debug for FanOut<In, T, F, E, R, Mode> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut")
            .field("gate", &self.options.whole.gate.name())
            .finish_non_exhaustive()
    }
}

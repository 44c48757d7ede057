//! One call for each item of an input.
//!
//! The parent reads the input and collects outcomes (`outcomes`), so the input need not be `Send`
//! or `'static`. Everything between the two goes on in tasks (`lines`, `workers`), so a parent that
//! is slow to collect holds no slot and delays no running call. The two sides meet in `board`.

mod board;
mod collect;
mod driver;
mod lines;
mod outcome;
mod outcomes;
mod retry;
mod shared;
mod workers;

use std::{fmt, panic::Location, time::Duration};

use futures_util::{Stream, stream};
use tokio::time::Instant;

use self::retry::Retry;
pub use self::{
    outcome::{Deferred, Incomplete, Outcome, Report, Split},
    outcomes::Outcomes,
};
use crate::{Abandon, Gate, Request};

/// What [`Gate::fan_out`] reads: anything iterable, or any stream. `Kind` is always inferred.
pub trait Items<Kind> {
    /// The input as a stream.
    type Stream: Stream;

    /// Converts it.
    fn into_stream(self) -> Self::Stream;
}

#[doc(hidden)]
pub struct Iterated;
#[doc(hidden)]
pub struct Streamed;

impl<I: IntoIterator> Items<Iterated> for I {
    type Stream = stream::Iter<I::IntoIter>;

    fn into_stream(self) -> Self::Stream {
        stream::iter(self)
    }
}

impl<S: Stream> Items<Streamed> for S {
    type Stream = S;

    fn into_stream(self) -> S {
        self
    }
}

impl Gate {
    /// Calls `work` on each item, as many at once as the gate allows, each in a task that owns its
    /// permit. Await it for a [`Report`] in input order, or [`stream`](FanOut::stream) the outcomes.
    ///
    /// Every item has exactly one [`Outcome`]. Items wait for their turn, and through pauses,
    /// beyond `max_wait` and the queue's bound; a gate under [`Policy::Shed`](crate::Policy::Shed)
    /// still refuses them. `work` is called only for an item that has been admitted.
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
    pub fn fan_out<Kind, I, T, F, Fut, O, E>(&self, items: I, work: F) -> FanOut<I::Stream, F, E>
    where
        I: Items<Kind, Stream: Stream<Item = T>>,
        F: Fn(T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O, E>> + Send + 'static,
    {
        let options = Options {
            whole: self.request(),
            location: Location::caller(),
            fail_fast: false,
            on_abandon: None,
            read_ahead: None,
            retry: None,
        };
        FanOut { items: items.into_stream(), work, route: None, options }
    }
}

/// A fan-out that has not started. See [`Gate::fan_out`].
#[must_use = "a fan-out does nothing until it is awaited or streamed"]
pub struct FanOut<S: Stream, F, E, R = fn(&<S as Stream>::Item) -> Request> {
    items: S,
    work: F,
    route: Option<R>,
    options: Options<S::Item, E>,
}

struct Options<T, E> {
    /// The gate, and the options that hold for every item.
    whole: Request,
    location: &'static Location<'static>,
    fail_fast: bool,
    on_abandon: Option<Abandon>,
    read_ahead: Option<usize>,
    retry: Option<Retry<T, E>>,
}

impl<S: Stream, F, E, R> FanOut<S, F, E, R> {
    fn whole(mut self, change: impl FnOnce(Request) -> Request) -> Self {
        self.options.whole = change(self.options.whole);
        self
    }

    /// When the whole fan-out ends. Running calls are then abandoned, and the rest of the input is
    /// given back as [`Outcome::NotStarted`]: all of an iterator that does not call itself endless,
    /// and as much of a stream as is ready.
    pub fn deadline(self, deadline: impl Into<Instant>) -> Self {
        self.whole(|whole| whole.deadline(deadline))
    }

    /// A [`deadline`](Self::deadline) this long after the fan-out starts.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.whole(|whole| whole.timeout(timeout))
    }

    /// As [`Request::share_slot`], for every item.
    pub fn share_slot(self) -> Self {
        self.whole(Request::share_slot)
    }

    /// Ends the fan-out, as a deadline would, at the first outcome that is not [`Outcome::Done`].
    pub fn fail_fast(mut self) -> Self {
        self.options.fail_fast = true;
        self
    }

    /// What happens to calls that are running when the fan-out ends, in place of each gate's
    /// [`on_abandon`](crate::Builder::on_abandon).
    pub fn on_abandon(mut self, abandon: Abandon) -> Self {
        self.options.on_abandon = Some(abandon);
        self
    }

    /// The most items that are read but not running: waiting for a slot, or for the parent to take
    /// their outcome. By default twice the limit (from 32 to 1,024), or 1,024 with
    /// [`request`](Self::request).
    pub fn read_ahead(mut self, items: usize) -> Self {
        self.options.read_ahead = Some(items.max(1));
        self
    }

    /// Gives each item a request of its own, on any gate. Items that wait for one gate or key do
    /// not hold up the others, until they fill the [`read_ahead`](Self::read_ahead).
    pub fn request<Route: FnMut(&S::Item) -> Request>(
        self,
        route: Route,
    ) -> FanOut<S, F, E, Route> {
        FanOut { items: self.items, work: self.work, route: Some(route), options: self.options }
    }

    /// Tries an item up to `times` more times while `is_transient` says so of its error.
    ///
    /// Each retry backs off (50 to 100 ms, doubling, at most 10 s), holds no slot meanwhile, and
    /// goes through the gate again. Retries on one gate draw on one budget: ten to begin with, and
    /// one more for every five items, saved up to a thousand. Without budget the error stands.
    pub fn retry(
        mut self,
        times: u32,
        is_transient: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        S::Item: Clone,
    {
        self.options.retry =
            Some(Retry { times, is_transient: Box::new(is_transient), copy: Clone::clone });
        self
    }
}

impl<S: Stream, F, E, R> fmt::Debug for FanOut<S, F, E, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FanOut")
            .field("gate", &self.options.whole.gate.name())
            .finish_non_exhaustive()
    }
}

//! The parent's side of a fan-out: reading the input and collecting outcomes.

use std::{
    collections::VecDeque,
    fmt,
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};
use tokio::{
    task::{coop, yield_now},
    time::Sleep,
};
use tracing::Span;

use super::{
    FanOut, Outcome,
    board::{Board, Finished, Pending},
    shared::Shared,
};
use crate::{Request, sync::Mutex, task::admission::Applicant};

/// Enough for the other gates to go on past a long run of items for a full one.
const MOST_READ_AHEAD: usize = 1024;
const LEAST_READ_AHEAD: usize = 32;
/// Items that are backing off do not use up the read-ahead, or a few failures would stall a batch.
const MOST_BACKING_OFF: usize = 1024;

/// A fan-out's outcomes as they come, each with its item's place in the input. Made by
/// [`FanOut::stream`]. Its memory does not grow with the input.
#[must_use = "dropping it ends the fan-out"]
pub struct Outcomes<S: Stream, F, O, E, R> {
    /// `None` once nothing more will be read.
    input: Option<Pin<Box<S>>>,
    route: Option<R>,
    shared: Arc<Shared<S::Item, O, E, F>>,
    deadline: Option<Pin<Box<Sleep>>>,
    read_ahead: usize,
    read: usize,
    delivered: usize,
    pub(super) read_all: bool,
    /// Taken from the board all at once, so that most outcomes cost no lock.
    collected: Finished<S::Item, O, E>,
    /// Whether its last look at the board found outcomes.
    was_fed: bool,
    /// Empty between polls.
    batch: Vec<Pending<S::Item, E>>,
}

// Nothing in it is pinned in place.
impl<S: Stream, F, O, E, R> Unpin for Outcomes<S, F, O, E, R> {}

impl<S, F, Fut, O, E, R> FanOut<S, F, E, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&S::Item) -> Request,
{
    /// Gives `(index, outcome)` as items finish. The timeout starts now.
    ///
    /// Calls go on while the stream is not polled, as far as the read-ahead reaches.
    pub fn stream(self) -> Outcomes<S, F, O, E, R> {
        let Self { items, work, route, options } = self;
        let read_ahead = options.read_ahead.unwrap_or_else(|| match route {
            Some(_) => MOST_READ_AHEAD,
            None => (2 * options.whole.gate.core().rules(tidegate_core::Rules::limit))
                .clamp(LEAST_READ_AHEAD, MOST_READ_AHEAD),
        });
        let mut whole = Applicant::new(options.whole, options.location, crate::job::current());
        whole.request.options.call.patient = true;
        whole.start_clock();
        let shared = Shared {
            work,
            whole,
            fail_fast: options.fail_fast,
            on_abandon: options.on_abandon,
            retry: options.retry,
            span: Span::current(),
            board: Mutex::new(Board::new()),
            driver: OnceLock::new(),
        };
        Outcomes {
            input: Some(Box::pin(items)),
            route,
            deadline: shared.whole.origin.deadline.map(|at| Box::pin(tokio::time::sleep_until(at))),
            shared: Arc::new(shared),
            read_ahead,
            read: 0,
            delivered: 0,
            read_all: false,
            collected: VecDeque::new(),
            batch: Vec::new(),
            was_fed: false,
        }
    }
}

impl<S, F, Fut, O, E, R> Outcomes<S, F, O, E, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&S::Item) -> Request,
{
    fn next_item(&mut self, cx: &mut Context<'_>) -> Option<(usize, S::Item)> {
        match self.input.as_mut()?.poll_next_unpin(cx) {
            Poll::Ready(Some(item)) => {
                self.read += 1;
                return Some((self.read - 1, item));
            }
            Poll::Ready(None) => (self.input, self.read_all) = (None, true),
            Poll::Pending => {}
        }
        None
    }

    /// Offers up to `room` items. Returns whether it offered any.
    fn fill(&mut self, room: usize, cx: &mut Context<'_>) -> bool {
        let (before, mut lines_up) = (self.read, false);
        while self.read < before + room
            && let Some((index, item)) = self.next_item(cx)
        {
            let whole = &self.shared.whole;
            let own = self.route.as_mut().map(|route| {
                let request = route(&item).in_batch(&whole.request);
                Box::new(Applicant::new(
                    request,
                    whole.origin.location,
                    whole.origin.parent.clone(),
                ))
            });
            let pending = Pending { index, item, own, retries: 0, error: None };
            if lines_up && self.route.is_none() {
                self.batch.push(pending);
            } else {
                lines_up = self.shared.offer(pending);
            }
        }
        self.shared.line_up(&mut self.batch);
        self.read > before
    }

    /// After the end: an unread item, if the input has one ready and is not endless.
    fn leftover(&mut self, cx: &mut Context<'_>) -> Option<(usize, S::Item)> {
        let endless = self.input.as_ref()?.size_hint() == (usize::MAX, None);
        // Unconstrained, so that a channel is not taken for empty when it merely wants to yield.
        let ready = || {
            let mut read = pin!(coop::unconstrained(std::future::poll_fn(|cx| Poll::Ready(
                self.next_item(cx)
            ))));
            if let Poll::Ready(item) = read.as_mut().poll(cx) { item } else { None }
        };
        let item = (!endless).then(ready).flatten();
        if item.is_none() {
            self.input = None;
        }
        item
    }
}

impl<S, F, Fut, O, E, R> Stream for Outcomes<S, F, O, E, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&S::Item) -> Request,
{
    type Item = (usize, Outcome<S::Item, O, E>);

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let budget = ready!(coop::poll_proceed(cx));
        loop {
            if let Some(next) = this.collected.pop_front() {
                this.delivered += 1;
                budget.made_progress();
                return Poll::Ready(Some(next));
            }
            if this.deadline.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some() {
                this.shared.end();
            }

            let mut board = this.shared.board();
            std::mem::swap(&mut board.finished, &mut this.collected);
            // After an outcome it lets the other tasks run once before it asks to be woken. When
            // outcomes come fast it then takes them by the round, and not one by one.
            let yields = std::mem::replace(&mut this.was_fed, !this.collected.is_empty());
            if this.collected.is_empty() && !yields {
                board.parent = Some(cx.waker().clone());
            }
            let (ended, busy) =
                (board.ended, board.started + board.backing_off.len().min(MOST_BACKING_OFF));
            drop(board);

            let outstanding = this.read - this.delivered;
            let offered =
                !ended && this.fill(this.read_ahead.saturating_sub(outstanding - busy), cx);
            if !this.collected.is_empty() {
                continue;
            }
            if yields && this.read > this.delivered {
                let _ = pin!(yield_now()).poll(cx);
                return Poll::Pending;
            }
            if offered {
                continue;
            }
            if outstanding > 0 {
                return Poll::Pending;
            }
            if ended && let Some((index, item)) = this.leftover(cx) {
                this.collected.push_back((index, Outcome::NotStarted(item)));
            } else if this.input.is_none() {
                let gone = this.shared.driver.get().map(|driver| driver.poll_gone(cx));
                return gone.unwrap_or(Poll::Ready(())).map(|()| None);
            } else {
                return Poll::Pending;
            }
        }
    }
}

impl<S: Stream, F, O, E, R> Drop for Outcomes<S, F, O, E, R> {
    fn drop(&mut self) {
        self.shared.end();
    }
}

impl<S: Stream, F, O, E, R> fmt::Debug for Outcomes<S, F, O, E, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes")
            .field("read", &self.read)
            .field("delivered", &self.delivered)
            .finish_non_exhaustive()
    }
}

//! The parent's side of a fan-out: a stream of its outcomes.

use std::{
    collections::VecDeque,
    fmt,
    pin::{Pin, pin},
    sync::{Arc, Mutex},
    task::{Context, Poll, ready},
};

use futures_util::{FutureExt, Stream, future::BoxFuture};
use tokio::{
    task::{coop, yield_now},
    time::Sleep,
};
use tracing::Span;

use super::{
    builder::{FanOut, InPlace, Spawned},
    calls::Calls,
    input::Input,
    item_fn::ItemFn,
    lines::WokenLines,
    outcome::{Finished, Outcome},
    reader::Reader,
    state::{FanOutState, Shared},
};
use crate::{Request, task::admission::Applicant};

/// A fan-out's outcomes, each with a `Label` that says whose it is: the item's place in the input,
/// or the item. Made by [`FanOut::stream`]. Its memory does not grow with the input.
#[must_use = "dropping it ends the fan-out"]
pub struct Outcomes<In, T, F, Fut, O, E, R, Label = usize> {
    pub(super) reader: Reader<In, T, E, R>,
    shared: Arc<Shared<T, F, O, E>>,
    calls: Calls<T, F, Fut, O, E>,
    deadline: Option<Pin<Box<Sleep>>>,
    until: Option<BoxFuture<'static, ()>>,
    /// Taken from the state all at once, so that most outcomes cost no lock.
    collected: VecDeque<Finished<T, O, E>>,
    /// If outcomes are delivered in input order, a place for each from the next on.
    in_order: Option<InOrder<Finished<T, O, E>>>,
    delivered: usize,
    retries_denied: usize,
    /// Whether its last look at the state found outcomes.
    was_fed: bool,
    label: fn(usize, Option<T>) -> Label,
}

struct InOrder<T> {
    places: VecDeque<Option<T>>,
    filled: usize,
}

// Nothing in it is pinned in place.
impl<In, T, F, Fut, O, E, R, Label> Unpin for Outcomes<In, T, F, Fut, O, E, R, Label> {}

impl<In, T, F, Fut, O, E, R> FanOut<In, T, F, E, R, Spawned>
where
    In: Input<Item = T>,
    T: Send + 'static,
    F: ItemFn<T, Call = Fut> + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&T) -> Request,
{
    /// Gives `(index, outcome)` as items finish, or [`in_order`](Self::in_order). The timeout
    /// starts now.
    ///
    /// Calls go on while the stream is not polled, as far as the read-ahead reaches.
    pub fn stream(self) -> Outcomes<In, T, F, Fut, O, E, R> {
        Outcomes::new(self, Calls::spawned(), |index, _| index)
    }

    /// As `stream`, but gives `(item, outcome)`.
    pub fn stream_with_items(self) -> Outcomes<In, T, F, Fut, O, E, R, T>
    where
        T: Clone,
    {
        Outcomes::new(self.keep_items(), Calls::spawned(), kept_item)
    }
}

impl<In, T, F, Fut, O, E, R> FanOut<In, T, F, E, R, InPlace>
where
    In: Input<Item = T>,
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
    R: FnMut(&T) -> Request,
{
    /// Gives `(index, outcome)` as items finish, or [`in_order`](Self::in_order). The timeout
    /// starts now.
    ///
    /// While the stream is not polled its calls stand still, and keep their slots.
    pub fn stream(self) -> Outcomes<In, T, F, Fut, O, E, R> {
        Outcomes::new(self, Calls::in_place(), |index, _| index)
    }

    /// As `stream`, but gives `(item, outcome)`.
    pub fn stream_with_items(self) -> Outcomes<In, T, F, Fut, O, E, R, T>
    where
        T: Clone,
    {
        Outcomes::new(self.keep_items(), Calls::in_place(), kept_item)
    }
}

fn kept_item<T>(_: usize, kept: Option<T>) -> T {
    kept.expect("a copy of each item was kept")
}

impl<In, T, F, Fut, O, E, R, Label> Outcomes<In, T, F, Fut, O, E, R, Label>
where
    In: Input<Item = T>,
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
    R: FnMut(&T) -> Request,
{
    fn new<Mode>(
        fan_out: FanOut<In, T, F, E, R, Mode>,
        calls: Calls<T, F, Fut, O, E>,
        label: fn(usize, Option<T>) -> Label,
    ) -> Self {
        let FanOut { input, work, route, options, .. } = fan_out;
        let reader = Reader::new(input, route, &options);
        let mut whole = Applicant::new(options.whole, options.location, crate::job::current());
        whole.request.options.call.patient = true;
        whole.start_clock();
        let woken = Arc::<WokenLines>::default();
        Self {
            reader,
            deadline: whole.origin.deadline.map(|at| Box::pin(tokio::time::sleep_until(at))),
            shared: Arc::new(Shared {
                work,
                whole,
                on_abandon: options.on_abandon,
                retry: options.retry,
                copy_for_retry: options.copy_for_retry,
                is_in_place: matches!(calls, Calls::InPlace { .. }),
                round_began: 0.into(),
                span: Span::current(),
                state: Mutex::new(FanOutState::new(woken.clone(), options.fail_fast)),
                woken,
            }),
            calls,
            until: options.until,
            collected: VecDeque::new(),
            in_order: options.in_order.then(|| InOrder { places: VecDeque::new(), filled: 0 }),
            delivered: 0,
            retries_denied: 0,
            was_fed: false,
            label,
        }
    }

    /// Adds an item, as a crawler does with the links of a page. Its index is given when it is
    /// read, which is after those of the input that are ready.
    ///
    /// The stream ends when every item has its outcome, so add items as you take outcomes. One that
    /// is added after the fan-out has ended comes back as [`Outcome::NotStarted`].
    pub fn push(&mut self, item: T) {
        self.reader.added.push_back(item);
    }

    /// How many of the [`Failed`](Outcome::Failed) outcomes so far would have been retried, had the
    /// gate's budget for retries not run out.
    pub fn retries_denied(&self) -> usize {
        self.retries_denied
    }

    /// Ends the fan-out, and gives the part of its input that was not read, if there may be any.
    pub fn into_unread(mut self) -> Option<In::Unread> {
        self.reader.take_unread()
    }

    #[inline]
    fn next_collected(&mut self) -> Option<Finished<T, O, E>> {
        let Some(InOrder { places, filled }) = &mut self.in_order else {
            return self.collected.pop_front();
        };
        for finished in self.collected.drain(..) {
            let place = finished.index - self.delivered;
            places.resize_with(places.len().max(place + 1), || None);
            (places[place], *filled) = (Some(finished), *filled + 1);
        }
        let next = places.front_mut()?.take()?;
        places.pop_front();
        *filled -= 1;
        Some(next)
    }

    #[inline]
    pub(super) fn poll_finished(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Finished<T, O, E>>> {
        let budget = ready!(coop::poll_proceed(cx));
        loop {
            if let Some(next) = self.next_collected() {
                self.delivered += 1;
                self.retries_denied += usize::from(next.was_denied_retry);
                budget.made_progress();
                return Poll::Ready(Some(next));
            }
            if !ready!(self.advance(cx)) {
                return Poll::Ready(None);
            }
        }
    }

    /// Collects outcomes and reads more items. Gives false when there will be no more of either.
    fn advance(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let Self { reader, shared, calls, collected, .. } = self;
        if self.deadline.take_if(|timer| timer.poll_unpin(cx).is_ready()).is_some()
            || self.until.take_if(|signal| signal.poll_unpin(cx).is_ready()).is_some()
        {
            shared.end();
        }
        calls.poll(shared, cx);

        let waker = (!shared.is_in_place).then(|| cx.waker().clone());
        let mut state = shared.lock();
        std::mem::swap(&mut state.finished, collected);
        // After an outcome it lets the other tasks run once before it asks to be woken. When
        // outcomes come fast it then takes them by the round, and not one by one.
        let yields = std::mem::replace(&mut self.was_fed, !collected.is_empty()) && waker.is_some();
        let _unused = match collected.is_empty() && !yields {
            true => std::mem::replace(&mut state.parent, waker),
            false => waker,
        };
        let undelivered = collected.len() + self.in_order.as_ref().map_or(0, |it| it.filled);
        let room = state.is_running().then(|| reader.room(&state, self.delivered, undelivered));
        let is_futile = state.is_futile;
        drop(state);

        // An input that may be endless is not read on only to be refused.
        let stops_reading = is_futile && !reader.is_length_known();
        let read_before = reader.read;
        if let Some(room) = room {
            if stops_reading && reader.read == self.delivered {
                shared.end();
                return Poll::Ready(true);
            }
            let new_lines = reader.fill(shared, if stops_reading { 0 } else { room }, cx);
            calls.serve(shared, new_lines);
        } else if calls.drop_all() {
            return Poll::Ready(true);
        }
        if !collected.is_empty() {
            return Poll::Ready(true);
        }
        if reader.read > self.delivered {
            if yields {
                let _ = pin!(yield_now()).poll(cx);
            }
            return if reader.read > read_before && !yields {
                Poll::Ready(true)
            } else {
                Poll::Pending
            };
        }
        if room.is_some() {
            return if reader.has_read_all() { Poll::Ready(false) } else { Poll::Pending };
        }
        let leftover = reader.leftover(cx);
        collected
            .extend(leftover.map(|(index, item)| Finished::new(index, Outcome::NotStarted(item))));
        Poll::Ready(!collected.is_empty())
    }
}

impl<In, T, F, Fut, O, E, R, Label> Stream for Outcomes<In, T, F, Fut, O, E, R, Label>
where
    In: Input<Item = T>,
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
    R: FnMut(&T) -> Request,
{
    type Item = (Label, Outcome<T, O, E>);

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        Poll::Ready(ready!(this.poll_finished(cx)).map(|Finished { index, outcome, .. }| {
            ((this.label)(index, this.reader.take_kept(index)), outcome)
        }))
    }
}

impl<In, T, F, Fut, O, E, R, Label> Extend<T> for Outcomes<In, T, F, Fut, O, E, R, Label> {
    /// [`push`](Self::push)es each item.
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.reader.added.extend(items);
    }
}

impl<In, T, F, Fut, O, E, R, Label> Drop for Outcomes<In, T, F, Fut, O, E, R, Label> {
    fn drop(&mut self) {
        self.shared.end();
    }
}

impl<In, T, F, Fut, O, E, R, Label> fmt::Debug for Outcomes<In, T, F, Fut, O, E, R, Label> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outcomes")
            .field("read", &self.reader.read)
            .field("delivered", &self.delivered)
            .finish_non_exhaustive()
    }
}

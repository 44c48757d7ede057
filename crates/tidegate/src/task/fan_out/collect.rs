//! Awaiting a fan-out: its outcomes, put in input order.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use super::{
    builder::{FanOut, InPlace, Spawned},
    input::Input,
    item_fn::ItemFn,
    outcome::{Finished, Outcome},
    outcomes::Outcomes,
    report::Report,
};
use crate::Request;

/// The future of a fan-out's [`Report`].
#[must_use = "dropping it ends the fan-out"]
pub struct Collect<In, T, F, Fut, O, E, R> {
    stream: Outcomes<In, T, F, Fut, O, E, R>,
    /// An item that has no outcome yet stands as abandoned.
    report: Report<T, O, E>,
}

impl<In, T, F, Fut, O, E, R> Unpin for Collect<In, T, F, Fut, O, E, R> {}

impl<In, T, F, Fut, O, E, R> Future for Collect<In, T, F, Fut, O, E, R>
where
    In: Input<Item = T>,
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
    R: FnMut(&T) -> Request,
{
    type Output = Report<T, O, E, In::Unread>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { stream, report } = self.get_mut();
        while let Some(finished) = ready!(stream.poll_finished(cx)) {
            let Finished { index, outcome, was_denied_retry } = finished;
            if let Some(item) = stream.reader.take_kept(index).filter(|_| !outcome.is_done()) {
                report.kept.insert(index, item);
            }
            if was_denied_retry {
                report.denied_retry.insert(index);
            }
            if index < report.outcomes.len() {
                report.outcomes[index] = outcome;
            } else {
                report.outcomes.resize_with(index, || Outcome::Abandoned);
                report.outcomes.push(outcome);
            }
        }
        let report = std::mem::replace(report, Report::empty());
        Poll::Ready(report.with_unread(stream.reader.take_unread()))
    }
}

impl<In, T, F, Fut, O, E, R> IntoFuture for FanOut<In, T, F, E, R, Spawned>
where
    In: Input<Item = T>,
    T: Send + 'static,
    F: ItemFn<T, Call = Fut> + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&T) -> Request,
{
    type Output = Report<T, O, E, In::Unread>;
    type IntoFuture = Collect<In, T, F, Fut, O, E, R>;

    fn into_future(self) -> Self::IntoFuture {
        Collect { stream: self.stream(), report: Report::empty() }
    }
}

impl<In, T, F, Fut, O, E, R> IntoFuture for FanOut<In, T, F, E, R, InPlace>
where
    In: Input<Item = T>,
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
    R: FnMut(&T) -> Request,
{
    type Output = Report<T, O, E, In::Unread>;
    type IntoFuture = Collect<In, T, F, Fut, O, E, R>;

    fn into_future(self) -> Self::IntoFuture {
        Collect { stream: self.stream(), report: Report::empty() }
    }
}

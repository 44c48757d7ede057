//! Awaiting a fan-out: its outcomes, put in input order.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use futures_util::{Stream, StreamExt};

use super::{FanOut, Outcome, Outcomes, Report};
use crate::Request;

/// The future of a fan-out's [`Report`].
#[doc(hidden)]
pub struct Collect<S: Stream, F, O, E, R> {
    stream: Outcomes<S, F, O, E, R>,
    /// An item that has no outcome yet stands as abandoned.
    outcomes: Vec<Outcome<S::Item, O, E>>,
}

impl<S: Stream, F, O, E, R> Unpin for Collect<S, F, O, E, R> {}

impl<S, F, Fut, O, E, R> Future for Collect<S, F, O, E, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&S::Item) -> Request,
{
    type Output = Report<S::Item, O, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some((index, outcome)) = ready!(self.stream.poll_next_unpin(cx)) {
            if self.outcomes.len() <= index {
                self.outcomes.resize_with(index + 1, || Outcome::Abandoned);
            }
            self.outcomes[index] = outcome;
        }
        Poll::Ready(Report {
            outcomes: std::mem::take(&mut self.outcomes),
            read_all: self.stream.read_all,
        })
    }
}

impl<S, F, Fut, O, E, R> IntoFuture for FanOut<S, F, E, R>
where
    S: Stream<Item: Send + 'static>,
    F: Fn(S::Item) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    R: FnMut(&S::Item) -> Request,
{
    type Output = Report<S::Item, O, E>;
    type IntoFuture = Collect<S, F, O, E, R>;

    fn into_future(self) -> Self::IntoFuture {
        Collect { stream: self.stream(), outcomes: Vec::new() }
    }
}

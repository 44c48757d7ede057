//! What a fan-out reads its items from.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::Stream;

/// What [`Gate::fan_out`](crate::Gate::fan_out) takes: anything iterable, or any stream. `In` is
/// always inferred.
pub trait Items<In> {
    /// Converts it.
    fn into_input(self) -> In;
}

/// A fan-out's input: [`Iterated`] or [`Streamed`].
pub trait Input {
    /// One item.
    type Item;
    /// What is given back if the fan-out ends before its input does.
    type Unread;

    /// As [`Stream::poll_next`].
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Self::Item>>;

    /// As [`Iterator::size_hint`].
    fn size_hint(&self) -> (usize, Option<usize>);

    /// The items that have not been read.
    fn into_unread(self) -> Self::Unread;
}

/// An iterator as an [`Input`]. What is unread comes back as that iterator.
#[derive(Debug)]
pub struct Iterated<I>(I);

/// A stream as an [`Input`]. What is unread comes back as that stream, pinned in a box.
#[derive(Debug)]
pub struct Streamed<S>(Pin<Box<S>>);

impl<I: IntoIterator> Items<Iterated<I::IntoIter>> for I {
    fn into_input(self) -> Iterated<I::IntoIter> {
        Iterated(self.into_iter())
    }
}

impl<S: Stream> Items<Streamed<S>> for S {
    fn into_input(self) -> Streamed<S> {
        Streamed(Box::pin(self))
    }
}

impl<I: Iterator> Input for Iterated<I> {
    type Item = I::Item;
    type Unread = I;

    #[inline]
    fn poll_item(&mut self, _: &mut Context<'_>) -> Poll<Option<I::Item>> {
        Poll::Ready(self.0.next())
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }

    fn into_unread(self) -> I {
        self.0
    }
}

impl<S: Stream> Input for Streamed<S> {
    type Item = S::Item;
    type Unread = Pin<Box<S>>;

    #[inline]
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.0.as_mut().poll_next(cx)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }

    fn into_unread(self) -> Self::Unread {
        self.0
    }
}

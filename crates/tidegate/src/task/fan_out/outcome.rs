//! What became of each item, and the parent's three ways to take it.

use std::{fmt, ops::Deref, time::Duration};

use crate::{Panic, Rejected};

/// What became of one item of type `T`, whose call returns a `Result<O, E>`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome<T, O, E> {
    /// Its call returned this value.
    Done(O),
    /// Its call returned this error, and was not retried or not to the end.
    Failed(E),
    /// Its call panicked.
    Panicked(Panic),
    /// The gate refused it. It never ran, and here it is.
    Rejected(T, Rejected),
    /// The fan-out ended before its turn. It never ran, and here it is.
    NotStarted(T),
    /// The fan-out ended, or its own deadline passed, while it ran. It runs on with its permit.
    Abandoned,
    /// It was aborted while it ran, by `on_abandon` or by a shutdown.
    Cancelled,
}

impl<T, O, E> Outcome<T, O, E> {
    /// Whether it is [`Done`](Self::Done).
    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// Takes out the value or the item, and leaves what happened.
    fn strip(self) -> (Option<O>, Option<T>, Outcome<(), (), E>) {
        match self {
            Self::Done(value) => (Some(value), None, Outcome::Done(())),
            Self::Failed(error) => (None, None, Outcome::Failed(error)),
            Self::Panicked(panic) => (None, None, Outcome::Panicked(panic)),
            Self::Rejected(item, rejected) => (None, Some(item), Outcome::Rejected((), rejected)),
            Self::NotStarted(item) => (None, Some(item), Outcome::NotStarted(())),
            Self::Abandoned => (None, None, Outcome::Abandoned),
            Self::Cancelled => (None, None, Outcome::Cancelled),
        }
    }
}

/// The outcomes of a fan-out, in input order. It derefs to a slice of them.
#[derive(Clone, Debug)]
#[must_use = "a report may hold failures, and items that never ran"]
pub struct Report<T, O, E> {
    pub(super) outcomes: Vec<Outcome<T, O, E>>,
    pub(super) read_all: bool,
}

impl<T, O, E> Report<T, O, E> {
    /// Partial results: the values of the items that are done, in input order.
    pub fn partial(self) -> Vec<O> {
        self.into_iter().filter_map(|outcome| outcome.strip().0).collect()
    }

    /// The results, the items that never ran and can be sent again, and the failures.
    pub fn split(self) -> Split<T, O, E> {
        let mut split = Split { done: Vec::new(), deferred: Vec::new(), failed: Vec::new() };
        for (index, outcome) in self.into_iter().enumerate() {
            match outcome.strip() {
                (Some(value), ..) => split.done.push(value),
                (_, Some(item), Outcome::Rejected((), rejected)) => {
                    split.deferred.push(Deferred { index, item, rejected: Some(rejected) });
                }
                (_, Some(item), _) => split.deferred.push(Deferred { index, item, rejected: None }),
                (_, _, outcome) => split.failed.push(Incomplete { index, outcome }),
            }
        }
        split
    }

    /// Every value, in input order.
    ///
    /// # Errors
    ///
    /// If any item is not done, or part of the input was never read. The error is the first item
    /// that failed, panicked or was refused, if there is one: the others are only its consequences.
    pub fn all(self) -> Result<Vec<O>, Incomplete<E>> {
        let unread = (!self.read_all)
            .then_some(Incomplete { index: self.len(), outcome: Outcome::NotStarted(()) });
        let (mut values, mut consequence) = (Vec::with_capacity(self.len()), None);
        for (index, outcome) in self.into_iter().enumerate() {
            match outcome.strip() {
                (Some(value), ..) => values.push(value),
                (
                    _,
                    _,
                    outcome @ (Outcome::Failed(_) | Outcome::Panicked(_) | Outcome::Rejected(..)),
                ) => {
                    return Err(Incomplete { index, outcome });
                }
                (_, _, outcome) => {
                    consequence = consequence.or(Some(Incomplete { index, outcome }))
                }
            }
        }
        consequence.or(unread).map_or(Ok(values), Err)
    }

    /// False if the fan-out ended with more input to come: an endless iterator, or a stream that
    /// had no item ready. To keep the rest of such an input, pass it as `&mut input`.
    pub fn read_all(&self) -> bool {
        self.read_all
    }
}

impl<T, O, E> Deref for Report<T, O, E> {
    type Target = [Outcome<T, O, E>];

    fn deref(&self) -> &Self::Target {
        &self.outcomes
    }
}

impl<T, O, E> IntoIterator for Report<T, O, E> {
    type Item = Outcome<T, O, E>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.outcomes.into_iter()
    }
}

/// A [`Report`] sorted by what the parent can do next. Each list is in input order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Split<T, O, E> {
    /// The values of the items that are done.
    pub done: Vec<O>,
    /// The items that never ran.
    pub deferred: Vec<Deferred<T>>,
    /// The items that ran, and gave no value.
    pub failed: Vec<Incomplete<E>>,
}

/// An item that never ran, and is safe to send again.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Deferred<T> {
    /// Its place in the input.
    pub index: usize,
    /// The item.
    pub item: T,
    /// The gate's refusal, or `None` if the fan-out ended before its turn.
    pub rejected: Option<Rejected>,
}

impl<T> Deferred<T> {
    /// When the gate said to come back, if it did.
    pub fn retry_after(&self) -> Option<Duration> {
        self.rejected.as_ref()?.retry_after()
    }
}

/// An item that gave no value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Incomplete<E> {
    /// Its place in the input.
    pub index: usize,
    /// What became of it.
    pub outcome: Outcome<(), (), E>,
}

impl<E: fmt::Display> fmt::Display for Incomplete<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "item {}: ", self.index)?;
        match &self.outcome {
            Outcome::Done(()) => f.write_str("done"),
            Outcome::Failed(error) => error.fmt(f),
            Outcome::Panicked(panic) => fmt::Display::fmt(panic, f),
            Outcome::Rejected((), rejected) => fmt::Display::fmt(rejected, f),
            Outcome::NotStarted(()) => f.write_str("the fan-out ended before it started"),
            Outcome::Abandoned => f.write_str("it was still running when its time ran out"),
            Outcome::Cancelled => f.write_str("it was cancelled while it ran"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display> std::error::Error for Incomplete<E> {}

//! What became of an item.

use std::{error::Error, fmt};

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
    /// The fan-out ended, or its own deadline passed, while it ran. It runs on with its permit; or,
    /// in place, it was dropped and its slot is held as for unseen work.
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
    pub(super) fn strip(self) -> (Option<O>, Option<T>, Outcome<(), (), E>) {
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

/// An outcome on its way to the parent.
pub(super) struct Finished<T, O, E> {
    pub index: usize,
    pub outcome: Outcome<T, O, E>,
    pub was_denied_retry: bool,
}

impl<T, O, E> Finished<T, O, E> {
    #[inline]
    pub fn new(index: usize, outcome: Outcome<T, O, E>) -> Self {
        Self { index, outcome, was_denied_retry: false }
    }
}

type AsError<E> = fn(&E) -> &(dyn Error + 'static);

/// An item that gave no value.
#[derive(Clone)]
#[non_exhaustive]
pub struct Incomplete<E, T = ()> {
    /// Its place in the input.
    pub index: usize,
    /// The item, in the [`Split`](crate::Split) of a fan-out that was told to
    /// [`keep_items`](crate::FanOut::keep_items).
    pub item: Option<T>,
    /// What became of it.
    pub outcome: Outcome<(), (), E>,
    /// Whether it would have been retried, had the gate's budget for retries not run out.
    pub was_denied_retry: bool,
    as_error: Option<AsError<E>>,
}

impl<E, T> Incomplete<E, T> {
    pub(super) fn new(index: usize, outcome: Outcome<(), (), E>, was_denied_retry: bool) -> Self {
        Self { index, item: None, outcome, was_denied_retry, as_error: None }
    }

    /// Makes the call's own error its [`source`](Error::source), as a refusal or a panic always is.
    /// It takes this step because `E` need not be an `Error`: a `String` or an `anyhow::Error` is not.
    pub fn with_source(self) -> Self
    where
        E: Error + 'static,
    {
        Self { as_error: Some(|error| error), ..self }
    }
}

impl<E: fmt::Debug, T: fmt::Debug> fmt::Debug for Incomplete<E, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Incomplete").field("index", &self.index).field("item", &self.item))
            .field("outcome", &self.outcome)
            .field("was_denied_retry", &self.was_denied_retry)
            .finish()
    }
}

impl<E: fmt::Display, T> fmt::Display for Incomplete<E, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "item {}: ", self.index)?;
        match &self.outcome {
            Outcome::Done(()) => f.write_str("done"),
            Outcome::Failed(error) if self.was_denied_retry => {
                write!(f, "{error} (not retried: the gate's retry budget ran out)")
            }
            Outcome::Failed(error) => error.fmt(f),
            Outcome::Panicked(panic) => fmt::Display::fmt(panic, f),
            Outcome::Rejected((), rejected) => fmt::Display::fmt(rejected, f),
            Outcome::NotStarted(()) => f.write_str("the fan-out ended before it started"),
            Outcome::Abandoned => f.write_str("it was still running when its time ran out"),
            Outcome::Cancelled => f.write_str("it was cancelled while it ran"),
        }
    }
}

impl<E: fmt::Debug + fmt::Display, T: fmt::Debug> Error for Incomplete<E, T> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match &self.outcome {
            Outcome::Failed(error) => self.as_error.map(|as_error| as_error(error)),
            Outcome::Panicked(panic) => Some(panic),
            Outcome::Rejected((), rejected) => Some(rejected),
            _ => None,
        }
    }
}

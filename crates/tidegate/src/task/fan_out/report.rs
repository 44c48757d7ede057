//! All of a fan-out's outcomes, and the parent's three ways to take them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    ops::Deref,
    time::Duration,
};

use super::outcome::{Incomplete, Outcome};
use crate::Rejected;

/// The outcomes of a fan-out, in input order. It derefs to a slice of them.
///
/// `Unread` is the type of the input, whose rest it holds if the fan-out ended early.
#[derive(Clone)]
#[must_use = "a report may hold failures, and items that never ran"]
pub struct Report<T, O, E, Unread = ()> {
    pub(super) outcomes: Vec<Outcome<T, O, E>>,
    /// The copies of the items that are not done, by index.
    pub(super) kept: BTreeMap<usize, T>,
    pub(super) denied_retry: BTreeSet<usize>,
    unread: Option<Unread>,
}

impl<T, O, E> Report<T, O, E> {
    pub(super) fn empty() -> Self {
        let (kept, denied_retry) = Default::default();
        Self { outcomes: Vec::new(), kept, denied_retry, unread: None }
    }
}

impl<T, O, E, Unread> Report<T, O, E, Unread> {
    pub(super) fn with_unread<New>(self, unread: Option<New>) -> Report<T, O, E, New> {
        let Self { outcomes, kept, denied_retry, .. } = self;
        Report { outcomes, kept, denied_retry, unread }
    }

    /// Partial results: the values of the items that are done, in input order.
    pub fn partial(self) -> Vec<O> {
        self.into_iter().filter_map(|outcome| outcome.strip().0).collect()
    }

    /// The results, the items that never ran and can be sent again, and the failures.
    pub fn split(self) -> Split<T, O, E, Unread> {
        let Self { outcomes, mut kept, denied_retry, unread } = self;
        let mut split =
            Split { done: Vec::new(), deferred: Vec::new(), failed: Vec::new(), unread };
        for (index, outcome) in outcomes.into_iter().enumerate() {
            match outcome.strip() {
                (Some(value), ..) => split.done.push(value),
                (_, Some(item), Outcome::Rejected((), rejected)) => {
                    split.deferred.push(Deferred { index, item, rejected: Some(rejected) });
                }
                (_, Some(item), _) => split.deferred.push(Deferred { index, item, rejected: None }),
                (_, _, outcome) => {
                    let mut failed = Incomplete::new(index, outcome, denied_retry.contains(&index));
                    failed.item = kept.remove(&index);
                    split.failed.push(failed);
                }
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
        let Self { outcomes, denied_retry, unread, .. } = self;
        let incomplete =
            |index, outcome| Incomplete::new(index, outcome, denied_retry.contains(&index));
        let unread = unread.map(|_| incomplete(outcomes.len(), Outcome::NotStarted(())));
        let (mut values, mut consequence) = (Vec::with_capacity(outcomes.len()), None);
        for (index, outcome) in outcomes.into_iter().enumerate() {
            match outcome.strip() {
                (Some(value), ..) => values.push(value),
                (
                    ..,
                    cause @ (Outcome::Failed(_) | Outcome::Panicked(_) | Outcome::Rejected(..)),
                ) => {
                    return Err(incomplete(index, cause));
                }
                (.., outcome) => consequence = consequence.or(Some(incomplete(index, outcome))),
            }
        }
        consequence.or(unread).map_or(Ok(values), Err)
    }

    /// False if the fan-out ended with input of an unknown length still to be read.
    pub fn read_all(&self) -> bool {
        self.unread.is_none()
    }

    /// Takes out the input that was not read, which can be given to another fan-out. The report that
    /// is left no longer borrows what the input did, and still knows that it is not the whole.
    pub fn take_unread(mut self) -> (Report<T, O, E>, Option<Unread>) {
        let unread = self.unread.take();
        (self.with_unread(unread.as_ref().map(drop)), unread)
    }

    /// How many items [`Failed`](Outcome::Failed) that would have been retried, had the gate's
    /// budget for retries not run out.
    pub fn retries_denied(&self) -> usize {
        self.denied_retry.len()
    }
}

impl<T, O, E, Unread> Deref for Report<T, O, E, Unread> {
    type Target = [Outcome<T, O, E>];

    fn deref(&self) -> &Self::Target {
        &self.outcomes
    }
}

impl<T, O, E, Unread> IntoIterator for Report<T, O, E, Unread> {
    type Item = Outcome<T, O, E>;
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.outcomes.into_iter()
    }
}

impl<T: fmt::Debug, O: fmt::Debug, E: fmt::Debug, Unread> fmt::Debug for Report<T, O, E, Unread> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Report").field("outcomes", &self.outcomes))
            .field("read_all", &self.read_all())
            .field("retries_denied", &self.retries_denied())
            .finish()
    }
}

/// A [`Report`] sorted by what the parent can do next. Each list is in input order.
#[derive(Clone)]
#[non_exhaustive]
pub struct Split<T, O, E, Unread = ()> {
    /// The values of the items that are done.
    pub done: Vec<O>,
    /// The items that were read and never ran.
    pub deferred: Vec<Deferred<T>>,
    /// The items that ran, and gave no value.
    pub failed: Vec<Incomplete<E, T>>,
    /// The rest of an input of unknown length, if the fan-out ended before it did.
    pub unread: Option<Unread>,
}

impl<T: fmt::Debug, O: fmt::Debug, E: fmt::Debug, Unread> fmt::Debug for Split<T, O, E, Unread> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Split").field("done", &self.done).field("deferred", &self.deferred))
            .field("failed", &self.failed)
            .field("read_all", &self.unread.is_none())
            .finish()
    }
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

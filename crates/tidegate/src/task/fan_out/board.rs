//! Where every item is between being read and being collected.
//!
//! An item is in exactly one of the board's lists, or for a moment in the hands of the task that is
//! moving it. Whoever takes it off a list owes it its next place, so it has exactly one outcome.

use std::{collections::VecDeque, sync::Arc, task::Waker};

use foldhash::HashMap;
use slab::Slab;

use super::Outcome;
use crate::{Key, Rejected, job::Job, task::admission::Applicant};

/// An item that is not running.
pub(super) struct Pending<T, E> {
    pub index: usize,
    pub item: T,
    /// Its own request, if the fan-out's does not do.
    pub own: Option<Box<Applicant>>,
    pub retries: u32,
    /// Why it is being retried.
    pub error: Option<E>,
}

impl<T, E> Pending<T, E> {
    /// An item that has run once is never given back as if it had not.
    pub fn give_up<O>(self, rejected: Option<Rejected>) -> (usize, Outcome<T, O, E>) {
        let outcome = match (self.error, rejected) {
            (Some(error), _) => Outcome::Failed(error),
            (None, Some(rejected)) => Outcome::Rejected(self.item, rejected),
            (None, None) => Outcome::NotStarted(self.item),
        };
        (self.index, outcome)
    }
}

/// A gate's address, a key and a priority: items that the gate would serve in order anyway.
pub(super) type LineId = (usize, Option<Key>, i32);

/// Items that wait. Only the first has a place in the gate's queue, so a fan-out of any size takes
/// turns with the gate's other callers.
pub(super) struct Line<T, E> {
    pub asking: Option<Pending<T, E>>,
    pub behind: VecDeque<Pending<T, E>>,
}

impl<T, E> Line<T, E> {
    pub fn new(asking: Option<Pending<T, E>>) -> Self {
        Self { asking, behind: VecDeque::new() }
    }
}

pub(super) type Finished<T, O, E> = VecDeque<(usize, Outcome<T, O, E>)>;

pub(super) struct Board<T, O, E> {
    /// Each has a feeder, which removes it when it is empty.
    pub lines: HashMap<LineId, Line<T, E>>,
    pub running: Slab<(usize, Arc<Job>)>,
    pub backing_off: Slab<Pending<T, E>>,
    pub finished: Finished<T, O, E>,
    /// The items that are running or backing off, or on their way there or back.
    pub started: usize,
    pub ended: bool,
    pub parent: Option<Waker>,
}

impl<T, O, E> Board<T, O, E> {
    pub fn new() -> Self {
        Self {
            lines: HashMap::default(),
            running: Slab::new(),
            backing_off: Slab::new(),
            finished: VecDeque::new(),
            started: 0,
            ended: false,
            parent: None,
        }
    }

    /// Gives every item that is not running its outcome, and returns those that are.
    pub fn end(&mut self) -> Slab<(usize, Arc<Job>)> {
        self.ended = true;
        let waiting =
            self.lines.drain().flat_map(|(_, line)| line.asking.into_iter().chain(line.behind));
        self.finished
            .extend(waiting.chain(self.backing_off.drain()).map(|pending| pending.give_up(None)));
        std::mem::take(&mut self.running)
    }
}

//! Which levels must be looked at again, and when.

use std::collections::BinaryHeap;

use foldhash::HashMap;

use crate::{
    call::LevelId,
    key::Key,
    queue::Offer,
    time::{NEVER, Nanos},
};

/// What the last look at one level concluded.
#[derive(Default)]
pub(crate) struct Review {
    /// The waiter that it has room for, and has offered to the level that it is within, if any.
    pub offer: Option<Offer>,
    /// When time alone will let the waiter whose turn it is start, or a time that has passed.
    pub due: Nanos,
    /// A batch's waiter was refused because the level had long stood still, and it has not moved since.
    pub was_found_stuck: bool,
    pub parked: ParkedKeys,
    pub is_watched_for_idle: bool,
}

/// The keys that a level holds back, each with the time at which that ends by itself, if any.
#[derive(Default)]
pub(crate) struct ParkedKeys(HashMap<Key, Nanos>);

impl ParkedKeys {
    /// Returns whether `until` is sooner than any time already known for the key.
    pub fn park(&mut self, key: Key, until: Nanos) -> bool {
        let known = self.0.entry(key).or_insert(NEVER);
        std::mem::replace(known, until.min(*known)) > until
    }

    pub fn is_due_at(&self, key: Key, at: Nanos) -> bool {
        self.0.get(&key) == Some(&at)
    }

    /// Returns whether the key was parked.
    #[inline]
    pub fn unpark(&mut self, key: Key) -> bool {
        !self.0.is_empty() && self.0.remove(&key).is_some()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.0.keys().copied().collect()
    }
}

/// The levels that have changed since they were last looked at, innermost first.
#[derive(Default)]
pub(crate) struct Changed {
    /// Nearly always there is only one, so the first is kept out of the heap.
    first: Option<(usize, LevelId)>,
    rest: BinaryHeap<(usize, LevelId)>,
}

impl Changed {
    #[inline]
    pub fn add(&mut self, depth: usize, level: LevelId) {
        let new = (depth, level);
        match self.first {
            None => self.first = Some(new),
            Some(first) if first == new => {}
            Some(first) => {
                self.rest.push(first.min(new));
                self.first = Some(first.max(new));
            }
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<LevelId> {
        let first = self.first?;
        while self.first == Some(first) {
            self.first = self.rest.pop();
        }
        Some(first.1)
    }
}

//! Things that fall due at a time, soonest first.
//!
//! Nearly every entry is overtaken by events: a waiter is served long before its wait would end.
//! So nothing is ever taken out by name. An entry that no longer matters is ignored when its time
//! comes, or swept out once such entries could make up half of the agenda. Adding the latest entry
//! and sweeping both take constant time for each entry.

use std::{cmp::Reverse, collections::BinaryHeap};

use crate::time::{NEVER, Nanos};

/// A sweep is not worth making for fewer entries than this.
const FEWEST_TO_SWEEP: usize = 256;

pub(crate) struct Agenda<T> {
    entries: BinaryHeap<Reverse<(Nanos, T)>>,
    /// How many entries the last sweep left.
    kept: usize,
}

impl<T: Ord + Copy> Agenda<T> {
    pub fn new() -> Self {
        Self { entries: BinaryHeap::new(), kept: 0 }
    }

    #[inline(always)]
    pub fn add(&mut self, at: Nanos, entry: T) {
        if at != NEVER {
            self.entries.push(Reverse((at, entry)));
        }
    }

    /// The time of the first entry, which may no longer matter.
    #[inline]
    pub fn soonest(&self) -> Nanos {
        self.entries.peek().map_or(NEVER, |Reverse((at, _))| *at)
    }

    /// Takes out the first entry. Entries of one time come in their own order.
    pub fn pop(&mut self) -> Option<(Nanos, T)> {
        self.entries.pop().map(|Reverse(entry)| entry)
    }

    /// Keeps only the entries that matter, if enough have been added since the last sweep.
    #[inline]
    pub fn sweep(&mut self, matters: impl Fn(Nanos, T) -> bool) {
        if self.entries.len() >= 2 * self.kept + FEWEST_TO_SWEEP {
            self.entries.retain(|&Reverse((at, entry))| matters(at, entry));
            self.kept = self.entries.len();
        }
    }
}

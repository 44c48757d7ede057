//! Slots that a supplier has granted until an instant.

use std::task::Waker;

use super::{Block, Call, Nanos};
use crate::{Key, Reason};

#[derive(Default)]
pub(crate) struct Supply {
    pub slots: usize,
    pub until: Nanos,
    pub unavailable: bool,
    /// Permits admitted up to this time have lost their lease.
    pub lost_at: Nanos,
    /// Pauses made here that the supplier has yet to hear of.
    pub pauses: Vec<(Option<Key>, Nanos)>,
    /// Corrections of cost that the supplier has yet to hear of.
    pub settled: i128,
    /// Whether something has happened that the supplier should look at.
    pub news: bool,
    pub supplier: Option<Waker>,
}

impl Supply {
    /// The weight that may run now.
    pub(super) fn slots(&self, now: Nanos) -> usize {
        if now < self.until { self.slots } else { 0 }
    }

    /// Asked only of a call that the gate's own limit, rate and pause would let start.
    pub(super) fn block(&mut self, now: Nanos, in_flight: usize, call: &Call) -> Option<Block> {
        if in_flight + call.weight <= self.slots(now) {
            return None;
        }
        self.news = true;
        Some(Block::new(Reason::Full))
    }

    /// Whether calls are to be refused with `StoreUnavailable`.
    pub(super) fn is_unavailable(&self, now: Nanos) -> bool {
        self.unavailable && self.slots(now) == 0
    }

    /// How long a call under `shed` that `block` stopped may wait for the supplier's answer.
    pub(super) fn time_to_ask(&self, _now: Nanos) -> Nanos {
        1_000_000_000
    }

    pub(super) fn started(&mut self, _now: Nanos, _in_flight: usize, _call: &Call) {}

    /// `in_flight` still includes the call that is ending.
    pub(super) fn finishing(&mut self, _now: Nanos, in_flight: usize) {
        self.news |= in_flight > self.slots;
    }

    pub(super) fn settle(&mut self, estimate: u64, actual: u64) {
        self.settled += i128::from(actual) - i128::from(estimate);
    }

    pub(super) fn paused(&mut self, key: Option<Key>, until: Nanos) {
        self.pauses.push((key, until));
        self.news = true;
    }

    pub(super) fn is_lost(&self, now: Nanos, admitted: Nanos) -> bool {
        admitted <= self.lost_at || now >= self.until
    }

    pub(super) fn supplier_to_wake(&mut self) -> Option<Waker> {
        self.supplier.take_if(|_| self.news)
    }
}

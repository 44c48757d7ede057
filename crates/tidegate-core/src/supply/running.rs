//! What a shared gate's running calls say of how long they would run on if its process were lost.
//!
//! The gate's recent calls are not the whole evidence: one that is running may already have
//! outlasted them, or be of a kind that has not been seen to end.

use std::collections::{BTreeMap, btree_map::Entry};

use foldhash::HashMap;

use crate::{
    call::{Call, Hold},
    key::Key,
    lengths::{CallLengths, ENOUGH_ENDS, MOST_KINDS},
    time::{MILLISECOND, Nanos},
};

/// Starts are known to within this, so that a busy gate has few to remember.
const PRECISION: Nanos = 64 * MILLISECOND;

#[derive(Default)]
struct Kind {
    starts: u32,
    running: usize,
    last_start: Nanos,
}

#[derive(Default)]
pub(super) struct RunningCalls {
    /// How many of them started in each stretch of [`PRECISION`].
    by_start: BTreeMap<Nanos, usize>,
    kinds: HashMap<Key, Kind>,
}

impl RunningCalls {
    /// Returns whether the call is among the first of its kind, and so may change the `length`.
    pub fn started(&mut self, now: Nanos, call: &Call) -> bool {
        if call.weight == 0 {
            return false;
        }
        *self.by_start.entry(now / PRECISION).or_default() += 1;
        let Some(kind) = call.kind else { return false };
        let kind = self.kinds.entry(kind).or_default();
        (kind.starts, kind.last_start) = (kind.starts.saturating_add(1), now);
        kind.running += 1;
        kind.starts <= ENOUGH_ENDS
    }

    /// The call may have started before the gate was shared, and then it is not found.
    pub fn ended(&mut self, hold: &Hold) {
        let Some(since) = hold.since.filter(|_| hold.weight > 0) else { return };
        if let Entry::Occupied(mut calls) = self.by_start.entry(since.get() / PRECISION) {
            *calls.get_mut() -= 1;
            if *calls.get() == 0 {
                calls.remove();
            }
        }
        let is_crowded = self.kinds.len() > MOST_KINDS;
        if let Some((name, kind)) = hold.kind.and_then(|it| Some((it, self.kinds.get_mut(&it)?))) {
            kind.running = kind.running.saturating_sub(1);
            if is_crowded && kind.running == 0 {
                self.kinds.remove(&name);
            }
        }
    }

    /// The longest of the running calls' ages and of their kinds' lengths. A call that counts as
    /// hung is left out, or one endless stream would keep all of a lost replica's slots.
    pub fn length(&self, now: Nanos, lengths: &CallLengths) -> Nanos {
        let not_hung = now.saturating_sub(lengths.hung_after()) / PRECISION..;
        let oldest = self.by_start.range(not_hung).next().map_or(0, |(at, _)| now - at * PRECISION);
        let of_kind = |(name, kind): (&Key, &Kind)| {
            let length = (kind.running > 0).then(|| lengths.of_kind(Some(*name)))?;
            (now - kind.last_start < length).then_some(length)
        };
        self.kinds.iter().filter_map(of_kind).fold(oldest, Nanos::max)
    }
}

//! Who goes next. Plain data: it is handed the time, and has no clock, lock, timer or I/O.
//!
//! One engine serves a tree of gates, its *levels*. A call belongs to the level that it asked, and
//! takes that level and all those above it in one step, or takes nothing.
//!
//! # The algorithm
//!
//! A call that meets any waiter joins the queue, even if it will not wait (`arrival`). After every
//! change the engine starts waiters for as long as the one whose turn it is fits (`dispatch`). A
//! newcomer that was not started by that either stays or is refused. There is no other way in,
//! so nobody bypasses the order.
//!
//! The waiter whose turn it is holds up those behind it even when they would fit. That is why a
//! heavy call is not starved by light ones. It does not hold up calls that it is not competing
//! with: other keys when its key is capped or paused, other levels when its own level is full.
//!
//! Slots go to a waiter at once, before it runs again, so nobody can slip in between. A waiter
//! that leaves before it has collected them passes them on.
//!
//! When only time stands in the way, one waiter is asked to set its timer for that instant.

mod adaptive;
pub(crate) mod allowance;
mod arrival;
mod control;
mod dispatch;
mod handover;
mod holds;
mod keys;
mod level;
mod loan;
mod nesting;
mod pacer;
mod pause;
mod queue;
mod ranking;
#[cfg(test)]
mod reference;
mod refusal;
mod seats;
pub(crate) mod supplier;
pub(crate) mod supply;
mod surge;
mod waiter;

use std::{num::NonZeroU64, sync::Arc, task::Waker, time::Duration};

use slab::Slab;

pub(crate) use self::{
    arrival::Arrival, handover::Ticket, level::Tally, loan::Loan, nesting::Holding, waiter::Status,
};
use self::{level::Level, nesting::Nesting, waiter::Waiter};
use crate::{Key, Reason, Signal, Stats, settings::Rules};

/// A duration, or a time since the engine was made, in nanoseconds.
pub(crate) type Nanos = u64;
pub(crate) const NEVER: Nanos = Nanos::MAX;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(NEVER)
}

pub(crate) type LevelId = usize;
type WaiterId = usize;
/// The outermost level. It is added first and removed last.
const ROOT: LevelId = 0;

/// What a call asks for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    pub weight: usize,
    pub bytes: u64,
    pub cost: u64,
    pub key: Option<Key>,
    pub priority: i32,
    /// Part of a batch: it is not subject to `max_wait` or to the bounds of the queue.
    pub patient: bool,
    /// It may yet take its parent's slot instead, so it must not be counted before it looks.
    pub share_slot: bool,
}

impl Call {
    pub const PLAIN: Self = Self {
        weight: 1,
        bytes: 0,
        cost: 0,
        key: None,
        priority: 0,
        patient: false,
        share_slot: false,
    };

    /// Whether slots are all that it takes.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.key.is_none() && self.bytes == 0 && self.cost == 0
    }
}

/// What a running call holds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    /// When it started. `None` if it is not being timed, and then it holds nothing but weight.
    pub since: Option<NonZeroU64>,
    pub weight: usize,
    pub bytes: u64,
    pub cost: u64,
    pub key: Option<Key>,
}

impl Hold {
    #[inline]
    pub fn new(call: &Call, since: Nanos) -> Self {
        let Call { weight, bytes, cost, key, .. } = *call;
        Self { since: NonZeroU64::new(since), weight, bytes, cost, key }
    }
}

/// What keeps a call from starting now.
#[derive(Clone, Copy)]
struct Block {
    reason: Reason,
    /// When it ends, if time alone ends it.
    until: Option<Nanos>,
    /// The gate has room, but its supplier has not granted it.
    supplied: bool,
}

impl Block {
    fn new(reason: Reason) -> Self {
        Self { reason, until: None, supplied: false }
    }

    fn until(reason: Reason, until: Nanos) -> Self {
        Self { until: Some(until), ..Self::new(reason) }
    }
}

/// Tasks to wake once the lock is released. The usual single one needs no allocation.
#[derive(Default)]
pub(crate) struct Wakes {
    first: Option<Waker>,
    rest: Option<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    wakers: Vec<Waker>,
    /// Only to be dropped, which could run anyone's code.
    replaced: Option<Waker>,
}

impl Wakes {
    fn push(&mut self, waker: Option<Waker>) {
        match (&self.first, waker) {
            (Some(_), Some(waker)) => self.rest.get_or_insert_default().wakers.push(waker),
            (Some(_), None) => {}
            (None, waker) => self.first = waker,
        }
    }

    fn discard(&mut self, waker: Waker) {
        self.rest.get_or_insert_default().replaced = Some(waker);
    }

    #[inline]
    pub fn wake(self) {
        if let Some(first) = self.first {
            first.wake();
        }
        if let Some(rest) = self.rest {
            rest.wake();
        }
    }
}

impl Rest {
    #[cold]
    fn wake(self) {
        self.wakers.into_iter().for_each(Waker::wake);
    }
}

pub(crate) struct Engine {
    /// Never zero, and never goes backwards.
    now: Nanos,
    levels: Slab<Level>,
    waiters: Slab<Waiter>,
    /// Orders arrivals and turns.
    ticks: i64,
    /// The waiter that holds the timer for the next change that time brings, and when that is.
    alarm: Option<(WaiterId, Nanos)>,
    /// The id and number of the last ticket to be handed its slots, until that has been posted.
    handed: Option<(WaiterId, i64)>,
    /// The queued waiters that rely on the gate's shared timer.
    seats: Slab<WaiterId>,
    nesting: Nesting,
    wakes: Wakes,
    jitter: fastrand::Rng,
}

impl Engine {
    pub fn new(jitter: fastrand::Rng) -> Self {
        let (levels, waiters) = (Slab::with_capacity(1), Slab::new());
        Self {
            now: 1,
            levels,
            waiters,
            ticks: 0,
            alarm: None,
            handed: None,
            seats: Slab::new(),
            nesting: Nesting::default(),
            wakes: Wakes::default(),
            jitter,
        }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn advance(&mut self, now: Nanos) {
        self.now = self.now.max(now);
    }

    #[inline]
    pub fn take_wakes(&mut self) -> Wakes {
        std::mem::take(&mut self.wakes)
    }

    pub fn add_level(&mut self, name: Arc<str>, parent: Option<LevelId>, rules: Rules) -> LevelId {
        let id = self.levels.insert(Level::new(name, parent, rules));
        if let Some(parent) = parent {
            self.levels[parent].children.push(id);
        }
        id
    }

    /// The level must have no waiters, running calls or levels within it.
    pub fn remove_level(&mut self, id: LevelId) {
        if let Some(parent) = self.levels.remove(id).parent {
            self.levels[parent].children.retain(|child| *child != id);
        }
    }

    pub fn stats(&self, id: LevelId) -> Stats {
        self.levels[id].stats(self.now)
    }

    pub fn in_flight(&self, id: LevelId) -> usize {
        self.levels[id].in_flight
    }

    pub fn count(&mut self, id: LevelId, count: impl Fn(&mut Tally)) {
        self.along_path(id, |level| count(&mut level.tally));
    }

    pub fn release(&mut self, id: LevelId, hold: &Hold, signal: Option<Signal>) {
        let now = self.now;
        self.along_path(id, |level| level.observe(now, hold, signal));
        self.give_back(id, hold);
    }

    pub fn settle(&mut self, id: LevelId, estimate: u64, actual: u64) {
        let now = self.now;
        self.along_path(id, |level| level.settle(now, estimate, actual));
        self.dispatch();
    }

    pub fn is_lease_lost(&self, id: LevelId, hold: &Hold) -> bool {
        let since = hold.since.map_or(0, Nanos::from);
        self.path(id)
            .filter_map(|(_, level)| level.supply.as_ref())
            .any(|supply| supply.is_lost(self.now, since))
    }

    /// A release that teaches nothing.
    pub fn give_back(&mut self, id: LevelId, hold: &Hold) {
        let mut next = Some(id);
        while let Some(id) = next {
            let level = &mut self.levels[id];
            level.finish(hold);
            if level.in_flight == 0 {
                level.idle_watchers.drain(..).for_each(|watcher| self.wakes.push(Some(watcher)));
            }
            next = level.parent;
            self.unpark_freed(id);
            self.alert_supplier(id);
        }
        self.dispatch();
    }

    fn alert_supplier(&mut self, id: LevelId) {
        if let Some(supply) = &mut self.levels[id].supply {
            self.wakes.push(supply.supplier_to_wake());
        }
    }

    fn tick(&mut self) -> i64 {
        self.ticks += 1;
        self.ticks
    }

    /// A level and those above it, innermost first.
    fn path(&self, id: LevelId) -> impl Iterator<Item = (LevelId, &Level)> {
        let with_level = |id| (id, &self.levels[id]);
        std::iter::successors(Some(with_level(id)), move |(_, level)| level.parent.map(with_level))
    }

    /// The innermost level on that path of which `test` has something to say.
    fn first_on_path<T>(
        &self,
        id: LevelId,
        test: impl Fn(&Level) -> Option<T>,
    ) -> Option<(LevelId, T)> {
        self.path(id).find_map(|(at, level)| Some((at, test(level)?)))
    }

    fn along_path(&mut self, id: LevelId, mut visit: impl FnMut(&mut Level)) {
        let mut next = Some(id);
        while let Some(id) = next {
            let level = &mut self.levels[id];
            visit(level);
            next = level.parent;
        }
    }
}

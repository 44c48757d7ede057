//! Calls that wait at a gate on behalf of calls that hold its slots.
//!
//! If every slot is held by such a call, no slot will ever come free. The newest such wait is then
//! refused, which lets its parent go on and end.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use foldhash::HashSet;

use super::{Call, Engine, LevelId, Nanos, Ticket, WaiterId, queue::Load, waiter::State};
use crate::Reason;

/// How often a child asks again whether the store's share of the rate lets it start.
const SUPPLY_RETRY: Nanos = 10_000_000;

/// The slots of one running task.
pub(crate) struct Holding {
    level: LevelId,
    weight: usize,
    /// Cleared before the slots are given back, so while it is set the level exists.
    held: AtomicBool,
    /// The waiters that it is waiting for. Changed only under the engine's lock.
    waits: AtomicUsize,
}

impl Holding {
    pub fn new(level: LevelId, weight: usize) -> Self {
        Self { level, weight, held: AtomicBool::new(true), waits: AtomicUsize::new(0) }
    }

    pub fn release(&self) {
        self.held.store(false, SeqCst);
    }
}

#[derive(Default)]
pub(super) struct Nesting {
    /// By ticket.
    waits: BTreeMap<i64, (WaiterId, Vec<Arc<Holding>>)>,
    /// The weight of all their holdings, each counted once. A level with more in flight is not stuck.
    weight: usize,
}

impl Nesting {
    pub fn is_empty(&self) -> bool {
        self.waits.is_empty()
    }

    pub fn forget(&mut self, ticket: i64) {
        for holding in self.waits.remove(&ticket).into_iter().flat_map(|(_, holdings)| holdings) {
            if holding.waits.fetch_sub(1, SeqCst) == 1 {
                self.weight -= holding.weight;
            }
        }
    }
}

impl Engine {
    /// Says that the tasks with these holdings are waiting for this waiter, for this much longer.
    /// It must not have slept yet.
    pub fn nest(&mut self, ticket: Ticket, holdings: Vec<Arc<Holding>>, time_left: Nanos) {
        let (id, waiter) = (ticket.id, &mut self.waiters[ticket.id]);
        if !matches!(waiter.state, State::Queued(_)) {
            return;
        }
        waiter.deadline = waiter.deadline.min(self.now.saturating_add(time_left));
        waiter.expires = waiter.expires.min(waiter.deadline);
        if holdings.is_empty() {
            return;
        }
        for holding in &holdings {
            if holding.waits.fetch_add(1, SeqCst) == 0 {
                self.nesting.weight += holding.weight;
            }
        }
        self.nesting.waits.insert(waiter.ticket, (id, holdings));
        self.dispatch();
    }

    /// Called when no waiter can start. Returns whether it refused one.
    pub(super) fn break_deadlock(&mut self) -> bool {
        let suspects = self
            .levels
            .iter()
            .filter(|(_, level)| (1..=self.nesting.weight).contains(&level.in_flight));
        let found: Vec<_> =
            suspects.filter_map(|(at, _)| Some((at, self.newest_if_all_wait(at)?))).collect();
        let stuck = found.into_iter().find(|(at, waiter)| self.needs_a_release(*at, *waiter));
        stuck.inspect(|(at, waiter)| self.refuse(*waiter, *at, Reason::Nested)).is_some()
    }

    pub(super) fn is_within(&self, inner: LevelId, outer: LevelId) -> bool {
        self.path(inner).any(|(id, _)| id == outer)
    }

    /// The newest nested wait at this level, if all that the level runs is waiting there.
    fn newest_if_all_wait(&self, at: LevelId) -> Option<WaiterId> {
        let (mut newest, mut weight, mut counted) = (None, 0, HashSet::default());
        for (id, holdings) in self.nesting.waits.values() {
            if !self.is_within(self.waiters[*id].level, at) {
                continue;
            }
            for holding in holdings
                .iter()
                .filter(|holding| holding.held.load(SeqCst) && self.is_within(holding.level, at))
            {
                newest = Some(*id);
                weight += if counted.insert(Arc::as_ptr(holding)) { holding.weight } else { 0 };
            }
        }
        newest.filter(|_| weight == self.levels[at].in_flight)
    }

    /// Whether only a release at this level could let the waiter start: not time, a supplier or
    /// the calls of an outer level.
    fn needs_a_release(&mut self, at: LevelId, id: WaiterId) -> bool {
        let level = &self.levels[at];
        if level.in_flight + self.waiters[id].call.weight > level.limit() {
            return true;
        }
        let (blocked_at, block) = self.obstacle(id);
        self.alarm.is_none()
            && block.until.is_none()
            && !block.supplied
            && self.is_within(blocked_at, at)
    }

    /// Admits a call that takes no slot, because it runs on its parent's. Otherwise says when the
    /// pauses and rates will allow it, if they ever will.
    pub fn start_on_parents_slot(&mut self, id: LevelId, call: &Call) -> Result<(), Option<Nanos>> {
        let now = self.now;
        if self.first_on_path(id, |level| level.bar(now, call)).is_some() {
            return Err(None);
        }
        let call = Call { weight: 0, bytes: 0, ..*call };
        let mut ready = now;
        self.along_path(id, |level| {
            let paced = level.paced_until(now, &call, Load::default());
            let unsupplied = level.supply.as_mut().and_then(|supply| supply.block(now, 0, &call));
            let supplied = unsupplied.map(|block| block.until.unwrap_or(now + SUPPLY_RETRY));
            ready = ready.max(level.paused_until(&call)).max(paced.max(supplied).unwrap_or(0));
        });
        if ready > now {
            self.path(id)
                .map(|(at, _)| at)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|at| self.alert_supplier(at));
            return Err(Some(ready));
        }
        self.along_path(id, |level| {
            level.start(now, &Call { key: None, ..call }, false);
            level.tally.queue_delay.record(0, 1);
        });
        Ok(())
    }
}

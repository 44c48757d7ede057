//! Changing a gate while it runs.

use std::task::Waker;

use super::{Engine, LevelId, NEVER, Nanos, Supply, pause::Pause};
use crate::{Key, Policy, Reason, settings::Rules};

/// What a gate's supplier needs to know of it.
#[derive(Clone, Copy)]
pub(crate) struct Usage {
    pub limit: usize,
    pub in_flight: usize,
    pub queued: usize,
    pub queued_weight: u64,
    pub closed: bool,
}

impl Engine {
    pub fn rules(&self, id: LevelId) -> &Rules {
        &self.levels[id].rules
    }

    /// Running calls are kept, and so are the waiters that can still fit.
    pub fn apply(&mut self, id: LevelId, rules: Rules) {
        self.levels[id].apply(self.now, rules);
        self.unpark_freed(id);
        self.refuse_barred(id);
    }

    pub fn close(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        level.closed = true;
        if let Some(supply) = &mut level.supply {
            supply.news = true;
        }
        self.alert_supplier(id);
        self.refuse_barred(id);
    }

    pub fn is_closed(&self, id: LevelId) -> bool {
        self.path(id).any(|(_, level)| level.closed)
    }

    fn refuse_barred(&mut self, id: LevelId) {
        let now = self.now;
        self.refuse_all(id, |level, waiter| level.bar(now, &waiter.call));
        self.dispatch();
    }

    /// Pauses the gate or one key, and tells the supplier.
    pub fn pause(&mut self, id: LevelId, key: Option<Key>, length: Nanos) {
        if let Some(supply) = &mut self.levels[id].supply {
            supply.paused(key, self.now.saturating_add(length));
        }
        self.alert_supplier(id);
        self.pause_here(id, key, length);
    }

    pub fn pause_here(&mut self, id: LevelId, key: Option<Key>, length: Nanos) {
        if length == 0 {
            return;
        }
        let (level, until) = (&mut self.levels[id], self.now.saturating_add(length));
        match key {
            Some(key) => level.keys.pause(self.now, key, until),
            None => level.pause = Some(Pause::extend(level.pause, self.now, until)),
        }
        self.unpark_freed(id);
        self.refuse_all(id, |_, waiter| {
            let paused = key.is_none() || key == waiter.call.key;
            (paused && waiter.expires <= until && waiter.expires != NEVER).then_some(Reason::Paused)
        });
        self.dispatch();
    }

    /// Whether nothing is in flight. If something is, `waker` is woken once that changes.
    pub fn poll_idle(&mut self, id: LevelId, waker: &Waker) -> bool {
        let level = &mut self.levels[id];
        if level.in_flight > 0 && !level.idle_watchers.iter().any(|known| known.will_wake(waker)) {
            level.idle_watchers.push(waker.clone());
        }
        level.in_flight == 0
    }

    /// Lets the supplier look at and change its grant. From the first call on, the gate admits
    /// only what has been granted.
    pub fn supply<R>(&mut self, id: LevelId, change: impl FnOnce(&mut Supply, Usage) -> R) -> R {
        let level = &mut self.levels[id];
        let usage = Usage {
            limit: level.limit(),
            in_flight: level.in_flight,
            queued: level.waiting.calls,
            queued_weight: level.waiting.weight,
            closed: level.closed,
        };
        let supply = level.supply.get_or_insert_default();
        let result = change(supply, usage);
        if supply.is_unavailable(self.now) {
            self.refuse_barred(id);
        } else {
            self.dispatch();
        }
        result
    }

    /// The supplier asked at `asked_at` and has no more to give: calls under `shed` that were
    /// already waiting for that answer are refused.
    pub fn deny(&mut self, id: LevelId, asked_at: Nanos) {
        for queued in self.queued_within(id) {
            let waiter = &self.waiters[queued];
            if waiter.arrived <= asked_at && self.levels[waiter.level].rules.policy == Policy::Shed
            {
                let (at, block) = self.obstacle(queued);
                self.refuse(queued, at, block.reason);
            }
        }
        self.dispatch();
    }
}

//! Changing a gate while it runs.

use std::task::Waker;

use super::{Engine, LevelId, NEVER, Nanos, pause::Pause};
use crate::{Key, Reason, settings::Rules};

impl Engine {
    pub fn rules(&self, id: LevelId) -> &Rules {
        &self.levels[id].rules
    }

    /// Running calls are kept, and so are the waiters that can still fit.
    pub fn apply(&mut self, id: LevelId, rules: Rules) {
        self.levels[id].apply(self.now, rules);
        self.resupply(id);
        self.unpark_freed(id);
        self.refuse_barred(id);
    }

    pub fn withhold(&mut self, id: LevelId, slots: usize) {
        self.levels[id].withheld = slots;
        self.dispatch();
    }

    pub fn close(&mut self, id: LevelId) {
        self.levels[id].closed = true;
        self.resupply(id);
        self.refuse_barred(id);
    }

    pub fn is_closed(&self, id: LevelId) -> bool {
        self.path(id).any(|(_, level)| level.closed)
    }

    pub(super) fn refuse_barred(&mut self, id: LevelId) {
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
}

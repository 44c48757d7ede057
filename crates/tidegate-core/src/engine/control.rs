//! Changing a gate while it runs.

use super::Engine;
use crate::{
    call::LevelId,
    constraint::Constraint,
    key::Key,
    members::PoolRules,
    rejected::Reason,
    settings::Rules,
    time::{NEVER, Nanos},
    waiter::Ticket,
};

impl Engine {
    /// The gate's rules.
    pub fn rules(&self, id: LevelId) -> &Rules {
        self.tree[id].rules()
    }

    /// Replaces the gate's rules. Running calls are kept, and so are the waiters that can still fit.
    pub fn configure(&mut self, id: LevelId, rules: Rules) {
        let now = self.now();
        self.tree[id].configure(now, rules);
        self.dispatcher.unpark_all(&mut self.tree, id);
        self.refuse_hopeless(id);
        self.configure_parts(id);
    }

    /// Makes a [part](Self::add_part) of a gate a pool, or changes its members. The members must be outermost gates, which are not removed while they are listed.
    pub fn set_pool(&mut self, id: LevelId, rules: &PoolRules) {
        self.tree.set_pool(id, rules);
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// Tells the gate's breaker what a health check has found.
    pub fn note_health(&mut self, id: LevelId, is_healthy: bool) {
        let now = self.now();
        self.tree[id].constraints.breaker.note_health(now, is_healthy);
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// Counts this many slots as taken, though no call at this gate holds them.
    pub fn withhold(&mut self, id: LevelId, slots: usize) {
        let level = &mut self.tree[id];
        level.constraints.slots.withhold(slots);
        level.constraints.supply.iter_mut().for_each(|supply| supply.withhold(slots));
        self.dispatcher.alert_supplier(id, level);
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// Refuses all waiters and newcomers from now on, here and in the gates within this one.
    pub fn close(&mut self, id: LevelId) {
        let constraints = &mut self.tree[id].constraints;
        constraints.slots.close();
        constraints.supply.iter_mut().for_each(|supply| supply.note_news());
        self.refuse_hopeless(id);
    }

    /// Whether this gate, or one that it is within, has been closed.
    pub fn is_closed(&self, id: LevelId) -> bool {
        self.tree.path(id).any(|(_, level)| level.constraints.slots.is_closed())
    }

    /// Pauses the gate or one key, and tells the supplier.
    pub fn pause(&mut self, id: LevelId, key: Option<Key>, length: Nanos) {
        let (until, level) = (self.now().saturating_add(length), &mut self.tree[id]);
        level.constraints.supply.iter_mut().for_each(|supply| supply.note_paused(key, until));
        self.dispatcher.alert_supplier(id, level);
        let direct = self.tree[id].constraints.direct.iter_mut();
        direct.for_each(|it| it.store.pause(key, std::time::Duration::from_nanos(length)));
        self.pause_here(id, key, length);
    }

    /// Pauses the gate or one key, and refuses the waiters that cannot outlast the pause.
    pub fn pause_here(&mut self, id: LevelId, key: Option<Key>, length: Nanos) {
        if length == 0 {
            return;
        }
        let (now, constraints) = (self.now(), &mut self.tree[id].constraints);
        let until = now.saturating_add(length).min(NEVER - 1);
        let mut doomed = Vec::new();
        if let Some(key) = key {
            constraints.keys.pause(now, key, until);
            for (level, lane) in self.dispatcher.lanes_within(&self.tree, id, key) {
                self.tree[level].queue.note_paused(lane, until);
                self.tree[level].queue.ending_by(until, Some(lane), &mut doomed);
                self.dispatcher.mark(&self.tree, level);
            }
        } else {
            constraints.pause.extend(now, until);
            doomed = self.waiters_ending_by(id, until);
        }
        for ticket in doomed {
            self.dispatcher.refuse(&mut self.tree, ticket, id, Reason::Paused);
        }
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// Refuses up to `most` waiters of this gate and of those within it, as a full queue would.
    /// Returns how many it refused.
    pub fn refuse_waiters(&mut self, id: LevelId, most: usize) -> usize {
        let (now, levels) = (self.now(), self.tree.with_waiters(id));
        let refuse_one = |_: &usize| {
            let longest = levels.iter().max_by_key(|at| self.tree[**at].queue.bounded());
            let found = longest
                .and_then(|at| Some((*at, self.tree[*at].queue.first_to_displace(now, None)?)));
            found.is_some_and(|(at, ticket)| {
                self.dispatcher.refuse(&mut self.tree, ticket, at, Reason::QueueFull);
                true
            })
        };
        let refused = (0..most).take_while(refuse_one).count();
        self.dispatcher.dispatch(&mut self.tree);
        refused
    }

    /// Teaches the gate that a call of this kind ended properly after `length`.
    pub fn note_length(&mut self, id: LevelId, kind: Option<Key>, length: Nanos) {
        self.tree.along_path(id, |_, level| level.lengths.record(kind, length));
    }

    /// The waiters at and within a level whose waits end by `time`.
    pub(super) fn waiters_ending_by(&self, id: LevelId, time: Nanos) -> Vec<Ticket> {
        let mut found = Vec::new();
        for level in self.tree.with_waiters(id) {
            self.tree[level].queue.ending_by(time, None, &mut found);
        }
        found
    }

    /// Refuses the waiters that this level, now that it has changed, will never start.
    pub(super) fn refuse_hopeless(&mut self, id: LevelId) {
        for ticket in self.waiters_ending_by(id, NEVER) {
            let call = &self.dispatcher.waiter(ticket).call;
            if let Some(reason) = self.tree[id].constraints.permanent_rejection(self.now(), call)
                && reason != Reason::Unavailable
            {
                self.dispatcher.refuse(&mut self.tree, ticket, id, reason);
            }
        }
        self.dispatcher.alert_supplier(id, &mut self.tree[id]);
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }
}

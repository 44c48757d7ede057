//! What a store's supplier says to a gate's engine. See [`crate::supply`].
//!
//! Where a method takes a `key`, `None` means the gate itself. It panics for a gate or a key that
//! has no supplier.

use std::time::Duration;

use super::Engine;
use crate::{
    call::{Hold, LevelId, Load},
    constraint::Constraint,
    key::Key,
    settings::{MAX_LIMIT, Pace, Policy},
    supply::{Demand, Grant, Supply},
    time::{NEVER, Nanos},
    waiter::Ticket,
};

impl Engine {
    /// From now on the gate admits only what has been granted. Returns false, and changes nothing,
    /// if it already has a supplier.
    pub fn attach_supplier(&mut self, id: LevelId) -> bool {
        let (now, level) = (self.now(), &mut self.tree[id]);
        let is_first = level.constraints.supply.is_none() && level.constraints.direct.is_none();
        if is_first {
            let mut supply = Box::<Supply>::default();
            supply.configure(now, level.rules());
            level.constraints.supply = Some(supply);
        }
        is_first
    }

    /// From now on a key that has a limit or a rate runs only what has been granted to it too.
    /// Returns false if that was so already.
    pub fn share_keys(&mut self, id: LevelId) -> bool {
        let rules = self.tree[id].rules().clone();
        self.supply(id).share_keys(&rules)
    }

    /// The next key that needs a supplier, which it then counts as having. If there is none, an
    /// [`Event::News`](crate::Event) says when there is.
    pub fn next_unsupplied_key(&mut self, id: LevelId) -> Option<Key> {
        self.supply(id).keys().next_unsupplied()
    }

    /// The key's supplier has gone. If the key has calls, it will need another.
    pub fn detach_key(&mut self, id: LevelId, key: Key) {
        self.supply(id).keys().forget(key);
        self.resupplied(id, Some(key));
    }

    fn supply(&mut self, id: LevelId) -> &mut Supply {
        self.tree[id].constraints.supply.as_mut().expect("the gate has a supplier")
    }

    /// Whether there is news for the supplier. If not, an [`Event::News`](crate::Event) says when
    /// there is.
    pub fn watch_news(&mut self, id: LevelId, key: Option<Key>) -> bool {
        self.supply(id).share(key).watch_news()
    }

    /// Looks at the gate or the key for its supplier, and clears the news.
    pub fn demand(&mut self, id: LevelId, key: Option<Key>) -> Demand {
        // The call last looked at may have left, so the one whose turn it is now is found anew.
        self.supply(id).share(key).forget_head();
        let mut demand = match key {
            Some(key) => self.key_demand(id, key),
            None => self.gate_demand(id),
        };
        let (now, level) = (self.now(), &self.tree[id]);
        let supply = level.constraints.supply.as_ref();
        let running = supply.map_or(0, |it| it.running_calls_length(now, &level.lengths));
        let running = Duration::from_nanos(running.min(level.rules().call_timeout()));
        demand.call_length = level.call_length(now).max(running);
        demand.waits = level.rules().policy != Policy::Shed;
        demand.closed |= self.is_closed(id);
        demand.in_flight = self.counted_in_flight(id, key);

        let asking = self.asking(id, key).into_iter();
        let last_asked = asking.map(|ticket| self.dispatcher.waiter(ticket).arrived).max();
        self.supply(id).share(key).report(now, last_asked, &mut demand);
        demand
    }

    fn gate_demand(&mut self, id: LevelId) -> Demand {
        self.dispatcher.dispatch_from(&mut self.tree, id);
        let (level, rules) = (&self.tree[id], self.tree[id].rules());
        let pools = self.tree.member_of(id).iter().map(|(pool, _)| self.tree[*pool].waiting);
        let waiting = pools.fold(level.waiting, Load::plus);
        new_demand((rules.limit, level.limit()), [rules.rate, rules.cost_rate], waiting)
    }

    /// A key asks for its next call even while the gate is full. Otherwise each slot that came free
    /// would go to another key before this one's grant could arrive.
    fn key_demand(&mut self, id: LevelId, key: Key) -> Demand {
        let (now, waiters, mut waiting) =
            (self.now(), self.waiters_of_key(id, key), Load::default());
        waiters.iter().for_each(|ticket| waiting.add(&self.dispatcher.waiter(*ticket).call));
        let first =
            waiters.iter().map(|it| self.dispatcher.waiter(*it)).min_by_key(|it| it.arrived);
        let (next_call, level) = (first.map(|waiter| waiter.call), &mut self.tree[id]);
        let (quota, running) = (*level.rules().keys.of(key), level.constraints.keys.running(key));
        let (limit, gate_limit) = (quota.limit.min(MAX_LIMIT), level.limit());

        let is_spent = self.supply(id).keys().is_spent(now, key, running, next_call.is_some());
        if let Some(call) = next_call {
            self.tree[id].key_blocked_by(now, &call);
        }
        let in_force = self.supply(id).share(Some(key)).limit().min(limit).min(gate_limit);
        let mut demand = new_demand((limit, in_force), [quota.rate, quota.cost_rate], waiting);
        demand.closed = is_spent;
        demand
    }

    /// The weight that the store must count. A closed gate lets nothing in beside withheld slots.
    fn counted_in_flight(&mut self, id: LevelId, key: Option<Key>) -> usize {
        match key {
            Some(key) => self.tree[id].constraints.keys.running(key),
            None if self.is_closed(id) => self.in_flight(id),
            None => self.in_flight(id) + self.supply(id).withheld(),
        }
    }

    /// Replaces the last grant, and starts or refuses the waiters that it decides.
    pub fn grant(&mut self, id: LevelId, key: Option<Key>, grant: &Grant) {
        let now = self.now();
        self.supply(id).share(key).grant(now, grant);
        self.resupplied(id, key);
    }

    /// Lowers the grant to at most `slots`, and returns the weight in flight.
    pub fn trim(&mut self, id: LevelId, key: Option<Key>, slots: usize) -> usize {
        self.supply(id).share(key).trim(slots);
        self.counted_in_flight(id, key)
    }

    /// Until the next grant, calls that the last one does not cover are refused.
    pub fn cut_off(&mut self, id: LevelId, key: Option<Key>) {
        let (now, share) = (self.now(), self.supply(id).share(key));
        share.cut_off();
        if share.is_unavailable(now) {
            self.refuse_hopeless(id);
        }
    }

    /// Up to `most` of the pauses that were made here, with the times at which they end.
    pub fn take_pauses(&mut self, id: LevelId, most: usize) -> Vec<(Option<Key>, Nanos)> {
        self.supply(id).take_pauses(most)
    }

    /// Starts the waiters that the supply now allows, and refuses those under `shed` that have
    /// asked in vain.
    fn resupplied(&mut self, id: LevelId, key: Option<Key>) {
        key.into_iter().for_each(|key| self.dispatcher.unpark(&mut self.tree, id, key));
        self.dispatcher.dispatch_from(&mut self.tree, id);
        for ticket in self.asking(id, key) {
            let (at, block) = self.dispatcher.obstacle(&mut self.tree, ticket);
            let (now, waiter) = (self.now(), self.dispatcher.waiter(ticket));
            let supply =
                self.tree[at].constraints.supply.as_mut().filter(|_| block.awaits_supplier);
            if supply.is_some_and(|supply| supply.ask_again(now, &waiter.call, waiter.arrived)) {
                self.dispatcher.alert_supplier(at, &mut self.tree[at]);
            } else {
                self.dispatcher.refuse(&mut self.tree, ticket, at, block.reason);
            }
        }
        self.dispatcher.dispatch(&mut self.tree);
    }

    /// The waiters under `shed`, which wait only for a supplier's answer.
    fn asking(&self, id: LevelId, key: Option<Key>) -> Vec<Ticket> {
        let sheds = |level: LevelId| self.tree[level].rules().policy == Policy::Shed;
        let mut found = key.map_or_else(Vec::new, |key| self.waiters_of_key(id, key));
        found.retain(|ticket| sheds(self.dispatcher.waiter(*ticket).level));
        if key.is_none() {
            for level in self.tree.with_waiters(id).into_iter().filter(|level| sheds(*level)) {
                self.tree[level].queue.ending_by(NEVER, None, &mut found);
            }
        }
        found
    }

    fn waiters_of_key(&self, id: LevelId, key: Key) -> Vec<Ticket> {
        let mut found = Vec::new();
        // A pool's calls wait at the pool for any of its members.
        for at in self.tree.member_of(id).iter().map(|(pool, _)| *pool).chain([id]) {
            for (level, lane) in self.dispatcher.lanes_within(&self.tree, at, key) {
                self.tree[level].queue.ending_by(NEVER, Some(lane), &mut found);
            }
        }
        found
    }

    /// Whether a store may since have given a running call's slots to another replica.
    #[inline]
    pub fn is_lease_lost(&self, id: LevelId, hold: &Hold) -> bool {
        let levels = self.tree.path(id).map(|(at, _)| at).chain(hold.member);
        let mut supplies = levels.filter_map(|at| self.tree[at].constraints.supply.as_ref());
        supplies.any(|supply| supply.is_lost(self.now(), hold))
    }
}

/// The part of a demand that is the configured limit and the one in force, the rates, and the queue.
fn new_demand(limits: (usize, usize), paces: [Option<Pace>; 2], waiting: Load) -> Demand {
    let [rate, cost_rate] = paces.map(|pace| pace.map(|pace| (pace.rate, pace.burst)));
    Demand {
        limit: limits.0,
        limit_in_force: limits.1,
        rate,
        cost_rate,
        queued: waiting.calls,
        queued_weight: waiting.weight,
        queued_cost: waiting.cost,
        ..Demand::default()
    }
}

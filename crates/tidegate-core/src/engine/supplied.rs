//! What a store's supplier says to a gate's engine. See [`crate::supply`].

use super::Engine;
use crate::{
    call::{Hold, LevelId, Load},
    constraint::Constraint,
    settings::Policy,
    supply::{Demand, Supply},
    time::NEVER,
};

impl Engine {
    /// From now on the gate admits only what has been granted. Returns false, and changes nothing,
    /// if it already has a supplier.
    pub fn attach_supplier(&mut self, id: LevelId) -> bool {
        let (now, level) = (self.now(), &mut self.tree[id]);
        let is_first = level.constraints.supply.is_none();
        if is_first {
            let mut supply = Box::<Supply>::default();
            supply.configure(now, level.rules());
            level.constraints.supply = Some(supply);
        }
        is_first
    }

    /// The gate's supply. After granting or cutting it off, call [`resupplied`](Self::resupplied).
    ///
    /// # Panics
    ///
    /// If the gate has no supplier.
    pub fn supply(&mut self, id: LevelId) -> &mut Supply {
        self.tree[id].constraints.supply.as_mut().expect("the gate has a supplier")
    }

    /// Whether there is news for the supplier. If not, an [`Event::News`](crate::Event) says when
    /// there is.
    pub fn watch_news(&mut self, id: LevelId) -> bool {
        self.supply(id).watch_news()
    }

    /// Looks at the gate for its supplier, and clears the news.
    pub fn demand(&mut self, id: LevelId) -> Demand {
        // The call last looked at may have left. Dispatching finds the one whose turn it is now.
        self.supply(id).forget_head();
        self.dispatcher.dispatch_from(&mut self.tree, id);

        let (now, closed, level) = (self.now(), self.is_closed(id), &self.tree[id]);
        let (limit, in_flight) = (level.limit(), level.in_flight());
        let pools = self.tree.member_of(id).iter().map(|(pool, _)| self.tree[*pool].waiting);
        let waiting = pools.fold(level.waiting, Load::plus);
        let mut demand = Demand::new(level.rules(), waiting, limit, in_flight);
        demand.closed = closed;
        demand.call_length = level.call_length(now);
        self.supply(id).report(now, &mut demand);
        demand
    }

    /// Starts the waiters that the supply now allows, and refuses those that it never will: all of
    /// them if it is cut off, and otherwise those under `shed` that have asked in vain.
    pub fn resupplied(&mut self, id: LevelId) {
        let now = self.now();
        if self.supply(id).is_unavailable(now) {
            return self.refuse_hopeless(id);
        }
        self.dispatcher.dispatch_from(&mut self.tree, id);
        let mut asking = Vec::new();
        for level in self.tree.with_waiters(id) {
            if self.tree[level].rules().policy == Policy::Shed {
                self.tree[level].queue.ending_by(NEVER, None, &mut asking);
            }
        }
        for ticket in asking {
            let (at, block) = self.dispatcher.obstacle(&mut self.tree, ticket);
            let supply =
                self.tree[at].constraints.supply.as_ref().filter(|_| block.awaits_supplier);
            if supply.is_none_or(|supply| !supply.is_worth_asking(now)) {
                self.dispatcher.refuse(&mut self.tree, ticket, at, block.reason);
            }
        }
        self.dispatcher.dispatch(&mut self.tree);
    }

    /// Whether a store may since have given a running call's slots to another replica.
    #[inline]
    pub fn is_lease_lost(&self, id: LevelId, hold: &Hold) -> bool {
        let levels = self.tree.path(id).map(|(at, _)| at).chain(hold.member);
        let mut supplies = levels.filter_map(|at| self.tree[at].constraints.supply.as_ref());
        supplies.any(|supply| supply.is_lost(self.now(), hold.since.map_or(0, u64::from)))
    }
}

//! What a gate's engine is told about a [`DirectStore`].

use std::time::Duration;

use super::Engine;
use crate::{
    call::LevelId,
    constraint::Constraint,
    rejected::Scope,
    settings::Abandon,
    supply::{DirectStore, direct::DirectSupply},
};

impl Engine {
    /// From now on the gate starts only the calls that `store` grants. Returns false, and changes
    /// nothing, if it is already shared. The gate must not be removed before it is detached.
    pub fn attach_direct(
        &mut self,
        id: LevelId,
        scope: Scope,
        store: Box<dyn DirectStore>,
    ) -> bool {
        let (now, level) = (self.now(), &mut self.tree[id]);
        if level.scope() != Scope::Process {
            return false;
        }
        let mut supply = Box::new(DirectSupply::new(store, scope));
        supply.configure(now, level.rules());
        level.constraints.direct = Some(supply);
        self.direct.push(id);
        // The store must know the limit before it is asked for anything.
        self.publish_usage();
        self.review_direct(id);
        true
    }

    /// Closes the gate, and lets go of its store.
    pub fn detach_direct(&mut self, id: LevelId) {
        self.close(id);
        self.publish_usage();
        self.direct.retain(|other| *other != id);
        self.tree[id].constraints.direct = None;
    }

    /// Asks the store again for the waiter whose turn it is.
    pub fn review_direct(&mut self, id: LevelId) {
        self.tree[id].constraints.direct.iter_mut().for_each(|it| it.begin_review());
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// How long the gate's calls must be assumed to run on, if its process ended now.
    pub fn unseen_length(&self, id: LevelId) -> Duration {
        let level = &self.tree[id];
        if level.rules().settings().on_abandon == Some(Abandon::Cancel) {
            return Duration::ZERO;
        }
        let direct = level.constraints.direct.as_ref();
        let running = direct.map_or(0, |it| it.running_calls_length(self.now(), &level.lengths));
        let running = Duration::from_nanos(running.min(level.rules().call_timeout()));
        level.call_length(self.now()).max(running)
    }

    /// Tells each [`DirectStore`] what its gate now uses. Call it after every change.
    #[inline]
    pub fn publish_usage(&mut self) {
        if !self.direct.is_empty() {
            self.publish_to_each();
        }
    }

    #[inline(never)]
    fn publish_to_each(&mut self) {
        for id in &self.direct {
            let direct = self.tree[*id].constraints.direct.as_ref();
            let length = direct.filter(|it| it.owes_length).map(|_| self.unseen_length(*id));
            let (closed, level) = (self.is_closed(*id), &mut self.tree[*id]);
            let (in_flight, queued) = (level.in_flight(), level.waiting.calls);
            level
                .constraints
                .direct
                .iter_mut()
                .for_each(|it| it.publish(in_flight, queued, closed, length));
        }
    }
}

//! Parts of a gate: lines of its calls that each wait for quotas of their own.
//!
//! A part is a level within its *whole*, so its backlog and its pauses hold up no other part. To its
//! callers it is the whole itself: it waits by the whole's rules, counts against the whole's bound
//! on the queue, and is refused in the whole's name.

use super::Engine;
use crate::{
    call::{Hold, LevelId},
    constraint::{Constraint, quota::Quotas},
    key::Key,
    queue::Position,
    quota::{Quota, QuotaReading},
    rejected::Reason,
    time::{NEVER, Nanos},
};

impl Engine {
    /// Adds a part to a gate. If it `expects_quotas`, it starts slowly until it has had an answer.
    pub fn add_part(&mut self, whole: LevelId, expects_quotas: bool) -> LevelId {
        let (now, rules) = (self.now(), self.rules(whole).for_part());
        let mut quotas = Box::new(Quotas::new(expects_quotas));
        quotas.configure(now, &rules);
        let id = self.add_level(self.tree[whole].name().clone(), Some(whole), rules);
        self.tree[id].constraints.quotas = Some(quotas);
        id
    }

    /// Tells a part what the answer to one of its running calls says of the dependency's quotas, and
    /// whether the call `was_refused` for want of one. It must come before the call is settled.
    pub fn read_quotas(
        &mut self,
        id: LevelId,
        hold: &Hold,
        mut readings: &[QuotaReading],
        was_refused: bool,
    ) {
        let now = self.now();
        if let Some(member) = hold.member
            && let Some(quotas) = &mut self.tree[member].constraints.member_quotas
        {
            quotas.read(now, hold, std::mem::take(&mut readings), was_refused);
            self.dispatcher.dispatch_from(&mut self.tree, member);
        }
        if let Some(quotas) = &mut self.tree[id].constraints.quotas {
            quotas.read(now, hold, readings, was_refused);
            self.dispatcher.dispatch_from(&mut self.tree, id);
        }
    }

    /// Has a pool's member learn the quotas of its own calls, in place of the pool's parts.
    pub fn learn_member_quotas(&mut self, id: LevelId, is_per_key: bool) {
        self.tree[id].constraints.member_quotas.get_or_insert_default().is_per_key = is_per_key;
    }

    /// Pauses one kind of call at a member that learns quotas, or else the key or the whole member.
    pub fn pause_kind(&mut self, id: LevelId, kind: Key, key: Option<Key>, length: Nanos) {
        let until = self.now().saturating_add(length).min(NEVER - 1);
        let quotas = self.tree[id].constraints.member_quotas.as_mut();
        match quotas.is_some_and(|quotas| quotas.pause(kind, key, until)) {
            true => self.dispatcher.dispatch_from(&mut self.tree, id),
            false => self.pause(id, key, length),
        }
    }

    /// The quotas that a part or a member has learned.
    pub fn quotas(&self, id: LevelId) -> Vec<Quota> {
        let (now, constraints) = (self.now(), &self.tree[id].constraints);
        let as_member = constraints.member_quotas.iter().flat_map(|it| it.list(now));
        constraints.quotas.iter().flat_map(|it| it.list(now)).chain(as_member).collect()
    }

    /// Passes a gate's new rules on to its parts.
    pub(super) fn configure_parts(&mut self, whole: LevelId) {
        let rules = self.rules(whole).for_part();
        for part in self.tree.parts(whole) {
            self.configure(part, rules.clone());
        }
    }

    /// Keeps the waiters of a gate and its parts within the gate's bound, after a newcomer has
    /// joined level `asked` at `position`. Says why the newcomer is refused, if it is.
    pub(super) fn bound_queue(
        &mut self,
        asked: LevelId,
        position: Position,
    ) -> Option<(LevelId, Reason)> {
        let (now, whole) = (self.now(), self.tree.whole(asked));
        let bound = self.rules(whole).queue;
        let parts = self.tree.parts(whole);
        let lines = || parts.iter().copied().chain([whole]);
        if lines().map(|id| self.tree[id].queue.bounded()).sum::<usize>() <= bound {
            return None;
        }
        let others = lines().filter(|id| *id != asked && self.tree[*id].queue.bounded() > 0);
        let mut worst = (self.tree[asked].queue.crowding(None), asked);
        for id in others {
            worst = worst.min((self.tree[id].queue.crowding(None), id));
        }
        let displaced = if worst.1 == asked {
            self.tree[asked].queue.first_to_displace(now, Some(position))
        } else if worst.0 < self.tree[asked].queue.crowding(Some(position)) {
            self.tree[worst.1].queue.first_to_displace(now, None)
        } else {
            None
        };
        let Some(displaced) = displaced else { return Some((whole, Reason::QueueFull)) };
        self.dispatcher.refuse(&mut self.tree, displaced, whole, Reason::Displaced);
        self.dispatcher.dispatch(&mut self.tree);
        None
    }
}

//! Starting the waiters whose turn it is.
//!
//! A level whose state has changed is *marked*: put in `changed`.
//!
//! `dispatch` *reviews* the marked levels, innermost first. A review finds the waiter whose turn it
//! is and, if the level has room for it, offers it to the level outside, which is marked in turn.
//! The outermost level starts it. So a grant costs as much as the tree is deep, however many gates
//! it has. A member that is marked marks its pools, and a pool has room when one of its members has.

use std::cmp::Reverse;

use super::{Dispatcher, Due};
use crate::{
    call::LevelId,
    queue::{Offer, Scarce},
    rejected::Reason,
    review::Review,
    time::NEVER,
    tree::Tree,
    waiter::{State, Ticket, Waiter},
};

/// The most lanes that miss their turn for one admission, which keeps its cost constant.
const MOST_SKIPS: usize = 16;

impl Dispatcher {
    /// Starts every waiter that can start. Each change to the engine ends with this.
    pub fn dispatch(&mut self, tree: &mut Tree) {
        loop {
            while let Some(id) = self.changed.pop() {
                self.pass_on_review(tree, id);
            }
            if let Some(first) = self.ready.pop() {
                self.grant_longest_waiting(tree, first);
            } else if let Some(suspect) = self.suspects.pop() {
                self.break_deadlock(tree, suspect);
            } else {
                return;
            }
        }
    }

    #[inline(always)]
    fn pass_on_review(&mut self, tree: &mut Tree, id: LevelId) {
        if !tree.member_of(id).is_empty() {
            tree.refresh_member(id);
            for &(pool, _) in
                tree.member_of(id).iter().filter(|(it, _)| tree[*it].waiting.calls > 0)
            {
                self.mark(tree, pool);
            }
        }
        let offer = self.review(tree, id);
        let old = std::mem::replace(&mut self.reviews[id.index()].offer, offer);
        if let Some(outer) = tree.outer(id) {
            tree[outer].queue.replace_offer(old, offer);
            self.mark(tree, outer);
        } else if offer.is_some() {
            self.ready.push(id);
        }
        // A suspect's slots may all be held by calls that are waiting for calls of their own.
        if self.nested.could_hold(tree[id].in_flight()) && self.suspects.last() != Some(&id) {
            self.suspects.push(id);
        }
    }

    /// Several outermost levels are ready at once when their pools share a member that has come
    /// free. It goes to the highest priority, and then to whoever arrived first.
    #[inline(always)]
    fn grant_longest_waiting(&mut self, tree: &mut Tree, first: LevelId) {
        let claim = |reviews: &[Review], id: LevelId| {
            reviews[id.index()].offer.map(|it| (Reverse(it.lane.priority), it.ticket, id))
        };
        let mut best = claim(&self.reviews, first);
        while let Some(other) = self.ready.pop() {
            best = best.into_iter().chain(claim(&self.reviews, other)).min();
            // Both are reviewed again, since the winner may take the other's member.
            self.mark(tree, first);
            self.mark(tree, other);
        }
        if let Some((_, ticket, outermost)) = best {
            self.grant(tree, ticket, outermost);
        }
    }

    /// The waiter whose turn it is at this level, if the level has room for it.
    #[inline(always)]
    fn review(&mut self, tree: &mut Tree, id: LevelId) -> Option<Offer> {
        let level = &mut tree[id];
        if level.queue.is_empty() {
            return None;
        }
        if level.in_flight() >= level.limit() {
            level.scarce = (self.now, Scarce::SlotTime);
            return None;
        }
        let head = self.head(tree, id)?;
        let call = &self.waiters[head.ticket].call;
        // A part offers no call that the members' quotas stop, so that its pool's other parts go on.
        let set_aside = tree.set_aside_by_members(self.now, id, call).filter(|(at, _)| *at != id);
        let level = &mut tree[id];
        let has_cost = call.cost > 0;
        let block = match level.blocked_by(self.now, call).or(set_aside.map(|(_, block)| block)) {
            Some(block) => block,
            None if level.members.is_none() => return Some(head),
            None => match self.choose_member(tree, id, head.ticket) {
                Ok(_) => return Some(head),
                Err(block) => block,
            },
        };
        let level = &mut tree[id];
        level.scarce = match block.reason {
            Reason::RateLimited if has_cost => (self.now, Scarce::Cost),
            Reason::RateLimited => (self.now, Scarce::Starts),
            Reason::Full => (self.now, Scarce::SlotTime),
            _ => level.scarce,
        };
        self.alert_supplier(id, level);
        // A review that comes too early does no harm: it names the next.
        let due = &mut self.reviews[id.index()].due;
        if let Some(until) = block.until.filter(|until| *due <= self.now || until < due) {
            *due = until;
            self.schedule(until, Due::Level(id));
        }
        None
    }

    /// The first waiter at this level that is still wanted and whose key may run.
    #[inline(always)]
    fn head(&mut self, tree: &mut Tree, id: LevelId) -> Option<Offer> {
        let (now, mut skips) = (self.now, 0);
        loop {
            let level = &tree[id];
            // While callers are giving up, a lane too long to be served in time goes newest first.
            let newest_first = level.is_newest_first(now) && !level.head_keeps_up();
            let head = level.queue.head(newest_first)?;
            let Waiter { level: asked, ref call, arrived, expires, .. } = self.waiters[head.ticket];
            let set_aside = tree.set_aside_by_members(now, asked, call);
            // A key that waits for a quota keeps its turn, or keys with smaller calls would starve it.
            let paused = set_aside.filter(|(_, block)| block.reason == Reason::Paused);
            let key_block = call.key.and_then(|key| {
                Some((key, tree.find_on_path(asked, |it| it.key_blocked_by(now, call)).or(paused)?))
            });
            let is_withdrawn = set_aside.is_some_and(|(pool, _)| pool != asked);

            if asked != id && (expires < now || key_block.is_some() || is_withdrawn) {
                // The offer is out of date. Its level is reviewed, and after that this one again.
                self.mark(tree, asked);
                return None;
            } else if expires < now {
                self.expire(tree, head.ticket);
            } else if let Some((key, (at, block))) = key_block {
                tree[id].queue.park_head();
                self.alert_supplier(at, &mut tree[at]);
                let until = block.until.unwrap_or(NEVER);
                if self.reviews[at.index()].parked.park(key, until) {
                    self.schedule(until, Due::Key(at, key));
                }
            } else if newest_first
                && skips < MOST_SKIPS.min(tree[id].queue.lanes_in_rotation() - 1)
                && tree[id].should_miss_turn(call, now - arrived)
            {
                // Its caller is about to give up, or its key already has its part of the slots.
                skips += 1;
                tree[id].queue.send_back(head.lane);
            } else {
                return Some(head);
            }
        }
    }

    /// Starts the waiter that the level `outermost` has room for.
    #[inline(always)]
    fn grant(&mut self, tree: &mut Tree, ticket: Ticket, outermost: LevelId) {
        let Waiter { level: id, call, arrived, deadline, .. } = self.waiters[ticket];
        let (now, waited) = (self.now, arrived < self.now);
        // An inner level may have lost its room since it made its offer, as when a lease ends.
        if id != outermost && tree.blocked_by(now, id, &call).is_some() {
            return self.mark(tree, id);
        }
        // Its deadline is nearer than even a quick call takes, so it would run for nothing. A call
        // that did not wait is always given its chance.
        if waited && deadline != NEVER && deadline.saturating_sub(now) <= tree[id].lengths.quick() {
            return self.refuse(tree, ticket, id, Reason::Deadline);
        }
        let mut member = None;
        if let Some(pool) = tree.pool(id) {
            let Ok(index) = self.choose_member(tree, pool, ticket) else {
                return self.mark(tree, id);
            };
            member = tree[pool].members.as_mut().map(|members| members.take(index));
        }
        let (mut latest, mut scarce) = tree[id].scarce;
        tree.along_path(id, |_, level| {
            if level.scarce.0 >= latest {
                (latest, scarce) = level.scarce;
            }
        });
        tree.along_path(
            id,
            #[inline(always)]
            |at, level| {
                level.queue.charge(&call, scarce);
                level.start(now, &call, waited);
                self.alert_supplier(at, level);
            },
        );
        self.dequeue(tree, ticket);
        if let Some(member) = member {
            tree[member].start(now, &call, waited);
            self.alert_supplier(member, &mut tree[member]);
            self.mark(tree, member);
        }
        self.answer(ticket, State::Granted(now, member));
    }
}

//! Starting the waiters whose turn it is.

use std::cmp::Ordering;

use super::{
    Engine, LevelId, NEVER, Nanos, ROOT, WaiterId,
    keys::Parked,
    queue::Turn,
    waiter::{State, Waiter},
};
use crate::Reason;

/// The most lanes that miss their turn for one admission, which keeps its cost constant.
const MOST_SKIPS: usize = 16;

#[derive(Clone, Copy)]
struct Candidate {
    waiter: WaiterId,
    turn: Turn,
}

/// The soonest time at which a waiter's obstacle ends, and the waiter if it is known.
type Soonest = (Nanos, Option<WaiterId>);

impl Engine {
    /// Starts every waiter that can start. Each change to the engine ends with this.
    pub(super) fn dispatch(&mut self) {
        while self.levels[ROOT].could_start_a_waiter() || !self.nesting.is_empty() {
            let mut soonest = (NEVER, None);
            match self.next(ROOT, &mut soonest) {
                Some(candidate) => self.grant(candidate.waiter),
                None => {
                    self.set_alarm(soonest);
                    if self.nesting.is_empty() || !self.break_deadlock() {
                        return;
                    }
                }
            }
        }
    }

    /// The waiter whose turn it is at this level, if this level and those below have room for it.
    fn next(&mut self, id: LevelId, soonest: &mut Soonest) -> Option<Candidate> {
        let level = &mut self.levels[id];
        if !level.could_start_a_waiter() {
            return None;
        }
        level.keys.expire(self.now);
        self.unpark_freed(id);

        let mut best = self.own_head(id);
        for index in 0..self.levels[id].children.len() {
            let inner = self.next(self.levels[id].children[index], soonest);
            best = best.into_iter().chain(inner).min_by(|a, b| self.precedence(*a, *b));
        }

        let level = &mut self.levels[id];
        let mut note =
            |at: Option<Nanos>, waiter| *soonest = (*soonest).min((at.unwrap_or(NEVER), waiter));
        note(level.keys.next_review(), None);
        let best = best?;
        let Some(block) = level.block(self.now, &self.waiters[best.waiter].call) else {
            return Some(best);
        };
        note(block.until, Some(best.waiter));
        self.alert_supplier(id);
        None
    }

    /// Among levels: priority, then turns among keys, and arrival order within a key.
    fn precedence(&self, a: Candidate, b: Candidate) -> Ordering {
        let (first, second) = (&self.waiters[a.waiter], &self.waiters[b.waiter]);
        let by_priority = second.call.priority.cmp(&first.call.priority);
        if first.call.key == second.call.key {
            by_priority.then(first.ticket.cmp(&second.ticket))
        } else {
            by_priority.then(a.turn.cmp(&b.turn))
        }
    }

    /// The first waiter in this level's own queue that is still wanted and whose key may run.
    fn own_head(&mut self, id: LevelId) -> Option<Candidate> {
        let (now, mut skips) = (self.now, 0);
        loop {
            let level = &self.levels[id];
            let newest_first = level.is_newest_first(now) && !self.head_keeps_up(id);
            let (head, turn) = level.queue.head(newest_first)?;
            let waiter = &self.waiters[head];
            let call = &waiter.call;

            if waiter.expires < now {
                self.expire(head);
            } else if let Some(key) = call.key
                && let Some((at, block)) =
                    self.first_on_path(id, |level| level.key_block(now, call))
            {
                let lane = Parked { level: id, key, priority: call.priority };
                self.levels[id].queue.park_head();
                self.levels[at].keys.park(lane, block.until);
            } else if newest_first
                && skips < MOST_SKIPS.min(level.queue.lanes_in_rotation() - 1)
                && self.should_miss_turn(id, head)
            {
                skips += 1;
                let turn = self.tick();
                self.levels[id].queue.skip_head(turn);
            } else {
                return Some(Candidate { waiter: head, turn });
            }
        }
    }

    /// Whether the lane whose turn it is, one among several, is short enough for its turns to serve
    /// all of it in time. It is then no part of the overload, and keeps its order and its turn.
    fn head_keeps_up(&self, id: LevelId) -> bool {
        let level = &self.levels[id];
        let lanes = level.queue.lanes_in_rotation() as u64;
        let Some(State::Queued(place)) =
            level.queue.head(false).map(|(oldest, _)| &self.waiters[oldest].state)
        else {
            return false;
        };
        let hold = level.holds.mean().unwrap_or(0);
        let turns = level.queue.lane_load(*place).weight.saturating_mul(lanes);
        lanes > 1 && level.surge.can_wait(hold.saturating_mul(turns) / level.limit() as u64, hold)
    }

    /// In a surge, whether this waiter's caller is about to leave, or its key already runs an
    /// equal share of the limit.
    fn should_miss_turn(&self, id: LevelId, head: WaiterId) -> bool {
        let (level, waiter) = (&self.levels[id], &self.waiters[head]);
        let running = waiter.call.key.map_or(0, |key| level.keys.running(key));
        running >= level.limit().div_ceil(level.queue.lanes_in_rotation())
            || level.surge.is_stale(self.now - waiter.arrived, level.holds.mean().unwrap_or(0))
    }

    #[inline(always)]
    pub(super) fn unpark_freed(&mut self, id: LevelId) {
        while let Some(lane) = self.levels[id].keys.freed.pop() {
            if let Some(level) = self.levels.get_mut(lane.level) {
                level.queue.unpark(lane.key, lane.priority);
            }
        }
    }

    /// Whether it would be started only to be thrown away.
    pub(super) fn is_too_late(&self, waiter: &Waiter) -> bool {
        waiter.deadline != NEVER
            && waiter.deadline.saturating_sub(self.now) <= self.levels[waiter.level].holds.quick()
    }

    fn grant(&mut self, id: WaiterId) {
        let (waiter, now) = (&self.waiters[id], self.now);
        let (level, call, waited) = (waiter.level, waiter.call, waiter.arrived < now);
        // A call that did not wait is never guessed at.
        if waited && self.is_too_late(waiter) {
            return self.refuse(id, level, Reason::Deadline);
        }
        let (hands_over, turn) = (self.may_hand_over(waiter), self.tick());
        self.dequeue(id, Some(turn));
        self.along_path(level, |level| level.start(now, &call, waited));
        if hands_over {
            self.hand_over(id);
        } else {
            let since = (!self.levels[level].lender.is_stale(now)).then_some(now);
            self.waiters[id].state = State::Granted(since);
        }
    }

    /// An alarm that rings too early is left as it is: it is set again when it rings.
    fn set_alarm(&mut self, (at, waiter): Soonest) {
        if at == NEVER || self.alarm.is_some_and(|(_, set)| self.now < set && set <= at) {
            return;
        }
        if let Some(keeper) =
            waiter.or_else(|| self.levels.iter().find_map(|(_, level)| level.queue.any()))
        {
            self.alarm = Some((keeper, at));
            self.nudge(keeper);
        }
    }
}

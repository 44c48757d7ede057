//! A call arrives: it starts, waits or is refused.

use super::Engine;
use crate::{
    call::{Call, Hold, LevelId, Load, Patience},
    constraint::Constraint,
    queue::{LaneId, Position},
    rejected::{Reason, Rejected},
    settings::Policy,
    time::{MILLISECOND, NEVER, Nanos},
    waiter::{State, Ticket, Waiter},
};

/// How soon a call on its parent's slot asks again, when nobody knows how long its obstacle lasts.
const ASK_AGAIN: Nanos = 10 * MILLISECOND;

/// What became of a call when it arrived.
#[derive(Debug)]
pub enum Arrival {
    /// It may run, and must be [released](Engine::release).
    Admitted(Hold),
    /// It may not.
    Refused(Rejected),
    /// It waits. It must [`collect`](Engine::collect) its answer or [`leave`](Engine::leave).
    Queued(Ticket),
}

impl Engine {
    /// Brings a call to a gate.
    #[inline(always)]
    pub fn arrive(&mut self, id: LevelId, call: &Call, patience: Patience) -> Arrival {
        let now = self.now();
        let obstacle = self.tree.find_on_path(
            id,
            #[inline(always)]
            |level| {
                let is_clear = level.queue.is_empty()
                    && level.members.is_none()
                    && level.constraints.permanent_rejection(now, call).is_none()
                    && level.constraints.bytes.has_room(call, level.waiting)
                    && level.key_blocked_by(now, call).is_none()
                    && level.blocked_by(now, call).is_none();
                (!is_clear).then_some(())
            },
        );
        if obstacle.is_some() || patience.finish_within == 0 {
            return self.arrive_at_obstacle(id, call, patience);
        }
        Arrival::Admitted(self.start_at_once(id, call))
    }

    #[inline(always)]
    fn start_at_once(&mut self, id: LevelId, call: &Call) -> Hold {
        let now = self.now();
        self.tree.along_path(
            id,
            #[inline(always)]
            |at, level| {
                level.start(now, call, false);
                self.dispatcher.alert_supplier(at, level);
                level.tally.admitted(0);
            },
        );
        Hold::new(call, now)
    }

    #[inline(never)]
    fn arrive_at_obstacle(&mut self, id: LevelId, call: &Call, patience: Patience) -> Arrival {
        let wait = self.tree[self.tree.whole(id)].longest_wait(call).min(patience.max_wait);
        if let Some((at, reason)) = self.refusal_without_queueing(id, call, patience, wait) {
            let mut rejected = self.dispatcher.reject(&mut self.tree, id, at, call, reason);
            rejected.retry_after_ms.take_if(|_| reason == Reason::Deadline);
            return Arrival::Refused(rejected);
        }

        let arrived = self.now();
        let deadline = arrived.saturating_add(patience.finish_within);
        let start_by = deadline.min(arrived.saturating_add(patience.start_within));
        let (expires, state) = (start_by.min(arrived.saturating_add(wait)), State::Queued(0));
        let waiter = Waiter { level: id, call: *call, arrived, deadline, start_by, expires, state };
        let (ticket, position) = self.dispatcher.enqueue(&mut self.tree, waiter);

        if self.is_queued(ticket) {
            let refusal = match wait {
                0 => self.shed(ticket, patience.max_wait),
                _ => self.futility(ticket, position).or_else(|| self.make_room(ticket, position)),
            };
            if let Some((at, reason)) = refusal {
                self.dispatcher.refuse(&mut self.tree, ticket, at, reason);
                self.dispatcher.dispatch(&mut self.tree);
            }
        }
        if self.is_queued(ticket) {
            self.dispatcher.keep(&self.tree, ticket);
            return Arrival::Queued(ticket);
        }
        self.answer_at_once(ticket)
    }

    #[inline(never)]
    fn answer_at_once(&mut self, ticket: Ticket) -> Arrival {
        let answer = self.collect(ticket).expect("the waiter is no longer queued");
        self.dispatcher.forget_event(ticket);
        answer.map_or_else(Arrival::Refused, Arrival::Admitted)
    }

    #[inline]
    fn is_queued(&self, ticket: Ticket) -> bool {
        matches!(self.dispatcher.waiter(ticket).state, State::Queued(_))
    }

    #[inline]
    fn permanent_rejection(&mut self, id: LevelId, call: &Call) -> Option<(LevelId, Reason)> {
        let now = self.now();
        self.tree.find_on_path(id, |level| level.constraints.permanent_rejection(now, call))
    }

    /// Why a call that may wait for `wait` is refused, where its place in the queue cannot matter.
    #[inline]
    fn refusal_without_queueing(
        &mut self,
        id: LevelId,
        call: &Call,
        patience: Patience,
        wait: Nanos,
    ) -> Option<(LevelId, Reason)> {
        if let Some(refusal) = self.permanent_rejection(id, call) {
            return Some(refusal);
        }
        if let Some(pool) = self.tree.pool(id) {
            let (now, members) = (self.now(), self.tree[pool].members.iter());
            let never = |member| self.tree[member].constraints.permanent_rejection(now, call);
            let mut reasons = members.flat_map(|members| members.levels()).map(never);
            if let Some(reason) = reasons.try_fold(Reason::Unavailable, |_, reason| reason) {
                return Some((pool, reason));
            }
        }
        if patience.finish_within == 0 {
            return Some((id, Reason::Deadline));
        }
        if call.bytes > 0
            && (wait == 0 || !call.patient)
            && let Some((at, _)) =
                self.tree.path(id).find(|(_, it)| !it.constraints.bytes.has_room(call, it.waiting))
        {
            return Some((at, Reason::Bytes));
        }
        if wait > 0 {
            return None;
        }
        let (at, block) = self.tree.blocked_by(self.now(), id, call)?;
        (!block.awaits_supplier).then_some((at, block.reason))
    }

    /// Refuses a newcomer that is not to wait, unless all that it lacks is the supplier's answer.
    fn shed(&mut self, ticket: Ticket, max_wait: Nanos) -> Option<(LevelId, Reason)> {
        let (at, block) = self.dispatcher.obstacle(&mut self.tree, ticket);
        let (now, call) = (self.now(), self.dispatcher.waiter(ticket).call);
        let level = &mut self.tree[at];
        let context = level.context(now);
        let could_fit = context.in_flight as u64 + level.waiting.weight <= context.limit as u64;
        let asking =
            level.constraints.supply.as_mut().filter(|_| block.awaits_supplier && could_fit);
        let wait = asking.map_or(0, |supply| supply.time_to_ask(context, &call, max_wait));
        self.dispatcher.alert_supplier(at, level);
        if wait == 0 {
            return Some((at, block.reason));
        }
        self.dispatcher.set_expiry(&mut self.tree, ticket, now.saturating_add(wait));
        None
    }

    /// Why a newcomer cannot start before its wait ends. Only the waiters that are sure to go first
    /// are counted: those of its own lane.
    #[inline]
    fn futility(&mut self, ticket: Ticket, position: Position) -> Option<(LevelId, Reason)> {
        let Waiter { level: id, call, deadline, expires, .. } = *self.dispatcher.waiter(ticket);
        if call.patient && self.tree.path(id).any(|(at, _)| self.dispatcher.was_found_stuck(at)) {
            let (at, _) = self.dispatcher.obstacle(&mut self.tree, ticket);
            if self.dispatcher.was_found_stuck(at) && self.tree[id].rules().policy != Policy::Block
            {
                return Some((at, Reason::Timeout));
            }
        }
        let (now, own) = (self.now(), &self.tree[id]);
        let mut ahead = Load::default();
        if !own.is_newest_first(now) {
            ahead = own.queue.lane_load(position);
            ahead.subtract(&call);
        }
        self.tree.path(id).filter(|_| expires != NEVER).find_map(|(at, level)| {
            let timed = level.not_before(now, &call, ahead, ahead).filter(|&(ready, reason)| {
                ready > expires || (ready == expires && reason == Reason::Paused)
            });
            let is_too_slow = || {
                // Whole rounds of quick calls: the calls running now may be about to end.
                let rounds = ahead.weight / level.capacity().max(1) as u64;
                let queueing = level.lengths.quick().saturating_mul(rounds);
                queueing.saturating_add(own.lengths.quick()) > deadline - now
            };
            let late = || (deadline != NEVER && is_too_slow()).then_some(Reason::Deadline);
            Some((at, timed.map(|(_, reason)| reason).or_else(late)?))
        })
    }

    /// Keeps the queue within its bound, by displacing another waiter or refusing the newcomer.
    #[inline]
    fn make_room(&mut self, ticket: Ticket, position: Position) -> Option<(LevelId, Reason)> {
        let (now, &Waiter { level: id, call, .. }) = (self.now(), self.dispatcher.waiter(ticket));
        let paused =
            |key| self.tree.path(id).filter_map(move |(_, it)| it.key_paused_until(now, key));
        if let Some(until) = call.key.and_then(|key| paused(key).max()) {
            self.tree[id].queue.note_paused(LaneId::of(&call), until);
        }
        let whole = &self.tree[self.tree.whole(id)];
        if call.patient || call.refused_by.is_some() || whole.waiting.calls <= whole.rules().queue {
            return None;
        }
        self.bound_queue(id, position)
    }

    /// Admits a call that takes no slot, because it runs on its parent's. Its hold is not released.
    ///
    /// # Errors
    ///
    /// Says when the pauses and rates may allow the call, or `None` if they never will.
    pub fn start_on_parents_slot(
        &mut self,
        id: LevelId,
        call: &Call,
    ) -> Result<Hold, Option<Nanos>> {
        if self.permanent_rejection(id, call).is_some() {
            return Err(None);
        }
        let (now, call) = (self.now(), Call { weight: 0, bytes: 0, ..*call });
        let Some((at, block)) = self.tree.blocked_by(now, id, &call) else {
            return Ok(self.start_at_once(id, &call));
        };
        self.dispatcher.alert_supplier(at, &mut self.tree[at]);
        Err(Some(block.until.unwrap_or(now + ASK_AGAIN)))
    }
}

//! A call arrives: it starts, waits or is refused.

use super::{
    Block, Call, Engine, Hold, LevelId, NEVER, Nanos, ROOT, Ticket, WaiterId,
    level::Level,
    nanos,
    queue::{Load, Place},
    waiter::State,
};
use crate::{Policy, Reason, Rejected};

pub(crate) enum Arrival {
    Admitted(Hold),
    Refused(Rejected),
    Queued(Ticket),
}

impl Engine {
    /// `time_left` is what remains of the call's own deadline. `max_wait` shortens the policy's wait.
    pub fn arrive(
        &mut self,
        id: LevelId,
        call: &Call,
        time_left: Nanos,
        max_wait: Nanos,
    ) -> Arrival {
        let now = self.now;
        if let Some((at, reason)) = self.first_on_path(id, |level| level.bar(now, call)) {
            return Arrival::Refused(self.reject(id, at, call, reason));
        }
        if time_left == 0 {
            let rejected = self.reject(id, id, call, Reason::Deadline);
            return Arrival::Refused(Rejected { retry_after_ms: None, ..rejected });
        }
        let wait = match self.levels[id].rules.policy {
            Policy::Shed => 0,
            Policy::Timeout(wait) if !call.patient => nanos(wait).min(max_wait),
            Policy::Timeout(_) | Policy::Block => max_wait,
        };
        let short_of_bytes = self.short_of_bytes(id, call);

        if short_of_bytes.is_none() && self.levels[ROOT].waiting.calls == 0 {
            match self.block(id, call) {
                None => {
                    self.along_path(id, |level| {
                        level.start(now, call, false);
                        level.tally.queue_delay.record(0, 1);
                    });
                    return Arrival::Admitted(Hold::new(call, now));
                }
                Some((at, block)) if wait == 0 && !block.supplied => {
                    return Arrival::Refused(self.reject(id, at, call, block.reason));
                }
                Some(_) => {}
            }
        }
        if let Some(at) = short_of_bytes.filter(|_| wait == 0 || !call.patient) {
            return Arrival::Refused(self.reject(id, at, call, Reason::Bytes));
        }

        let deadline = now.saturating_add(time_left);
        let (ticket, place) =
            self.enqueue(id, call, deadline, deadline.min(now.saturating_add(wait)));
        let waiter = ticket.id;
        // A newcomer changes nothing for a full gate.
        if self.levels[ROOT].could_start_a_waiter() {
            self.dispatch();
        }
        if matches!(self.waiters[waiter].state, State::Queued(_)) {
            let refusal =
                if wait == 0 { self.shed(waiter, max_wait) } else { self.make_room(waiter, place) };
            let Some((at, reason)) = refusal else { return Arrival::Queued(ticket) };
            self.refuse(waiter, at, reason);
            self.dispatch();
        }
        match self.collect(ticket) {
            Some(Ok(hold)) => Arrival::Admitted(hold),
            Some(Err(rejected)) => Arrival::Refused(rejected),
            None => Arrival::Queued(ticket),
        }
    }

    fn short_of_bytes(&self, id: LevelId, call: &Call) -> Option<LevelId> {
        if call.bytes == 0 {
            return None;
        }
        let mut path = self.path(id);
        path.find(|(_, level)| {
            level.bytes() + u128::from(call.bytes) > u128::from(level.rules.max_bytes)
        })
        .map(|(at, _)| at)
    }

    /// The innermost level that has no room for the call, waiters aside.
    pub(super) fn block(&mut self, id: LevelId, call: &Call) -> Option<(LevelId, Block)> {
        let mut next = Some(id);
        while let Some(at) = next {
            let level = &mut self.levels[at];
            next = level.parent;
            if let Some(block) =
                level.key_block(self.now, call).or_else(|| level.block(self.now, call))
            {
                self.alert_supplier(at);
                return Some((at, block));
            }
        }
        None
    }

    /// Refuses a newcomer that is not to wait, unless all that it lacks is the supplier's answer.
    fn shed(&mut self, id: WaiterId, max_wait: Nanos) -> Option<(LevelId, Reason)> {
        let (at, block) = self.obstacle(id);
        let level = &mut self.levels[at];
        let could_fit = level.in_flight as u64 + level.waiting.weight <= level.limit() as u64;
        let asking = level.supply.as_mut().filter(|_| block.supplied && could_fit);
        match asking.map_or(0, |supply| supply.time_to_ask(self.now, level.in_flight, max_wait)) {
            0 => Some((at, block.reason)),
            wait => {
                let waiter = &mut self.waiters[id];
                waiter.expires = waiter.deadline.min(self.now.saturating_add(wait));
                None
            }
        }
    }

    /// Decides whether a newcomer may stay in the queue, and displaces another for it if need be.
    fn make_room(&mut self, id: WaiterId, place: Place) -> Option<(LevelId, Reason)> {
        if let Some(refusal) = self.wait_is_futile(id, place) {
            return Some(refusal);
        }
        let waiter = &self.waiters[id];
        let (at, level) = (waiter.level, &self.levels[waiter.level]);
        if waiter.call.patient || level.queue.bounded() <= level.rules.queue {
            return None;
        }
        let Some(displaced) = level.queue.displaced_by(place) else {
            return Some((at, Reason::QueueFull));
        };
        self.refuse(displaced, at, Reason::Displaced);
        self.dispatch();
        None
    }

    /// Counts only the waiters that are sure to go first: those of the newcomer's own lane.
    fn wait_is_futile(&self, id: WaiterId, place: Place) -> Option<(LevelId, Reason)> {
        let (waiter, now) = (&self.waiters[id], self.now);
        let timed = |(_, level): (_, &Level)| level.is_timed();
        if waiter.expires == NEVER
            || (waiter.deadline == NEVER && !self.path(waiter.level).any(timed))
        {
            return None;
        }
        let (call, own) = (&waiter.call, &self.levels[waiter.level]);
        let mut ahead = Load::default();
        if !own.is_newest_first(now) {
            ahead = own.queue.lane_load(place);
            ahead.subtract(call);
        }
        self.path(waiter.level).find_map(|(at, level)| {
            let too_slow = || {
                // Whole rounds of quick calls: the calls running now may be about to end.
                let rounds = ahead.weight / level.limit().max(1) as u64;
                let needed =
                    level.holds.quick().saturating_mul(rounds).saturating_add(own.holds.quick());
                waiter.deadline != NEVER && needed > waiter.deadline - now
            };
            if level.paused_until(call) >= waiter.expires {
                Some((at, Reason::Paused))
            } else if level
                .paced_until(now, call, ahead)
                .is_some_and(|ready| ready > waiter.expires)
            {
                Some((at, Reason::RateLimited))
            } else {
                too_slow().then_some((at, Reason::Deadline))
            }
        })
    }
}

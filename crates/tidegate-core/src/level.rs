//! One gate's part of an engine: its constraints, what runs under them, and its figures.

use std::{sync::Arc, time::Duration};

use crate::{
    call::{Call, Hold, Load, Signal},
    constraint::{Block, Constraint, Context},
    constraints::Constraints,
    distribution::Distribution,
    key::Key,
    lengths::CallLengths,
    loan::{Lender, Loan},
    members::{Members, Obstacle, Status},
    queue::{Queue, Scarce, overload::OverloadDetector},
    rejected::{Reason, Scope},
    settings::{Order, Policy, Rules},
    stats::{ByReason, Stats},
    time::{NEVER, Nanos, SECOND, nanos},
};

/// The most that a `max_wait` which was not set grows to. The model APIs' clients wait twice that.
const LONGEST_DEFAULT_WAIT: Nanos = 300 * SECOND;

/// Something that happened to an admitted call, which the engine cannot see and only counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Incident {
    /// Its caller left while it ran.
    Abandoned,
    /// Its slots came back although its work was not seen to end.
    ReleasedUnseen,
    /// It blocked its thread.
    Stall,
}

#[derive(Default)]
pub(crate) struct Tally {
    rejected: ByReason,
    left: u64,
    /// Its count is the number of admissions.
    queue_delay: Distribution,
    hold_time: Distribution,
    abandoned: u64,
    released_unseen: u64,
    stalls: u64,
}

impl Tally {
    #[inline]
    pub fn admitted(&mut self, waited: Nanos) {
        self.queue_delay.record(waited, 1);
    }

    pub fn rejected(&mut self, reason: Reason) {
        self.rejected.add(reason);
    }

    pub fn left(&mut self) {
        self.left += 1;
    }

    pub fn count(&mut self, incident: Incident) {
        *match incident {
            Incident::Abandoned => &mut self.abandoned,
            Incident::ReleasedUnseen => &mut self.released_unseen,
            Incident::Stall => &mut self.stalls,
        } += 1;
    }
}

/// The counts include the calls of the gates within this one. The queue holds only its own.
pub(crate) struct Level {
    name: Arc<str>,
    rules: Rules,
    in_flight: usize,
    peak: usize,
    /// When a call last started or ended.
    progressed: Nanos,
    lender: Lender,

    pub constraints: Constraints,
    pub waiting: Load,
    pub queue: Queue,
    /// What last held up its waiters, and when.
    pub scarce: (Nanos, Scarce),
    /// Set if it is a pool.
    pub members: Option<Box<Members>>,
    pub overload: OverloadDetector,
    pub lengths: CallLengths,
    pub tally: Tally,
}

impl Level {
    pub fn new(now: Nanos, name: Arc<str>, rules: Rules) -> Self {
        let mut constraints = Constraints::default();
        constraints.configure(now, &rules);
        Self {
            name,
            rules,
            in_flight: 0,
            peak: 0,
            progressed: now,
            lender: Lender::default(),
            constraints,
            waiting: Load::default(),
            queue: Queue::default(),
            scarce: (0, Scarce::SlotTime),
            members: None,
            overload: OverloadDetector::default(),
            lengths: CallLengths::default(),
            tally: Tally::default(),
        }
    }

    pub fn configure(&mut self, now: Nanos, rules: Rules) {
        self.constraints.configure(now, &rules);
        self.rules = rules;
    }

    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    #[inline]
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    /// The limit in force.
    #[inline]
    pub fn limit(&self) -> usize {
        self.constraints.limit()
    }

    /// The limit to show: for a pool, the sum of its members'.
    pub fn capacity(&self) -> usize {
        self.members.as_ref().map_or_else(|| self.limit(), |it| it.capacity().min(self.limit()))
    }

    /// The longest that the policy lets this call wait. By default that grows with the length of
    /// the calls, since even the first in line may have to wait for a whole one.
    #[inline]
    pub fn longest_wait(&self, call: &Call) -> Nanos {
        match self.rules.policy {
            Policy::Shed => 0,
            Policy::Block => NEVER,
            Policy::Timeout(_) if call.patient => NEVER,
            Policy::Timeout(wait) if self.rules.settings.max_wait.is_some() => nanos(wait),
            Policy::Timeout(wait) => {
                self.lengths.long().saturating_mul(2).clamp(nanos(wait), LONGEST_DEFAULT_WAIT)
            }
        }
    }

    /// A time after `now` before which this call surely cannot start behind `ahead` of all keys and
    /// `of_key` of its own, and why.
    #[inline]
    pub fn not_before(
        &self,
        now: Nanos,
        call: &Call,
        ahead: Load,
        of_key: Load,
    ) -> Option<(Nanos, Reason)> {
        (self.constraints.earliest_start(now, call, ahead, of_key))
            .or_else(|| self.members.as_ref()?.not_before(now))
    }

    /// What a pool that it is a member of needs to know of it.
    pub fn status(&self) -> Status {
        let is_healthy = self.constraints.breaker.is_healthy();
        Status { in_flight: self.in_flight, limit: self.limit(), is_healthy }
    }

    /// What keeps it, as a member of a pool, from taking this call.
    pub fn obstacle(&mut self, now: Nanos, call: &Call) -> Option<Obstacle> {
        let for_one = |block| Obstacle { block, stops_all: false };
        if let Some(reason) = self.constraints.permanent_rejection(now, call)
            && reason != Reason::Unavailable
        {
            return Some(for_one(Block::new(reason)));
        }
        let Some(block) = self.blocked_by(now, call) else {
            return self.key_blocked_by(now, call).map(for_one);
        };
        let stops_all = match block.reason {
            _ if block.awaits_supplier => false,
            Reason::Full => call.weight == 1,
            Reason::Unavailable => true,
            _ => block.until.is_some(),
        };
        Some(Obstacle { block, stops_all })
    }

    #[inline]
    pub fn is_part(&self) -> bool {
        self.constraints.quotas.is_some()
    }

    pub fn scope(&self) -> Scope {
        let own = self.constraints.direct.as_ref().map_or(Scope::Process, |direct| direct.scope);
        self.constraints.supply.as_ref().map_or(own, |supply| supply.scope())
    }

    /// The limit to name in a rejection, which another process's may have lowered.
    pub fn shared_limit(&self) -> usize {
        let shared = self.constraints.direct.as_ref().and_then(|direct| direct.store.occupancy());
        shared.map_or(usize::MAX, |shared| shared.limit).min(self.capacity())
    }

    #[inline]
    pub fn is_newest_first(&self, now: Nanos) -> bool {
        self.rules.order == Order::Auto && self.overload.is_on(now)
    }

    /// When the running calls will all count as hung, unless one ends or starts before.
    pub fn stuck_at(&self) -> Nanos {
        self.progressed.saturating_add(self.lengths.hung_after())
    }

    /// How long calls have been running with none starting or ending.
    pub fn still_for(&self, now: Nanos) -> Nanos {
        if self.in_flight > 0 { now - self.progressed } else { 0 }
    }

    /// How long any of its calls must be assumed to run on, if all were lost from sight now.
    pub fn call_length(&self, now: Nanos) -> Duration {
        let length = self.lengths.longest().max(self.still_for(now));
        Duration::from_nanos(length.min(self.rules.call_timeout()))
    }

    /// Whether the lane whose turn it is, one among several, is short enough for its turns to serve
    /// all of it in time. It is then no part of an overload, and keeps its order and its turn.
    pub fn head_keeps_up(&self) -> bool {
        let (lanes, hold) = (self.queue.lanes_in_rotation(), self.lengths.mean().unwrap_or(0));
        let turns = self.queue.head_load().weight.saturating_mul(lanes as u64);
        lanes > 1 && self.overload.can_wait(hold.saturating_mul(turns) / self.limit() as u64, hold)
    }

    /// In an overload, whether the caller of a waiter of this age is about to leave, or its key
    /// already runs an equal share of the limit.
    pub fn should_miss_turn(&self, call: &Call, age: Nanos) -> bool {
        let running = call.key.map_or(0, |key| self.constraints.keys.running(key));
        running >= self.limit().div_ceil(self.queue.lanes_in_rotation())
            || self.overload.is_stale(age, self.lengths.mean().unwrap_or(0))
    }

    pub fn key_paused_until(&self, now: Nanos, key: Key) -> Option<Nanos> {
        self.constraints.keys.paused_until(now, key)
    }

    #[inline(always)]
    pub fn context(&self, now: Nanos) -> Context {
        Context { now, in_flight: self.in_flight, limit: self.limit() }
    }

    /// What keeps this call's key from starting. That holds up no other key.
    #[inline(always)]
    pub fn key_blocked_by(&mut self, now: Nanos, call: &Call) -> Option<Block> {
        call.key?;
        self.constraints.blocks_key(self.context(now), call)
    }

    /// What keeps this call from starting. That holds up everyone behind it.
    #[inline(always)]
    pub fn blocked_by(&mut self, now: Nanos, call: &Call) -> Option<Block> {
        self.constraints.blocks(self.context(now), call)
    }

    #[inline(always)]
    pub fn start(&mut self, now: Nanos, call: &Call, waited: bool) {
        self.constraints.take(self.context(now), call, waited);
        self.in_flight += call.weight;
        self.peak = self.peak.max(self.in_flight);
        self.progressed = now;
        self.lender.count_admission(now);
        self.overload.served();
    }

    /// Learns from a call that ran. This comes just before `finish`.
    #[inline(always)]
    pub fn observe(&mut self, now: Nanos, hold: &Hold, signal: Option<Signal>) {
        self.time_hold(now, hold);
        if hold.since.is_some() {
            self.lengths.ended(now, hold, signal);
            self.show_constraints(now, hold, signal);
        }
    }

    /// Lets the constraints learn from a call that is ending.
    #[inline(always)]
    pub fn show_constraints(&mut self, now: Nanos, hold: &Hold, signal: Option<Signal>) {
        self.constraints.observe(self.context(now), hold, signal);
        if let Some(supply) = &mut self.constraints.supply
            && self.constraints.slots.take_news()
        {
            supply.note_news();
        }
    }

    #[inline(always)]
    pub fn time_hold(&mut self, now: Nanos, hold: &Hold) {
        if hold.since.is_some() {
            self.tally.hold_time.record(hold.age(now), 1);
        }
    }

    #[inline(always)]
    pub fn finish(&mut self, now: Nanos, hold: &Hold) {
        self.constraints.give_back(self.context(now), hold);
        self.queue.charge_time(now, hold);
        self.in_flight -= hold.weight;
        self.progressed = now;
    }

    /// Lends the free slots to a fast path, if the gate is busy and has nothing to decide.
    #[inline]
    pub fn lend(&mut self, now: Nanos) -> Option<Loan> {
        if self.waiting.calls > 0 || !self.lender.is_busy(now) {
            return None;
        }
        let admissions = self.constraints.spare_starts(now).min(Loan::MOST_ADMISSIONS.into());
        let most = self.limit().min(self.peak);
        let free = most.checked_sub(self.in_flight)?;
        let loan = Loan { free: free as u32, admissions: admissions as u32 };
        (admissions > 0 && most <= Loan::MOST_SLOTS as usize).then(|| self.lender.lend(loan))
    }

    /// Counts what the fast path did with its loan, of which `left` is left.
    pub fn repay(&mut self, now: Nanos, left: Loan) {
        let Some(lent) = self.lender.take_back() else { return };
        let admitted = u64::from(lent.admissions - left.admissions);
        self.in_flight = self.in_flight + lent.free as usize - left.free as usize;
        self.tally.queue_delay.record(0, admitted);
        self.constraints.take_spare_starts(now, admitted);
    }

    /// When a loan that is made now must be called in.
    pub fn loan_due(&self) -> Nanos {
        self.lender.due()
    }

    pub fn stats(&self, now: Nanos) -> Stats {
        let (tally, context) = (&self.tally, self.context(now));
        let mut stats = Stats {
            name: self.name.to_string(),
            scope: self.scope(),
            limit: self.capacity(),
            available: self.capacity().saturating_sub(self.in_flight),
            in_flight: self.in_flight,
            peak: self.peak,
            queued: self.waiting.calls,
            bytes: self.waiting.bytes.try_into().unwrap_or(u64::MAX),
            admitted: tally.queue_delay.count(),
            rejected: tally.rejected.iter().map(|(_, count)| count).sum(),
            rejected_by_reason: tally.rejected.clone(),
            left: tally.left,
            abandoned: tally.abandoned,
            released_unseen: tally.released_unseen,
            stalls: tally.stalls,
            paused_for: None,
            newest_first: self.is_newest_first(now),
            unavailable: false,
            closed: false,
            queue_delay: tally.queue_delay.clone(),
            hold_time: tally.hold_time.clone(),
        };
        self.constraints.describe(context, &mut stats);
        stats
    }
}

//! One gate's state, and whether it has room for a call.

use std::{sync::Arc, task::Waker, time::Duration};

use super::{
    Block, Call, Hold, LevelId, Nanos,
    adaptive::{Adaptive, Sample},
    holds::RecentHolds,
    keys::Keys,
    loan::Lender,
    pacer::Pacer,
    pause::Pause,
    queue::{Load, Queue},
    supply::Supply,
    surge::Surge,
};
use crate::{ByReason, Distribution, Order, Reason, Scope, Signal, Stats, settings::Rules};

pub(crate) struct Tally {
    pub(super) peak: usize,
    pub(super) rejected: ByReason,
    pub(super) left: u64,
    /// Its count is the number of admissions.
    pub(super) queue_delay: Distribution,
    hold_time: Distribution,
    pub abandoned: u64,
    pub released_unseen: u64,
    pub stalls: u64,
}

/// The counts include the calls of the gates within this one. The queue holds only its own.
pub(super) struct Level {
    pub name: Arc<str>,
    pub parent: Option<LevelId>,
    pub children: Vec<LevelId>,
    pub rules: Rules,
    pub closed: bool,

    pub in_flight: usize,
    /// Slots that count as taken, though no call here holds them.
    pub withheld: usize,
    pub running_bytes: u128,
    pub waiting: Load,
    pub waiting_bytes: u128,
    pub queue: Queue,
    pub keys: Keys,

    pub rate: Option<Pacer>,
    pub cost_rate: Option<Pacer>,
    pub pause: Option<Pause>,
    adaptive: Option<Box<Adaptive>>,
    pub supply: Option<Box<Supply>>,
    pub surge: Surge,
    pub holds: RecentHolds,

    pub lender: Lender,
    pub tally: Tally,
    /// Woken when nothing is in flight.
    pub idle_watchers: Vec<Waker>,
}

impl Level {
    pub fn new(name: Arc<str>, parent: Option<LevelId>, rules: Rules) -> Self {
        let mut level = Self {
            name,
            parent,
            children: Vec::new(),
            rules: rules.clone(),
            closed: false,
            in_flight: 0,
            withheld: 0,
            running_bytes: 0,
            waiting: Load::default(),
            waiting_bytes: 0,
            queue: Queue::new(),
            keys: Keys::new(),
            rate: None,
            cost_rate: None,
            pause: None,
            adaptive: None,
            supply: None,
            surge: Surge::default(),
            holds: RecentHolds::default(),
            lender: Lender::default(),
            tally: Tally {
                peak: 0,
                rejected: ByReason::default(),
                left: 0,
                queue_delay: Distribution::new(),
                hold_time: Distribution::new(),
                abandoned: 0,
                released_unseen: 0,
                stalls: 0,
            },
            idle_watchers: Vec::new(),
        };
        level.apply(0, rules);
        level
    }

    pub fn apply(&mut self, now: Nanos, rules: Rules) {
        self.rate = rules.rate.map(|pace| Pacer::new(pace, self.rate.as_ref(), now));
        self.cost_rate = rules.cost_rate.map(|pace| Pacer::new(pace, self.cost_rate.as_ref(), now));
        let learnt = self.adaptive.take();
        self.adaptive = rules.adaptive_min.map(|min| {
            let max = rules.limit.max(1);
            let mut adaptive = learnt.unwrap_or_else(|| Box::new(Adaptive::new(min.min(max), max)));
            adaptive.set_bounds(min.min(max), max);
            adaptive
        });
        if rules.key_limit != self.rules.key_limit {
            self.keys.free_all();
        }
        self.rules = rules;
    }

    /// The least of the configured limit, the adaptive one and the other replicas'.
    pub fn limit(&self) -> usize {
        let agreed = self.supply.as_ref().and_then(|supply| supply.limit);
        let limit = agreed.map_or(self.rules.limit, |agreed| agreed.min(self.rules.limit));
        self.adaptive.as_ref().map_or(limit, |adaptive| adaptive.limit().min(limit))
    }

    #[inline]
    pub fn could_start_a_waiter(&self) -> bool {
        self.waiting.calls > 0 && self.in_flight < self.limit()
    }

    pub fn scope(&self) -> Scope {
        if self.supply.is_some() { Scope::Deployment } else { Scope::Process }
    }

    pub fn is_newest_first(&self, now: Nanos) -> bool {
        self.rules.order == Order::Auto && self.surge.is_on(now)
    }

    pub fn bytes(&self) -> u128 {
        self.running_bytes + self.waiting_bytes
    }

    /// Whether nothing but its own slots, rates, keys and waiters stands between a call and the gate.
    pub fn is_simple(&self, now: Nanos) -> bool {
        !self.closed
            && self.withheld == 0
            && self.parent.is_none()
            && self.children.is_empty()
            && self.adaptive.is_none()
            && self.supply.is_none()
            && self.pause.is_none_or(|pause| pause.over_at() <= now)
            && self.idle_watchers.is_empty()
    }

    /// Whether the time may decide if a call starts.
    pub fn is_timed(&self) -> bool {
        self.rate.is_some()
            || self.cost_rate.is_some()
            || self.pause.is_some()
            || self.keys.has_pauses()
    }

    /// Why waiting would be of no use to this call, whoever else leaves the queue.
    pub fn bar(&self, now: Nanos, call: &Call) -> Option<Reason> {
        let rules = &self.rules;
        let too_large = call.weight > rules.limit
            || call.bytes > rules.max_bytes
            || (call.key.is_some() && call.weight > rules.key_limit)
            || rules.cost_rate.is_some_and(|pace| call.cost > pace.rate.count().max(pace.burst));
        if self.closed {
            Some(Reason::Closed)
        } else if too_large {
            Some(Reason::TooLarge)
        } else if self.supply.as_ref().is_some_and(|supply| supply.is_unavailable(now)) {
            Some(Reason::StoreUnavailable)
        } else {
            None
        }
    }

    /// When the gate's pause and the key's have both ended.
    pub fn paused_until(&self, call: &Call) -> Nanos {
        let of_key = call.key.map_or(0, |key| self.keys.paused_until(key));
        self.pause.map_or(0, |pause| pause.until).max(of_key)
    }

    /// When the rates let this call start behind `ahead`, if that is after `now`.
    pub fn paced_until(&self, now: Nanos, call: &Call, ahead: Load) -> Option<Nanos> {
        let starts =
            self.rate.as_ref().and_then(|rate| rate.blocked_until(now, ahead.calls as u128));
        let cost_rate = self.cost_rate.as_ref().filter(|_| call.cost > 0);
        starts.max(cost_rate.and_then(|rate| rate.blocked_until(now, ahead.cost)))
    }

    /// What keeps this call's key from starting. It holds up no other key.
    pub fn key_block(&self, now: Nanos, call: &Call) -> Option<Block> {
        self.keys.block(now, call.key?, call.weight, self.rules.key_limit, self.limit())
    }

    /// What keeps this call from starting. It holds up everyone behind it.
    #[inline(always)]
    pub fn block(&mut self, now: Nanos, call: &Call) -> Option<Block> {
        let limit = self.limit();
        if let Some(pause) = self.pause
            && let Some(until) = pause.blocked_until(now, self.in_flight, limit)
        {
            return Some(Block::until(Reason::Paused, until));
        }
        // A call heavier than the adaptive limit runs alone. `bar` has checked the configured one.
        if self.in_flight + call.weight > limit.max(call.weight).saturating_sub(self.withheld) {
            return Some(Block::new(Reason::Full));
        }
        if call.bytes > 0
            && self.running_bytes + u128::from(call.bytes) > u128::from(self.rules.max_bytes)
        {
            return Some(Block::new(Reason::Bytes));
        }
        if let Some(until) = self.paced_until(now, call, Load::default()) {
            return Some(Block::until(Reason::RateLimited, until));
        }
        let block = self.supply.as_mut()?.block(now, self.in_flight, call)?;
        Some(Block { supplied: true, ..block })
    }

    #[inline(always)]
    pub fn start(&mut self, now: Nanos, call: &Call, waited: bool) {
        self.in_flight += call.weight;
        self.running_bytes += u128::from(call.bytes);
        self.tally.peak = self.tally.peak.max(self.in_flight);
        self.lender.count_admission(now);
        self.surge.served();
        if let Some(key) = call.key {
            self.keys.start(key, call.weight);
        }
        if let Some(rate) = &mut self.rate {
            rate.take(now, 1, waited);
        }
        if let Some(rate) = &mut self.cost_rate {
            rate.take(now, call.cost, waited);
        }
        if let Some(supply) = &mut self.supply {
            supply.started(self.in_flight, call);
        }
    }

    pub fn settle(&mut self, now: Nanos, estimate: u64, actual: u64) {
        if let Some(rate) = &mut self.cost_rate {
            rate.settle(now, estimate, actual);
        }
        if let Some(supply) = &mut self.supply {
            supply.settle(estimate, actual);
        }
    }

    /// Learns from a call that ran. Comes before `finish`.
    pub fn observe(&mut self, now: Nanos, hold: &Hold, signal: Option<Signal>) {
        let Some(started) = hold.since.map(Nanos::from) else { return };
        self.tally.hold_time.record(now - started, 1);
        // A quick refusal or error says nothing of how long the work takes.
        if matches!(signal, None | Some(Signal::Success)) {
            self.holds.record(now - started);
        }
        if let Some(adaptive) = &mut self.adaptive {
            let (weight, in_flight) = (hold.weight, self.in_flight);
            adaptive.observe(Sample { started, now, weight, in_flight, signal });
        }
    }

    pub fn finish(&mut self, hold: &Hold) {
        if let Some(supply) = &mut self.supply {
            supply.finishing(self.in_flight);
        }
        self.in_flight -= hold.weight;
        self.running_bytes -= u128::from(hold.bytes);
        if let Some(key) = hold.key {
            self.keys.finish(key, hold.weight);
        }
    }

    pub fn stats(&self, now: Nanos) -> Stats {
        let tally = &self.tally;
        let leased = self.supply.as_ref().map_or(usize::MAX, |supply| supply.slots(now));
        let paused =
            self.pause.map(|pause| pause.until.saturating_sub(now)).filter(|left| *left > 0);
        Stats {
            name: self.name.to_string(),
            scope: self.scope(),
            limit: self.limit(),
            available: (self.limit().saturating_sub(self.withheld).min(leased))
                .saturating_sub(self.in_flight),
            in_flight: self.in_flight,
            peak: tally.peak,
            queued: self.waiting.calls,
            bytes: u64::try_from(self.bytes()).unwrap_or(u64::MAX),
            admitted: tally.queue_delay.count(),
            rejected: tally.rejected.iter().map(|(_, count)| count).sum(),
            rejected_by_reason: tally.rejected.clone(),
            left: tally.left,
            abandoned: tally.abandoned,
            released_unseen: tally.released_unseen,
            stalls: tally.stalls,
            paused_for: paused.map(Duration::from_nanos),
            newest_first: self.is_newest_first(now),
            closed: self.closed,
            queue_delay: tally.queue_delay.clone(),
            hold_time: tally.hold_time.clone(),
        }
    }
}

//! A store that answers at once, and so is asked for each call instead of granting slots ahead.
//!
//! The engine may ask about a call that then does not start, as when an outer gate is full. So the
//! store is told of the gate's [`Usage`] after every change, and takes back whatever was claimed
//! beyond it. The gate therefore never keeps a slot that none of its calls is using.

use std::time::Duration;

use super::running::RunningCalls;
use crate::{
    call::{Call, Hold},
    constraint::{Block, Constraint, Context},
    key::Key,
    lengths::CallLengths,
    rejected::{Reason, Scope},
    settings::{Pace, Rules},
    stats::Stats,
    time::{Nanos, nanos},
};

/// The most lateness that a waiter is forgiven, as by a gate's own rates.
const FORGIVEN: Duration = Duration::from_millis(10);

/// A store that is asked under the gate's lock. Its methods must not wait, or call the gate.
pub trait DirectStore: Send {
    /// Takes what a call needs, in place of any earlier claim that did not start.
    ///
    /// # Errors
    ///
    /// Says what the call lacks.
    fn claim(&mut self, claim: &Claim) -> Result<(), Denial>;

    /// Says what the gate now runs and waits for.
    fn update(&mut self, usage: &Usage);

    /// Passes on a pause of the gate, or of one key.
    fn pause(&mut self, key: Option<Key>, length: Duration);

    /// The figures over all who share the gate, if they can be had.
    fn occupancy(&self) -> Option<Occupancy>;
}

/// What a call needs. The gate's own limit, rates and pauses would let it start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The weight that the gate already runs.
    pub in_flight: usize,
    /// The call's weight.
    pub weight: usize,
    /// What it takes of the rate of starts, and of the rate of cost.
    pub charges: [Option<Charge>; 2],
}

/// A call's share of a rate, as time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charge {
    /// How long the rate takes to pay for it.
    pub length: Duration,
    /// How long before all earlier calls are paid for it may start.
    pub burst: Duration,
    /// How much earlier than its start it may be charged, if it has waited.
    pub lateness: Duration,
}

/// Why a claim was not granted.
#[derive(Clone, Copy, Debug)]
pub struct Denial {
    /// What a call that does not wait is told.
    pub reason: Reason,
    /// When to ask again, if time alone ends it. Otherwise the store has the gate reviewed.
    pub retry_in: Option<Duration>,
}

/// What a gate runs and waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// The configured limit.
    pub limit: usize,
    /// Whether it has been closed.
    pub closed: bool,
    /// The weight that is running.
    pub in_flight: usize,
    /// The weight of the waiter whose claim was denied, or zero.
    pub wants: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// The nanoseconds to add to what each rate has been charged, or to refund.
    pub corrections: [i64; 2],
    /// How long its calls must be assumed to run on if it is lost. Given when it may have changed.
    pub call_length: Option<Duration>,
}

/// A shared gate's figures.
#[derive(Clone, Copy, Debug)]
pub struct Occupancy {
    /// The limit in force.
    pub limit: usize,
    /// The slots that are taken.
    pub used: usize,
}

/// The constraint that asks a [`DirectStore`].
pub(crate) struct DirectSupply {
    pub store: Box<dyn DirectStore>,
    pub scope: Scope,
    paces: [Option<Pace>; 2],
    /// The last claim of this change, unless its call has started, and the store's answer.
    asked: Option<(Claim, Option<Block>)>,
    retry_at: Nanos,
    running: RunningCalls,
    /// Whether the store is to be told anew how long the gate's calls last.
    pub owes_length: bool,
    /// What the store is to be told next.
    pending: Usage,
    /// What it was last told, unless a call has started since.
    told: Option<Usage>,
}

impl DirectSupply {
    pub fn new(store: Box<dyn DirectStore>, scope: Scope) -> Self {
        let (pending, told) = Default::default();
        Self {
            store,
            scope,
            paces: [None; 2],
            asked: None,
            retry_at: 0,
            running: RunningCalls::default(),
            owes_length: false,
            pending,
            told,
        }
    }

    /// A review begins, which finds the waiter whose turn it is anew.
    pub fn begin_review(&mut self) {
        (self.pending.wants, self.owes_length) = (0, true);
    }

    /// How long the calls that are running now must be assumed to run on.
    pub fn running_calls_length(&self, now: Nanos, lengths: &CallLengths) -> Nanos {
        self.running.length(now, lengths)
    }

    /// Ends a change, and tells the store if it has claimed or altered anything.
    pub fn publish(
        &mut self,
        in_flight: usize,
        queued: usize,
        closed: bool,
        call_length: Option<Duration>,
    ) {
        self.owes_length = false;
        let had_claim = self.drop_claim();
        let wants = if queued > 0 { self.pending.wants } else { 0 };
        let usage = Usage { in_flight, queued, closed, wants, call_length, ..self.pending };
        if had_claim || self.told != Some(usage) {
            self.store.update(&usage);
        }
        self.pending = Usage { corrections: [0; 2], call_length: None, ..usage };
        self.told = Some(self.pending);
    }

    /// Refunds a claim that was granted and not used. Returns whether there was one.
    fn drop_claim(&mut self) -> bool {
        let Some((claim, None)) = self.asked.take() else { return false };
        for (rate, charge) in claim.charges.into_iter().enumerate() {
            self.correct(rate, charge, -1);
        }
        true
    }

    fn correct(&mut self, rate: usize, charge: Option<Charge>, sign: i64) {
        let length = charge.map_or(0, |it| i64::try_from(nanos(it.length)).unwrap_or(i64::MAX));
        let pending = &mut self.pending.corrections[rate];
        *pending = pending.saturating_add(sign * length);
    }

    fn charge(&self, rate: usize, units: u64) -> Option<Charge> {
        let Pace { rate, burst } = self.paces[rate].filter(|_| units > 0)?;
        let time = |units: u64| {
            let scaled = u128::from(units) * u128::from(nanos(rate.period()));
            Duration::from_nanos(scaled.div_ceil(rate.count().into()).try_into().unwrap_or(!0))
        };
        let lateness = time(1).saturating_sub(Duration::from_nanos(1)).min(FORGIVEN);
        Some(Charge { length: time(units), burst: time(burst - 1), lateness })
    }
}

impl Constraint for DirectSupply {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        (self.paces, self.pending.limit) = ([rules.rate, rules.cost_rate], rules.limit);
    }

    #[inline(never)]
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        let charges = [self.charge(0, 1), self.charge(1, call.cost)];
        let claim = Claim { in_flight: context.in_flight, weight: call.weight, charges };
        if let Some((_, answer)) = self.asked.filter(|(asked, _)| *asked == claim) {
            return answer;
        }
        self.drop_claim();
        let answer = self.store.claim(&claim).err().map(|Denial { reason, retry_in }| {
            let until = retry_in.map(|wait| context.now.saturating_add(nanos(wait)));
            self.retry_at = until.unwrap_or(0);
            self.pending.wants = if call.weight > 0 { call.weight } else { self.pending.wants };
            Block { until, awaits_supplier: true, ..Block::new(reason) }
        });
        self.asked.insert((claim, answer)).1
    }

    fn retry_at(&self) -> Nanos {
        self.retry_at
    }

    fn take(&mut self, context: Context, call: &Call, _: bool) {
        self.owes_length |= self.running.started(context.now, call);
        (self.asked, self.told) = (None, None);
        if call.weight > 0 {
            self.pending.wants = 0;
        }
    }

    fn settle(&mut self, _: Nanos, hold: &Hold, actual: u64) {
        let sign = if actual < hold.cost { -1 } else { 1 };
        self.correct(1, self.charge(1, actual.abs_diff(hold.cost)), sign);
    }

    fn give_back(&mut self, _: Context, hold: &Hold) {
        self.running.ended(hold);
    }

    fn spare_starts(&self, _: Nanos) -> u64 {
        0
    }

    fn describe(&self, _: Context, stats: &mut Stats) {
        let Occupancy { limit, used } =
            self.store.occupancy().unwrap_or(Occupancy { limit: stats.limit, used: !0 });
        stats.limit = stats.limit.min(limit);
        stats.available = stats.available.min(limit.saturating_sub(used));
    }
}

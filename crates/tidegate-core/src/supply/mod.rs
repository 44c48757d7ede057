//! What a store has granted a gate, and what the gate's calls lack.
//!
//! A gate whose limit is shared has a *supplier*, which speaks to the store. The supplier reads the
//! gate's [`Demand`] and writes grants into its [`Supply`], which is one of the gate's constraints.

mod allowance;
mod demand;

use std::time::Duration;

use foldhash::HashMap;

use self::allowance::Allowance;
pub use self::{
    allowance::Stretch,
    demand::{Demand, Head, Lack},
};
use crate::{
    call::{Call, Hold},
    constraint::{Block, Constraint, Context},
    key::Key,
    rejected::{Reason, Scope},
    settings::Rules,
    stats::Stats,
    time::Nanos,
};

/// The longest that a call under `shed` waits for the supplier's answer: many round trips, and no
/// more than a caller who asked for no waiting will put up with when the store has just frozen.
const TIME_TO_ASK: Nanos = 1_000_000_000;
/// Bounds the pauses kept for a supplier that cannot pass them on. The rest stay local.
const MOST_UNSENT_PAUSES: usize = 10_000;

/// What the supplier last heard of the other replicas.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlook {
    /// The store has said that it has no more slots for this replica, so asking is of no use.
    pub exhausted: bool,
    /// Another replica is short, so the supplier must hear of each slot that falls idle.
    pub contended: bool,
    /// The store has lost its state and grants nothing new for now.
    pub recovering: bool,
}

/// One shared rate.
#[derive(Default)]
struct Meter {
    /// Whether the gate has this rate.
    on: bool,
    allowance: Option<Allowance>,
}

/// What a gate has been granted. It admits nothing beyond that.
#[derive(Default)]
pub struct Supply {
    slots: usize,
    /// The lowest limit among the replicas, once it is known.
    limit: Option<usize>,
    admit_until: Nanos,
    valid_until: Nanos,
    /// Permits admitted up to this time have lost their lease.
    lost_at: Nanos,
    unavailable: bool,
    outlook: Outlook,

    starts: Meter,
    cost: Meter,
    /// The store has no start to give before this time.
    no_rate_until: Nanos,
    /// It is not worth asking for one before this time.
    ask_rate_at: Nanos,

    /// The last call that was looked at and has not started.
    head: Option<(Call, Lack)>,
    /// The slots that the last call that was not to wait lacked, those in use included, and when.
    unmet: Option<(usize, Nanos)>,
    /// The calls that were not to wait and lacked slots since one last started.
    unmet_in_a_row: u32,
    /// Whether a call has ever lacked slots that could not even wait for the supplier's answer.
    tried: bool,
    /// The weight of the last call that was looked at.
    weight: usize,
    /// The rest is for the supplier's next look, which resets it.
    peak: usize,
    started: u64,
    settled: i128,
    pauses: HashMap<Option<Key>, Nanos>,
    news: bool,
    /// Whether the supplier is waiting to be told of news.
    is_watched: bool,
}

impl Supply {
    /// The weight that may run now.
    fn slots(&self, now: Nanos) -> usize {
        if now < self.admit_until { self.slots } else { 0 }
    }

    /// Asked only of a call that the gate's own limit, rate and pause would let start.
    fn block(&mut self, now: Nanos, in_flight: usize, call: &Call) -> Option<Block> {
        let before = self.head.map(|(_, lack)| lack);
        let (lack, block) = if in_flight + call.weight > self.slots(now) {
            // A heavier call than the store knows of may never fit in this replica's share.
            self.news |= !self.outlook.exhausted || call.weight > self.weight.max(self.slots);
            let cut_off = now >= self.admit_until || (self.outlook.recovering && self.slots == 0);
            let reason = if cut_off { Reason::StoreUnavailable } else { Reason::Full };
            (Lack::Slots, Some(Block::new(reason)))
        } else if let Some(ready) = self.ready_at(now, call) {
            (Lack::Nothing, (ready > now).then(|| Block::until(Reason::RateLimited, ready)))
        } else {
            self.news |= before != Some(Lack::Rate) || now >= self.ask_rate_at;
            (Lack::Rate, Some(Block::new(Reason::RateLimited)))
        };
        (self.head, self.weight) = (Some((*call, lack)), call.weight);
        block
    }

    /// When the allowances let the call start, unless they are too small for it.
    fn ready_at(&mut self, now: Nanos, call: &Call) -> Option<Nanos> {
        self.meters(call).try_fold(0, |ready: Nanos, (allowance, units)| {
            let allowance = allowance.as_mut()?;
            (allowance.left(now) >= units).then(|| ready.max(allowance.ready_at()))
        })
    }

    /// The allowances that the call draws on, and by how much.
    fn meters(&mut self, call: &Call) -> impl Iterator<Item = (&mut Option<Allowance>, f64)> {
        [(&mut self.starts, 1), (&mut self.cost, call.cost)]
            .into_iter()
            .filter(|(meter, units)| meter.on && *units > 0)
            .map(|(meter, units)| (&mut meter.allowance, units as f64))
    }

    /// Whether calls are to be refused with `StoreUnavailable`.
    pub(crate) fn is_unavailable(&self, now: Nanos) -> bool {
        self.unavailable && self.slots(now) == 0
    }

    /// Whether the supplier might yet get what the call that `block` has just stopped lacks.
    pub(crate) fn is_worth_asking(&self, now: Nanos) -> bool {
        match self.head {
            Some((_, Lack::Slots)) => !self.outlook.exhausted,
            Some((_, Lack::Rate)) => now >= self.ask_rate_at,
            Some((_, Lack::Nothing)) | None => false,
        }
    }

    /// How long that call, which is not to wait for its turn, may wait for the supplier's answer.
    pub(crate) fn time_to_ask(&mut self, now: Nanos, in_flight: usize, max_wait: Nanos) -> Nanos {
        if let Some((call, Lack::Slots)) = self.head {
            self.unmet = Some((in_flight + call.weight, now));
            self.unmet_in_a_row = self.unmet_in_a_row.saturating_add(1);
            self.tried |= max_wait == 0;
        }
        let wait = if self.is_worth_asking(now) { TIME_TO_ASK.min(max_wait) } else { 0 };
        self.head.take_if(|_| wait == 0);
        wait
    }

    pub(crate) fn note_paused(&mut self, key: Option<Key>, until: Nanos) {
        if key.is_none() || self.pauses.len() < MOST_UNSENT_PAUSES {
            let unsent = self.pauses.entry(key).or_default();
            *unsent = until.max(*unsent);
            self.news = true;
        }
    }

    pub(crate) fn is_lost(&self, now: Nanos, admitted: Nanos) -> bool {
        admitted <= self.lost_at || now >= self.valid_until
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::Deployment
    }

    pub(crate) fn note_news(&mut self) {
        self.news = true;
    }

    pub(crate) fn watch_news(&mut self) -> bool {
        self.is_watched = !self.news;
        self.news
    }

    /// Whether the supplier is to be told of news now. It is told once for each time that it asks.
    #[inline]
    pub(crate) fn take_alert(&mut self) -> bool {
        self.news && std::mem::take(&mut self.is_watched)
    }

    pub(crate) fn forget_head(&mut self) {
        self.head = None;
    }

    /// Adds its part to the gate's demand, and clears the news.
    pub(crate) fn report(&mut self, now: Nanos, demand: &mut Demand) {
        self.news = false;
        if self.head.is_some_and(|(call, lack)| lack == Lack::Rate && call.cost > 0)
            && let Some(mut leftover) = self.cost.allowance.take()
        {
            // Costs vary, so a stretch seldom comes out even. Its end goes toward the next one.
            self.settled -= leftover.left(now) as i128;
        }
        demand.head = self.head.map(|(call, lack)| Head { cost: call.cost, lack });
        demand.weight = self.weight.max(1);
        demand.unmet = self.unmet.map(|(slots, at)| (slots, Duration::from_nanos(now - at)));
        demand.unmet_in_a_row = self.unmet_in_a_row;
        demand.tried = self.tried;
        demand.peak = std::mem::replace(&mut self.peak, demand.in_flight);
        demand.started = std::mem::take(&mut self.started);
        demand.settled = std::mem::take(&mut self.settled);
    }

    /// Up to `most` of the pauses that were made here, with the times at which they end.
    pub fn take_pauses(&mut self, most: usize) -> Vec<(Option<Key>, Nanos)> {
        let taken = self.pauses.extract_if(|_, _| true).take(most).collect();
        self.news |= !self.pauses.is_empty();
        taken
    }

    /// Lowers the slots granted to at most `slots`.
    pub fn trim(&mut self, slots: usize) {
        self.slots = self.slots.min(slots);
    }

    /// Grants `slots` of the replicas' lowest `limit`. Calls may start before `admit_until`, and
    /// have lost their lease from `valid_until` on.
    pub fn grant_slots(
        &mut self,
        now: Nanos,
        (slots, limit): (usize, usize),
        (admit_until, valid_until): (Nanos, Nanos),
        outlook: Outlook,
    ) {
        if now >= self.valid_until {
            self.lost_at = self.valid_until;
        }
        (self.slots, self.limit, self.outlook) = (slots, Some(limit), outlook);
        (self.admit_until, self.valid_until) = (admit_until, valid_until);
        self.unavailable = false;
    }

    /// Replaces the allowances of starts and of cost that are given. The next is due at `next_at`,
    /// and may be asked for from `ask_at`.
    pub fn grant_rates(
        &mut self,
        now: Nanos,
        stretches: [Option<Stretch>; 2],
        next_at: Nanos,
        ask_at: Nanos,
    ) {
        for (meter, stretch) in [&mut self.starts, &mut self.cost].into_iter().zip(stretches) {
            if let Some(stretch) = stretch {
                meter.allowance = Some(Allowance::new(now, stretch));
            }
        }
        (self.no_rate_until, self.ask_rate_at) = (next_at, ask_at);
    }

    /// Calls are refused from when no grant is live until the next one.
    pub fn cut_off(&mut self) {
        self.unavailable = true;
    }
}

impl Constraint for Supply {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.starts.on = rules.rate.is_some();
        self.cost.on = rules.cost_rate.is_some();
        self.news = true;
    }

    fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    fn permanent_rejection(&self, now: Nanos, _: &Call) -> Option<Reason> {
        self.is_unavailable(now).then_some(Reason::StoreUnavailable)
    }

    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        // A call on its parent's slot needs none of its own.
        let in_flight = if call.weight == 0 { 0 } else { context.in_flight };
        Some(Block { awaits_supplier: true, ..self.block(context.now, in_flight, call)? })
    }

    fn retry_at(&self) -> Nanos {
        self.no_rate_until
    }

    fn take(&mut self, context: Context, call: &Call, _: bool) {
        let in_flight = context.in_flight + call.weight;
        (self.head, self.unmet_in_a_row) = (None, 0);
        self.unmet.take_if(|(unmet, _)| in_flight >= *unmet);
        self.peak = self.peak.max(in_flight);
        self.started += 1;
        for (allowance, units) in self.meters(call) {
            allowance.iter_mut().for_each(|allowance| allowance.take(units));
        }
    }

    fn settle(&mut self, _: Nanos, hold: &Hold, actual: u64) {
        self.settled += i128::from(actual) - i128::from(hold.cost);
    }

    fn give_back(&mut self, context: Context, _: &Hold) {
        let falls_idle = self.outlook.contended && self.head.is_none();
        self.news |= context.in_flight > self.slots || falls_idle;
    }

    fn spare_starts(&self, _: Nanos) -> u64 {
        0
    }

    fn describe(&self, context: Context, stats: &mut Stats) {
        let leased = self.slots(context.now).saturating_sub(context.in_flight);
        stats.available = stats.available.min(leased);
    }
}

//! What a store has granted a gate, and what the gate's calls lack.
//!
//! A gate whose limit is shared has a *supplier*, which speaks to the store. The supplier reads the
//! gate's [`Demand`] and answers with a [`Grant`]. The gate's *supply* is the constraint that keeps
//! it to those grants. It holds one *share* for the gate, and one for each key whose own limit or
//! rates are shared. Nothing here knows how a store decides, or where it keeps its state.

mod allowance;
mod demand;
pub(crate) mod direct;
mod grant;
mod keys;
mod running;
mod share;

use foldhash::HashMap;

use self::running::RunningCalls;
pub use self::{
    allowance::Stretch,
    demand::{Demand, Head, Lack, Look, Shortfall},
    direct::{Charge, Claim, Denial, DirectStore, Occupancy, Usage},
    grant::{Grant, OnShortage, Outlook, Rates, Term},
};
pub(crate) use self::{keys::KeyShares, share::Share};
use crate::{
    call::{Call, Hold, Load},
    constraint::{Block, Constraint, Context},
    key::Key,
    lengths::CallLengths,
    rejected::{Reason, Scope},
    settings::Rules,
    stats::Stats,
    time::Nanos,
};

/// Bounds the pauses kept for a supplier that cannot pass them on. The rest stay local.
const MOST_UNSENT_PAUSES: usize = 10_000;

/// What there is news of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The gate's own demand.
    Gate,
    /// This key's demand.
    Key(Key),
    /// A key needs a supplier.
    NewKey,
}

/// What a gate has been granted. It admits nothing beyond that.
#[derive(Default)]
pub(crate) struct Supply {
    gate: Share,
    /// Set once the supplier has offered to share keys too.
    keys: Option<KeyShares>,
    /// Slots that count as running, though no call at this gate holds them.
    withheld: usize,
    running: RunningCalls,
    /// The pauses made here that the supplier has yet to take, with their ends.
    pauses: HashMap<Option<Key>, Nanos>,
}

impl Supply {
    /// The share of a key that has a supplier, or else the gate's.
    pub fn share(&mut self, key: Option<Key>) -> &mut Share {
        match key {
            Some(key) => self.keys().share_mut(key).expect("the key has a supplier"),
            None => &mut self.gate,
        }
    }

    /// Returns false if keys were shared already.
    pub fn share_keys(&mut self, rules: &Rules) -> bool {
        let is_first = self.keys.is_none();
        self.keys.get_or_insert_with(|| KeyShares::new(rules.keys.clone()));
        is_first
    }

    pub fn shares_keys(&self) -> bool {
        self.keys.is_some()
    }

    pub fn keys(&mut self) -> &mut KeyShares {
        self.keys.as_mut().expect("the gate's keys are shared")
    }

    fn key_share(&self, key: Option<Key>) -> Option<&Share> {
        self.keys.as_ref()?.get(key)
    }

    /// The call's key if its share is what stops the call, and `None` if the gate's is.
    fn stopped_at(&mut self, now: Nanos, call: &Call) -> Option<Key> {
        self.keys.as_mut()?.blocks(now, call).and(call.key)
    }

    /// Whether a waiter under `shed` that this supply has just stopped may yet be supplied.
    pub fn ask_again(&mut self, now: Nanos, call: &Call, arrived: Nanos) -> bool {
        let ask = |share: &mut Share| {
            let is_worth_it = share.is_worth_asking(now, arrived);
            is_worth_it.then(|| share.note_news()).is_some()
        };
        match self.stopped_at(now, call) {
            None => ask(&mut self.gate),
            key => self.keys().change(key, |it| ask(&mut it.share)).unwrap_or(false),
        }
    }

    /// How long a newcomer under `shed` that this supply has just stopped may wait for an answer.
    pub fn time_to_ask(&mut self, context: Context, call: &Call, max_wait: Nanos) -> Nanos {
        let Context { now, in_flight, .. } = context;
        match self.stopped_at(now, call) {
            None => self.gate.time_to_ask(now, in_flight + self.withheld, max_wait),
            key => (self.keys())
                .change(key, |it| it.share.time_to_ask(now, it.running, max_wait))
                .unwrap_or(0),
        }
    }

    pub fn withhold(&mut self, slots: usize) {
        self.withheld = slots;
        self.note_news();
    }

    pub fn withheld(&self) -> usize {
        self.withheld
    }

    /// How long the calls that are running now must be assumed to run on.
    pub fn running_calls_length(&self, now: Nanos, lengths: &CallLengths) -> Nanos {
        self.running.length(now, lengths)
    }

    pub fn note_paused(&mut self, key: Option<Key>, until: Nanos) {
        if key.is_none() || self.pauses.len() < MOST_UNSENT_PAUSES {
            let unsent = self.pauses.entry(key).or_default();
            *unsent = until.max(*unsent);
            self.note_news();
        }
    }

    /// Up to `most` of the pauses that were made here, with the times at which they end.
    pub fn take_pauses(&mut self, most: usize) -> Vec<(Option<Key>, Nanos)> {
        let taken = self.pauses.extract_if(|_, _| true).take(most).collect();
        if !self.pauses.is_empty() {
            self.note_news();
        }
        taken
    }

    pub fn is_lost(&self, now: Nanos, hold: &Hold) -> bool {
        let admitted = hold.since.map_or(0, u64::from);
        // A key's share that has had no grant yet is younger than the call, and has lost nothing.
        let of_key = self.key_share(hold.key).filter(|share| share.limit() != usize::MAX);
        of_key.into_iter().chain([&self.gate]).any(|share| share.is_lost(now, admitted))
    }

    pub fn scope(&self) -> Scope {
        Scope::Deployment
    }

    pub fn note_news(&mut self) {
        self.gate.note_news();
    }

    /// The next thing that a supplier is to be told of now.
    #[inline]
    pub fn next_alert(&mut self) -> Option<Topic> {
        if self.gate.take_alert() { Some(Topic::Gate) } else { self.keys.as_mut()?.next_alert() }
    }
}

impl Constraint for Supply {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.gate.configure(rules.rate, rules.cost_rate);
        self.keys.iter_mut().for_each(|keys| keys.configure(rules.keys.clone()));
    }

    fn limit(&self) -> usize {
        self.gate.limit()
    }

    fn permanent_rejection(&self, now: Nanos, call: &Call) -> Option<Reason> {
        let mut shares = self.key_share(call.key).into_iter().chain([&self.gate]);
        shares.any(|share| share.is_unavailable(now)).then_some(Reason::StoreUnavailable)
    }

    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        self.keys.as_mut()?.blocks(context.now, call)
    }

    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        self.gate.blocks(context.now, context.in_flight + self.withheld, call, Reason::Full)
    }

    fn key_not_before(&self, now: Nanos, call: &Call, _: Load) -> Option<(Nanos, Reason)> {
        let until = self.key_share(call.key)?.no_rate_until();
        (until > now).then_some((until, Reason::RateLimited))
    }

    fn retry_at(&self) -> Nanos {
        self.gate.no_rate_until()
    }

    fn take(&mut self, context: Context, call: &Call, _: bool) {
        self.gate.take(context.in_flight + self.withheld, call);
        self.keys.iter_mut().for_each(|keys| keys.take(call));
        if self.running.started(context.now, call) {
            self.note_news();
        }
    }

    fn settle(&mut self, _: Nanos, hold: &Hold, actual: u64) {
        self.gate.settle(hold.cost, actual);
        if let Some(keys) = &mut self.keys {
            keys.change(hold.key, |it| it.share.settle(hold.cost, actual));
        }
    }

    fn give_back(&mut self, context: Context, hold: &Hold) {
        self.gate.give_back(context.in_flight + self.withheld);
        self.keys.iter_mut().for_each(|keys| keys.give_back(context.now, hold));
        self.running.ended(hold);
    }

    fn spare_starts(&self, _: Nanos) -> u64 {
        0
    }

    fn describe(&self, context: Context, stats: &mut Stats) {
        let leased = self.gate.slots(context.now).saturating_sub(context.in_flight + self.withheld);
        stats.available = stats.available.min(leased);
    }
}

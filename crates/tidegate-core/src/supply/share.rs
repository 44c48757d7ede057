//! What one supplier has granted, to a whole gate or to one of its keys, and what the calls lack.

use std::time::Duration;

use super::{
    Demand, Grant, Head, Lack, Look, OnShortage, Outlook, Shortfall, allowance::Allowance,
};
use crate::{
    call::Call,
    constraint::Block,
    rejected::Reason,
    settings::Pace,
    time::{NEVER, Nanos, SECOND, nanos},
};

/// The longest that a call under `shed` waits for the supplier's answer: many round trips, and no
/// more than a caller who asked for no waiting will put up with when the store has just frozen.
const TIME_TO_ASK: Nanos = SECOND;

/// One shared rate.
#[derive(Default)]
struct Meter {
    /// Whether there is such a rate.
    on: bool,
    allowance: Option<Allowance>,
}

#[derive(Default)]
pub(crate) struct Share {
    slots: usize,
    limit: Option<usize>,
    admit_until: Nanos,
    valid_until: Nanos,
    /// Permits admitted up to this time have lost their lease.
    lost_at: Nanos,
    is_cut_off: bool,
    outlook: Outlook,

    starts: Meter,
    cost: Meter,
    /// The supplier has no start to give before this time.
    no_rate_until: Nanos,
    /// It is not worth asking for one before this time.
    ask_rate_at: Nanos,

    /// The last call that was looked at and has not started.
    head: Option<(Call, Lack)>,
    /// The weight of the last call that was looked at.
    weight: usize,
    /// The calls that were not to wait and lacked slots, and when the last of them came.
    shortfall: Option<(Shortfall, Nanos)>,
    tried: bool,
    /// These four are for the supplier's next look, which resets them.
    peak: usize,
    started: u64,
    settled: i128,
    news: bool,
    /// Whether the supplier is waiting to be told of news.
    is_watched: bool,
}

impl Share {
    pub(super) fn configure(&mut self, rate: Option<Pace>, cost_rate: Option<Pace>) {
        (self.starts.on, self.cost.on, self.news) = (rate.is_some(), cost_rate.is_some(), true);
    }

    /// The weight that may run now.
    pub(super) fn slots(&self, now: Nanos) -> usize {
        if now < self.admit_until { self.slots } else { 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    pub(super) fn no_rate_until(&self) -> Nanos {
        self.no_rate_until
    }

    /// Whether `try_acquire` has ever lacked slots.
    pub(super) fn was_tried(&self) -> bool {
        self.tried
    }

    /// What keeps a call from starting beside `in_flight`, which is for the reason `full` if it
    /// lacks slots. This is asked only of a call that the gate itself would let start.
    pub(super) fn blocks(
        &mut self,
        now: Nanos,
        in_flight: usize,
        call: &Call,
        full: Reason,
    ) -> Option<Block> {
        let before = self.head.map(|(_, lack)| lack);
        // A call on its parent's slot needs none of its own.
        let (lack, block) = if call.weight > 0 && in_flight + call.weight > self.slots(now) {
            // A heavier call than the supplier knows of may never fit in what it has asked for.
            self.news |= self.outlook.on_shortage == OnShortage::Ask
                || call.weight > self.weight.max(self.slots);
            let in_doubt = now >= self.admit_until || (self.outlook.suspended && self.slots == 0);
            (Lack::Slots, Some(Block::new(if in_doubt { Reason::StoreUnavailable } else { full })))
        } else if let Some(ready) = self.ready_at(now, call) {
            (Lack::Nothing, (ready > now).then(|| Block::until(Reason::RateLimited, ready)))
        } else {
            self.news |= before != Some(Lack::Rate) || now >= self.ask_rate_at;
            (Lack::Rate, Some(Block::new(Reason::RateLimited)))
        };
        (self.head, self.weight) = (Some((*call, lack)), call.weight);
        Some(Block { awaits_supplier: true, ..block? })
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

    /// A call starts beside `in_flight`.
    pub(super) fn take(&mut self, in_flight: usize, call: &Call) {
        (self.head, self.shortfall) = (None, None);
        self.peak = self.peak.max(in_flight + call.weight);
        self.started += 1;
        for (allowance, units) in self.meters(call) {
            allowance.iter_mut().for_each(|allowance| allowance.take(units));
        }
    }

    pub(super) fn settle(&mut self, estimate: u64, actual: u64) {
        self.settled += i128::from(actual) - i128::from(estimate);
    }

    /// A call ends, which `in_flight` still includes.
    pub(super) fn give_back(&mut self, in_flight: usize) {
        let falls_idle = self.outlook.report_idle_slots && self.head.is_none();
        self.news |= in_flight > self.slots || falls_idle;
    }

    /// Whether calls are to be refused with `StoreUnavailable`.
    pub fn is_unavailable(&self, now: Nanos) -> bool {
        self.is_cut_off && self.slots(now) == 0
    }

    pub(super) fn is_lost(&self, now: Nanos, admitted: Nanos) -> bool {
        admitted <= self.lost_at || now >= self.valid_until
    }

    /// Whether the supplier might yet get what the call that `blocks` has just stopped lacks. That
    /// call is under `shed`, and `arrived` then.
    pub fn is_worth_asking(&self, now: Nanos, arrived: Nanos) -> bool {
        match (self.head, self.outlook.on_shortage) {
            (Some((_, Lack::Slots)), OnShortage::Ask) => true,
            (Some((_, Lack::Slots)), OnShortage::AskAgain(full_at)) => arrived > full_at.0,
            (Some((_, Lack::Rate)), _) => now >= self.ask_rate_at,
            _ => false,
        }
    }

    /// How long a newcomer that `blocks` has just stopped, and that is not to wait for its turn,
    /// may wait for the supplier's answer.
    pub(super) fn time_to_ask(&mut self, now: Nanos, in_flight: usize, max_wait: Nanos) -> Nanos {
        if let Some((call, Lack::Slots)) = self.head {
            let calls = self.shortfall.map_or(0, |(it, _)| it.calls).saturating_add(1);
            let (slots, ago) = (in_flight + call.weight, Duration::ZERO);
            self.shortfall = Some((Shortfall { calls, slots, ago }, now));
            self.tried |= max_wait == 0;
        }
        let wait = if self.is_worth_asking(now, now) { TIME_TO_ASK.min(max_wait) } else { 0 };
        self.news |= wait > 0;
        self.head.take_if(|_| wait == 0);
        wait
    }

    pub fn note_news(&mut self) {
        self.news = true;
    }

    pub fn watch_news(&mut self) -> bool {
        self.is_watched = !self.news;
        self.news
    }

    /// Whether the supplier is to be told of news now. It is told once for each time that it asks.
    #[inline]
    pub(super) fn take_alert(&mut self) -> bool {
        self.news && std::mem::take(&mut self.is_watched)
    }

    pub fn forget_head(&mut self) {
        self.head = None;
    }

    /// Adds its part to a demand, and clears the news. `last_asked` is when the newest waiter under
    /// `shed` arrived.
    pub fn report(&mut self, now: Nanos, last_asked: Option<Nanos>, demand: &mut Demand) {
        self.news = false;
        if self.head.is_some_and(|(call, lack)| lack == Lack::Rate && call.cost > 0)
            && let Some(mut leftover) = self.cost.allowance.take()
        {
            // Costs vary, so a stretch seldom comes out even. Its end goes toward the next one.
            self.settled -= leftover.left(now) as i128;
        }
        demand.look = Look(now);
        demand.head = self.head.map(|(call, lack)| Head { cost: call.cost, lack });
        demand.weight = self.weight.max(1);
        demand.asking = matches!(self.head, Some((_, Lack::Slots)))
            && last_asked.is_some_and(|arrived| self.is_worth_asking(now, arrived));
        demand.shortfall =
            self.shortfall.map(|(it, at)| Shortfall { ago: Duration::from_nanos(now - at), ..it });
        demand.tried = self.tried;
        demand.peak = std::mem::replace(&mut self.peak, demand.in_flight);
        demand.started = std::mem::take(&mut self.started);
        demand.settled = std::mem::take(&mut self.settled);
    }

    pub fn trim(&mut self, slots: usize) {
        self.slots = self.slots.min(slots);
    }

    pub fn grant(&mut self, now: Nanos, grant: &Grant) {
        let after = |from: Nanos, length| from.saturating_add(nanos(length));
        if now >= self.valid_until {
            self.lost_at = self.valid_until;
        }
        (self.admit_until, self.valid_until) = grant.term.map_or((NEVER, NEVER), |term| {
            (after(term.from.0, term.admits_for), after(term.from.0, term.valid_for))
        });
        (self.slots, self.limit) = (grant.slots, Some(grant.limit));
        (self.outlook, self.is_cut_off) = (grant.outlook, false);

        let Some(rates) = grant.rates else { return };
        for (meter, stretch) in [(&mut self.starts, rates.starts), (&mut self.cost, rates.cost)] {
            if let Some(stretch) = stretch {
                meter.allowance = Some(Allowance::new(now, stretch));
            }
        }
        (self.no_rate_until, self.ask_rate_at) =
            (after(now, rates.none_for), after(now, rates.ask_in));
    }

    /// Calls are refused from when no grant is live until the next one.
    pub fn cut_off(&mut self) {
        self.is_cut_off = true;
    }
}

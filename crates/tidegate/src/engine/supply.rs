//! What a supplier has granted a gate, and what the gate's calls lack.

use std::task::Waker;

use foldhash::HashMap;

use super::{Block, Call, Nanos, allowance::Allowance};
use crate::{Key, Reason};

/// The longest that a call under `shed` waits for the supplier's answer: many round trips, and no
/// more than a caller who asked for no waiting will put up with when the store has just frozen.
const TIME_TO_ASK: Nanos = 1_000_000_000;
/// Bounds the pauses kept for a supplier that cannot pass them on. The rest stay local.
const MOST_UNSENT_PAUSES: usize = 10_000;

/// What the call whose turn it is lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    /// Leased slots.
    Slots,
    /// A part of a shared rate.
    Rate,
    /// Nothing that the supplier has to ask for.
    Nothing,
}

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
pub(super) struct Meter {
    /// Whether the gate has this rate.
    pub on: bool,
    pub allowance: Option<Allowance>,
}

#[derive(Default)]
pub(crate) struct Supply {
    pub(super) slots: usize,
    /// The lowest limit among the replicas, once it is known.
    pub(super) limit: Option<usize>,
    pub(super) admit_until: Nanos,
    pub(super) valid_until: Nanos,
    /// Permits admitted up to this time have lost their lease.
    pub(super) lost_at: Nanos,
    pub(super) unavailable: bool,
    pub(super) outlook: Outlook,

    pub(super) starts: Meter,
    pub(super) cost: Meter,
    /// The store has no start to give before this time.
    pub(super) no_rate_until: Nanos,
    /// It is not worth asking for one before this time.
    pub(super) ask_rate_at: Nanos,

    /// The last call that was looked at and has not started.
    pub(super) head: Option<(Call, Lack)>,
    /// The slots that the last call that was not to wait lacked, those in use included, and when.
    pub(super) unmet: Option<(usize, Nanos)>,
    /// The calls that were not to wait and lacked slots since one last started.
    pub(super) unmet_in_a_row: u32,
    /// Whether a call has ever lacked slots that could not even wait for the supplier's answer.
    pub(super) tried: bool,
    /// The weight of the last call that was looked at.
    pub(super) weight: usize,
    /// The rest is for the supplier's next look, which resets it.
    pub(super) peak: usize,
    pub(super) started: u64,
    pub(super) settled: i128,
    pub(super) pauses: HashMap<Option<Key>, Nanos>,
    pub(super) news: bool,
    pub(super) supplier: Option<Waker>,
}

impl Supply {
    /// The weight that may run now.
    pub(super) fn slots(&self, now: Nanos) -> usize {
        if now < self.admit_until { self.slots } else { 0 }
    }

    /// Asked only of a call that the gate's own limit, rate and pause would let start.
    pub(super) fn block(&mut self, now: Nanos, in_flight: usize, call: &Call) -> Option<Block> {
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

    /// The time before which the shared rates are known to allow no start.
    pub(super) fn paced_until(&self) -> Nanos {
        self.no_rate_until
    }

    /// Whether calls are to be refused with `StoreUnavailable`.
    pub(super) fn is_unavailable(&self, now: Nanos) -> bool {
        self.unavailable && self.slots(now) == 0
    }

    /// Whether the supplier might yet get what the call that `block` has just stopped lacks.
    pub(super) fn is_worth_asking(&self, now: Nanos) -> bool {
        match self.head {
            Some((_, Lack::Slots)) => !self.outlook.exhausted,
            Some((_, Lack::Rate)) => now >= self.ask_rate_at,
            Some((_, Lack::Nothing)) | None => false,
        }
    }

    /// How long that call, which is not to wait for its turn, may wait for the supplier's answer.
    pub(super) fn time_to_ask(&mut self, now: Nanos, in_flight: usize, max_wait: Nanos) -> Nanos {
        if let Some((call, Lack::Slots)) = self.head {
            self.unmet = Some((in_flight + call.weight, now));
            self.unmet_in_a_row = self.unmet_in_a_row.saturating_add(1);
            self.tried |= max_wait == 0;
        }
        let wait = if self.is_worth_asking(now) { TIME_TO_ASK.min(max_wait) } else { 0 };
        self.head.take_if(|_| wait == 0);
        wait
    }

    /// `in_flight` includes the call.
    pub(super) fn started(&mut self, in_flight: usize, call: &Call) {
        (self.head, self.unmet_in_a_row) = (None, 0);
        self.unmet.take_if(|(unmet, _)| in_flight >= *unmet);
        self.peak = self.peak.max(in_flight);
        self.started += 1;
        for (allowance, units) in self.meters(call) {
            allowance.iter_mut().for_each(|allowance| allowance.take(units));
        }
    }

    /// `in_flight` still includes the call that is ending.
    pub(super) fn finishing(&mut self, in_flight: usize) {
        let falls_idle = self.outlook.contended && self.head.is_none();
        self.news |= in_flight > self.slots || falls_idle;
    }

    pub(super) fn settle(&mut self, estimate: u64, actual: u64) {
        self.settled += i128::from(actual) - i128::from(estimate);
    }

    pub(super) fn paused(&mut self, key: Option<Key>, until: Nanos) {
        if key.is_none() || self.pauses.len() < MOST_UNSENT_PAUSES {
            let unsent = self.pauses.entry(key).or_default();
            *unsent = until.max(*unsent);
            self.news = true;
        }
    }

    pub(super) fn is_lost(&self, now: Nanos, admitted: Nanos) -> bool {
        admitted <= self.lost_at || now >= self.valid_until
    }

    pub(super) fn supplier_to_wake(&mut self) -> Option<Waker> {
        self.supplier.take_if(|_| self.news)
    }
}

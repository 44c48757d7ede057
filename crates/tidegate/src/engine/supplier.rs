//! What a supplier does to its gate: it looks, grants and takes back.

use std::{task::Waker, time::Duration};

use super::{
    Engine, LevelId, Nanos,
    allowance::{Allowance, Stretch},
    supply::{Lack, Outlook, Supply},
};
use crate::{Key, Policy, Rate};

/// What a gate is using and asking for.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The configured limit.
    pub limit: usize,
    /// The limit in force, which an adaptive limit or another replica's may have lowered.
    pub limit_in_force: usize,
    /// The configured rate and its burst.
    pub rate: Option<(Rate, u64)>,
    /// The configured cost rate and its burst.
    pub cost_rate: Option<(Rate, u64)>,
    /// Whether its calls wait.
    pub waits: bool,
    /// Whether the gate has been closed, or has lost its last handle.
    pub closed: bool,

    /// The weight that is running.
    pub in_flight: usize,
    /// The waiter whose turn it is, if the gate's own limit, rates and pauses would let it start.
    pub head: Option<Head>,
    /// The weight of the last call that could have started.
    pub weight: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// Their weight.
    pub queued_weight: u64,
    /// Their cost.
    pub queued_cost: u128,
    /// The slots that a call under `shed` needed and the gate has not had since, and how long ago.
    pub unmet: Option<(usize, Duration)>,
    /// How many such calls have lacked slots since one last started.
    pub unmet_in_a_row: u32,
    /// Whether `try_acquire` has ever lacked slots.
    pub tried: bool,

    /// The most weight that ran since the last look.
    pub peak: usize,
    /// The calls that started since the last look.
    pub started: u64,
    /// The cost to be added to what has been drawn, or taken from it, since the last look.
    pub settled: i128,
}

/// The waiter whose turn it is.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    /// Its cost.
    pub cost: u64,
    /// What it lacks.
    pub lack: Lack,
}

impl Engine {
    /// From now on the gate admits only what has been granted. False if it already has a supplier.
    pub fn attach_supplier(&mut self, id: LevelId) -> bool {
        let supply = &mut self.levels[id].supply;
        let first = supply.is_none();
        supply.get_or_insert_default();
        self.resupply(id);
        first
    }

    /// Tells the supplier, if there is one, that the gate has been changed or closed.
    pub(super) fn resupply(&mut self, id: LevelId) {
        let level = &mut self.levels[id];
        if let Some(supply) = &mut level.supply {
            supply.starts.on = level.rules.rate.is_some();
            supply.cost.on = level.rules.cost_rate.is_some();
            supply.news = true;
        }
        self.alert_supplier(id);
    }

    fn supply(&mut self, id: LevelId) -> &mut Supply {
        self.levels[id].supply.get_or_insert_default()
    }

    /// Looks at the gate, and clears the news.
    pub fn demand(&mut self, id: LevelId) -> Demand {
        // The call last looked at may have left. Dispatching finds the one whose turn it is now.
        self.supply(id).head = None;
        self.dispatch();

        let (now, closed) = (self.now, self.is_closed(id));
        let level = &mut self.levels[id];
        let limit_in_force = level.limit();
        let supply = level.supply.get_or_insert_default();
        supply.news = false;
        if supply.head.is_some_and(|(call, lack)| lack == Lack::Rate && call.cost > 0)
            && let Some(mut leftover) = supply.cost.allowance.take()
        {
            // Costs vary, so a stretch seldom comes out even. Its end goes toward the next one.
            supply.settled -= leftover.left(now) as i128;
        }
        Demand {
            limit: level.rules.limit,
            limit_in_force,
            rate: level.rules.rate.map(|pace| (pace.rate, pace.burst)),
            cost_rate: level.rules.cost_rate.map(|pace| (pace.rate, pace.burst)),
            waits: level.rules.policy != Policy::Shed,
            closed,
            in_flight: level.in_flight,
            head: supply.head.map(|(call, lack)| Head { cost: call.cost, lack }),
            weight: supply.weight.max(1),
            queued: level.waiting.calls,
            queued_weight: level.waiting.weight,
            queued_cost: level.waiting.cost,
            unmet: supply.unmet.map(|(slots, at)| (slots, Duration::from_nanos(now - at))),
            unmet_in_a_row: supply.unmet_in_a_row,
            tried: supply.tried,
            peak: std::mem::replace(&mut supply.peak, level.in_flight),
            started: std::mem::take(&mut supply.started),
            settled: std::mem::take(&mut supply.settled),
        }
    }

    /// Up to `most` of the pauses that were made here, with the times at which they end.
    pub fn take_pauses(&mut self, id: LevelId, most: usize) -> Vec<(Option<Key>, Nanos)> {
        let supply = self.supply(id);
        let taken = supply.pauses.extract_if(|_, _| true).take(most).collect();
        supply.news |= !supply.pauses.is_empty();
        taken
    }

    /// Whether there is news. If not, `waker` is woken when there is. Hands back the old waker.
    pub fn poll_news(&mut self, id: LevelId, waker: &mut Option<Waker>) -> bool {
        let supply = self.supply(id);
        std::mem::swap(&mut supply.supplier, waker);
        supply.news
    }

    /// Lowers the slots granted to at most `slots`, and returns the weight in flight.
    pub fn trim(&mut self, id: LevelId, slots: usize) -> usize {
        let supply = self.supply(id);
        supply.slots = supply.slots.min(slots);
        self.levels[id].in_flight
    }

    pub fn grant_slots(
        &mut self,
        id: LevelId,
        (slots, limit): (usize, usize),
        (admit_until, valid_until): (Nanos, Nanos),
        outlook: Outlook,
    ) {
        let now = self.now;
        let supply = self.supply(id);
        if now >= supply.valid_until {
            supply.lost_at = supply.valid_until;
        }
        (supply.slots, supply.limit, supply.outlook) = (slots, Some(limit), outlook);
        (supply.admit_until, supply.valid_until) = (admit_until, valid_until);
        supply.unavailable = false;
        self.answer(id);
    }

    /// Replaces the allowances that are given. The next is due at `next_at`, and may be asked for
    /// from `ask_at`.
    pub fn grant_rates(
        &mut self,
        id: LevelId,
        stretches: [Option<Stretch>; 2],
        next_at: Nanos,
        ask_at: Nanos,
    ) {
        let now = self.now;
        let supply = self.supply(id);
        for (meter, stretch) in [&mut supply.starts, &mut supply.cost].into_iter().zip(stretches) {
            if let Some(stretch) = stretch {
                meter.allowance = Some(Allowance::new(now, stretch));
            }
        }
        (supply.no_rate_until, supply.ask_rate_at) = (next_at, ask_at);
    }

    /// Calls are refused from when no grant is live until the next one.
    pub fn cut_off(&mut self, id: LevelId) {
        let now = self.now;
        let supply = self.supply(id);
        supply.unavailable = true;
        if supply.is_unavailable(now) {
            self.refuse_barred(id);
        }
    }

    /// Starts the waiters that now can, and refuses those under `shed` that asked in vain.
    fn answer(&mut self, id: LevelId) {
        self.dispatch();
        if self.levels.iter().all(|(_, level)| level.rules.policy != Policy::Shed) {
            return;
        }
        for queued in self.queued_within(id) {
            if self.levels[self.waiters[queued].level].rules.policy != Policy::Shed {
                continue;
            }
            let (at, block) = self.obstacle(queued);
            let supply = self.levels[at].supply.as_ref().filter(|_| block.supplied);
            if supply.is_none_or(|supply| !supply.is_worth_asking(self.now)) {
                self.refuse(queued, at, block.reason);
            }
        }
        self.dispatch();
    }
}

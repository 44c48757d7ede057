//! When to have the other replicas look at their gates before a call under `shed` is refused.
//!
//! The store hears of a call's end a moment late, so its "all in use" can be out of date. A roll
//! call (`script/roll_call.lua`) gets an answer that is newer than the call. It costs reports from
//! every replica, so in a flood of refusals the last answer stands instead.

use std::time::Duration;

use tidegate::store::{Demand, Look, OnShortage};
use tokio::time::Instant;

/// Times the square of the number of replicas, this is the mean time between one replica's roll
/// calls that end in a refusal. All of theirs together then make about a thousand reports a second.
const INTERVAL: Duration = Duration::from_millis(2);
/// This many may come at once.
const BURST: u32 = 100;

pub(crate) struct RollCalls {
    /// The number of the latest that the store has told of. The next report answers it.
    pub heard: u64,
    /// The look after which this replica began the one that is under way.
    under_way: Option<Look>,
    /// The same for the last one that found every slot in use.
    found_full: Look,
    /// When those that have ended in a refusal are paid for, and how far ahead that may be.
    paid_at: Instant,
    credit: Duration,
}

impl RollCalls {
    pub fn new(now: Instant) -> Self {
        let (under_way, found_full) = Default::default();
        Self { heard: 0, under_way, found_full, paid_at: now, credit: Duration::ZERO }
    }

    fn can_afford_one(&self, now: Instant) -> bool {
        self.paid_at <= now + self.credit
    }

    /// Whether the next report is to begin one.
    pub fn is_due(&self, demand: &Demand, now: Instant) -> bool {
        demand.asking && self.under_way.is_none() && self.can_afford_one(now)
    }

    /// Begins one if it is due, and returns whether it was.
    pub fn begin(&mut self, demand: &Demand, now: Instant) -> bool {
        let is_due = self.is_due(demand, now);
        self.under_way = if is_due { Some(demand.look) } else { self.under_way };
        is_due
    }

    /// The replica has all the slots that it asked for, or no answer could get it any.
    pub fn end(&mut self) {
        self.under_way = None;
    }

    /// The store has no slot to give, and awaits nobody's answer.
    pub fn exhausted(&mut self, replicas: usize, now: Instant) -> OnShortage {
        if let Some(look) = self.under_way.take() {
            let interval = INTERVAL * replicas.min(1000).pow(2) as u32;
            (self.paid_at, self.credit) = (self.paid_at.max(now) + interval, interval * BURST);
            self.found_full = look;
        }
        if self.can_afford_one(now) {
            OnShortage::AskAgain(self.found_full)
        } else {
            OnShortage::Refuse
        }
    }
}

//! Fair shares: the lane that has used least of whatever is scarce goes next.
//!
//! This is self-clocked fair queueing, which the Virtual Token Counter applies to tokens. Each lane
//! has a *mark*: what it has used, in average calls, divided by its key's weight. Lanes go in the order
//! of the marks that their next calls would take them to. A call is charged an estimate when it
//! starts, and corrected when it ends or its real cost is reported.
//!
//! A lane that joins starts no lower than the mark last served at its priority, so being idle earns
//! no credit, while a debt stays until the others have caught up. No mark is kept once the queue
//! has emptied, and a gate that has no keys does none of this.

use foldhash::HashMap;

use super::LaneId;
use crate::{
    call::{Call, Hold},
    time::{MILLISECOND, Nanos},
};

/// The moving average of what a call uses covers about this many calls.
const AVERAGE_OF: u32 = 256;
/// Differences between calls shorter than this are noise.
const SHORTEST_CALL: Nanos = MILLISECOND;
/// Accounts are swept when there are this many more than twice what the last sweep left.
const FEWEST_TO_SWEEP: usize = 1024;

/// What has last held up a gate's waiters.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Scarce {
    /// The limit, so a call uses its weight times its length.
    #[default]
    SlotTime,
    /// A rate of starts, so every call uses the same.
    Starts,
    /// A rate of cost, such as tokens.
    Cost,
}

struct Account {
    mark: f64,
    share: f64,
    /// What its next call is expected to use.
    estimate: f64,
    /// Its running calls that were charged for slot time, and how much in all.
    running: u32,
    charged: f64,
    /// The estimated cost that it has been charged for, of calls that have not been settled.
    unsettled: u64,
}

impl Account {
    fn next_mark(&self) -> f64 {
        self.mark + self.estimate / self.share
    }
}

#[derive(Default)]
struct Average {
    value: f64,
    count: u32,
}

impl Average {
    /// Counts an amount, and returns it as a multiple of the average.
    fn weigh(&mut self, amount: f64) -> f64 {
        self.count = (self.count + 1).min(AVERAGE_OF);
        self.value += (amount - self.value) / f64::from(self.count);
        amount / self.value
    }
}

#[derive(Default)]
pub(super) struct Shares {
    accounts: HashMap<LaneId, Account>,
    /// The mark last served, for each priority.
    served: HashMap<i32, f64>,
    accounts_after_sweep: usize,
    slot_time: Average,
    cost: Average,
}

/// Each method that returns a mark returns the one by which the lane is now to be ranked.
impl Shares {
    /// Whether any key has waited since the queue was last empty.
    #[inline]
    pub fn is_in_use(&self) -> bool {
        !self.accounts.is_empty()
    }

    /// The mark last served at the lane's priority.
    pub fn floor(&self, lane: LaneId) -> f64 {
        self.served.get(&lane.priority).copied().unwrap_or(0.0)
    }

    /// A lane is opened, or is sent to the back.
    pub fn join(&mut self, lane: LaneId, share: Option<f32>) -> f64 {
        let mark = self.floor(lane);
        let new =
            Account { mark, share: 1.0, estimate: 1.0, running: 0, charged: 0.0, unsettled: 0 };
        let account = self.accounts.entry(lane).or_insert(new);
        account.share = share.map_or(account.share, f64::from);
        account.mark = account.mark.max(mark);
        account.next_mark()
    }

    /// A lane that was set aside while its key could not run loses the credit that it gained
    /// meanwhile, but keeps its next turn.
    pub fn rejoin(&mut self, lane: LaneId) -> Option<f64> {
        let floor = self.floor(lane);
        let account = self.accounts.get_mut(&lane)?;
        account.mark += (floor - account.next_mark()).max(0.0);
        Some(account.next_mark())
    }

    pub fn started(&mut self, call: &Call, scarce: Scarce) -> Option<f64> {
        let lane = LaneId::of(call);
        let account = self.accounts.get_mut(&lane)?;
        let served = self.served.entry(lane.priority).or_default();
        *served = served.max(account.next_mark());
        match scarce {
            Scarce::SlotTime => {
                account.running += 1;
                account.charged += account.estimate;
            }
            Scarce::Starts => account.estimate = 1.0,
            Scarce::Cost => {
                account.estimate = self.cost.weigh(call.cost.max(1) as f64);
                account.unsettled = account.unsettled.saturating_add(call.cost);
            }
        }
        account.share = call.share.into();
        account.mark = account.next_mark();
        Some(account.next_mark())
    }

    pub fn ended(&mut self, now: Nanos, lane: LaneId, hold: &Hold) -> Option<f64> {
        let account = self.accounts.get_mut(&lane).filter(|account| account.running > 0)?;
        let time = hold.age(now).max(SHORTEST_CALL) as f64 * hold.weight as f64;
        let (used, charged) =
            (self.slot_time.weigh(time), account.charged / f64::from(account.running));
        (account.running, account.charged) = (account.running - 1, account.charged - charged);
        account.mark += (used - charged) / account.share;
        account.estimate = (account.estimate + used) / 2.0;
        Some(account.next_mark())
    }

    pub fn settled(&mut self, lane: LaneId, hold: &Hold, actual: u64) -> Option<f64> {
        let account = self.accounts.get_mut(&lane).filter(|account| account.unsettled > 0)?;
        // A call that started while something else was scarce has paid no cost to correct.
        account.unsettled = account.unsettled.checked_sub(hold.cost)?;
        account.mark += (actual as f64 - hold.cost as f64) / self.cost.value / account.share;
        Some(account.next_mark())
    }

    /// Now and then, forgets the accounts that have no lane and no debt.
    pub fn sweep(&mut self, has_lane: impl Fn(LaneId) -> bool) {
        if self.accounts.len() >= 2 * self.accounts_after_sweep + FEWEST_TO_SWEEP {
            let mut served = HashMap::default();
            self.accounts.keys().filter(|lane| has_lane(**lane)).for_each(|lane| {
                served.insert(lane.priority, self.floor(*lane));
            });
            self.accounts.retain(|lane, account| {
                has_lane(*lane)
                    || served.get(&lane.priority).is_some_and(|floor| account.mark > *floor)
            });
            (self.served, self.accounts_after_sweep) = (served, self.accounts.len());
        }
    }

    /// The queue has emptied, so nobody is owed anything.
    pub fn clear(&mut self) {
        self.accounts.clear();
        // Clearing takes as long as the map is large.
        self.accounts.shrink_to(16);
        self.served.clear();
        self.accounts_after_sweep = 0;
    }
}

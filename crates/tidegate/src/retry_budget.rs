//! How many retries a gate's calls have earned.
//!
//! The budget keeps retries from multiplying the load on a dependency that is down. So only a retry
//! that fails costs anything: one that succeeds gets its price back.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

/// A retry costs what this many first attempts earn.
const PRICE: u32 = 5;
/// So that a gate's first few calls can be retried at all.
const OPENING: u32 = 10 * PRICE;
/// So that a long healthy run cannot pay for a storm.
const MOST_SAVED: u32 = 1000 * PRICE;

/// It is the gate's, not a fan-out's, or many small fan-outs could each retry everything.
pub(crate) struct RetryBudget {
    saved: AtomicU32,
    /// The retries that have been paid for and have not ended.
    unsettled: AtomicU32,
    succeeded: AtomicU32,
    failed: AtomicU32,
}

/// How many of a gate's retries have ended in each way. The counts wrap.
#[derive(Clone, Copy)]
pub(crate) struct RetryCounts {
    pub succeeded: u32,
    pub failed: u32,
}

impl RetryBudget {
    pub fn new() -> Self {
        let [saved, unsettled, succeeded, failed] = [OPENING, 0, 0, 0].map(AtomicU32::new);
        Self { saved, unsettled, succeeded, failed }
    }

    /// A call that could be retried makes its first attempt.
    pub fn earn(&self) {
        self.save(1);
    }

    fn save(&self, amount: u32) {
        let add = |saved: u32| (saved < MOST_SAVED).then_some(saved + amount);
        let _ = self.saved.fetch_update(SeqCst, SeqCst, add);
    }

    /// Pays for a retry if it can. That retry must then be `settle`d.
    pub fn spend(&self) -> bool {
        let paid = self.saved.fetch_update(SeqCst, SeqCst, |saved| saved.checked_sub(PRICE));
        paid.inspect(|_| _ = self.unsettled.fetch_add(1, SeqCst)).is_ok()
    }

    pub fn settle(&self, succeeded: bool) {
        if succeeded {
            self.save(PRICE);
        }
        if succeeded { &self.succeeded } else { &self.failed }.fetch_add(1, SeqCst);
        self.unsettled.fetch_sub(1, SeqCst);
    }

    /// Whether a retry that is under way may yet give its price back.
    pub fn may_be_refunded(&self) -> bool {
        self.unsettled.load(SeqCst) > 0
    }

    pub fn counts(&self) -> RetryCounts {
        RetryCounts { succeeded: self.succeeded.load(SeqCst), failed: self.failed.load(SeqCst) }
    }
}

//! How many retries a gate's calls have earned.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// A retry costs what this many first attempts earn.
const PRICE: u32 = 5;
/// So that a gate's first few calls can be retried at all.
const OPENING: u32 = 10 * PRICE;
/// So that a long healthy run cannot pay for a storm.
const MOST_SAVED: u32 = 1000 * PRICE;

/// It is the gate's, not a fan-out's, or many small fan-outs could each retry everything.
pub(crate) struct RetryBudget(AtomicU32);

impl RetryBudget {
    pub fn new() -> Self {
        Self(AtomicU32::new(OPENING))
    }

    pub fn earn(&self) {
        let _ = self
            .0
            .fetch_update(Relaxed, Relaxed, |saved| (saved < MOST_SAVED).then_some(saved + 1));
    }

    pub fn spend(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(PRICE)).is_ok()
    }
}

//! When an item is tried again.

use std::{
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

/// Long enough for a blip to pass, and short enough to go unnoticed in a batch.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

/// A retry costs what this many first attempts earn.
const PRICE: u32 = 5;
/// So that a gate's first few calls can be retried at all.
const OPENING: u32 = 10 * PRICE;
/// So that a long healthy run cannot pay for a storm.
const MOST_SAVED: u32 = 1000 * PRICE;

pub(super) struct Retry<T, E> {
    pub times: u32,
    pub is_transient: Box<dyn Fn(&E) -> bool + Send + Sync>,
    pub copy: fn(&T) -> T,
}

/// From half to all of the backoff for an item that has been retried this often.
pub(super) fn backoff(retries: u32) -> Duration {
    let most = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(retries)).min(LONGEST_BACKOFF);
    most.mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// It is the gate's, not a fan-out's, or many small fan-outs could each retry everything.
pub(crate) struct RetryBudget(AtomicU32);

impl RetryBudget {
    pub fn new() -> Self {
        Self(AtomicU32::new(OPENING))
    }

    pub(super) fn earn(&self) {
        let _ = self
            .0
            .fetch_update(Relaxed, Relaxed, |saved| (saved < MOST_SAVED).then_some(saved + 1));
    }

    pub(super) fn spend(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |saved| saved.checked_sub(PRICE)).is_ok()
    }
}

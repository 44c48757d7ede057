//! When an item is tried again.

use std::time::Duration;

/// Long enough for a blip to pass, and short enough to go unnoticed in a batch.
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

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

//! The engine's time, which it is told and never reads.

use std::time::Duration;

/// A duration, or a time since the engine was made, in nanoseconds.
pub type Nanos = u64;

/// A time that never comes, or a duration that never ends.
pub const NEVER: Nanos = Nanos::MAX;

pub(crate) const MILLISECOND: Nanos = 1_000_000;
pub(crate) const SECOND: Nanos = 1000 * MILLISECOND;

/// Converts a duration. One of over 584 years becomes [`NEVER`].
#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_nanos().into())
}

/// Milliseconds to three places, as every duration is serialised.
#[cfg(feature = "serde")]
pub(crate) fn millis(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1e3
}

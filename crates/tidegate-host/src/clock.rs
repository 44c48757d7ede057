//! The one clock that all of a machine's processes read alike, and that nobody sets.

use std::time::Duration;

use nix::time::ClockId;

/// A time since the machine started, or a length of time.
pub(crate) type Nanos = u64;

pub(crate) const MILLISECOND: Nanos = 1_000_000;

pub(crate) fn now() -> Nanos {
    nanos(ClockId::CLOCK_MONOTONIC.now().expect("POSIX requires this clock").into())
}

/// Lengths are cut to 146 years, so that adding a time to one cannot overflow.
pub(crate) fn nanos(length: Duration) -> Nanos {
    length.as_nanos().min(1 << 62) as Nanos
}

/// The time from `now` until `end`, if that is still to come.
pub(crate) fn until(end: Nanos, now: Nanos) -> Option<Duration> {
    (end > now).then(|| Duration::from_nanos(end - now))
}

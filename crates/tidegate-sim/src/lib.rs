//! Seeded simulations of the real [`Gate`](tidegate::Gate), between simulated callers and a
//! simulated dependency. Time is tokio's paused clock, so an hour takes a moment and every run of a
//! [`Scenario`] is the same.
//!
//! ```
//! use std::time::Duration;
//! use tidegate::{Limit, PolicyKind, Settings};
//! use tidegate_sim::{Arrivals, Dependency, Latency, Load, Scenario};
//!
//! let mut gate = Settings::default();
//! gate.limit = Some(Limit::Fixed(4));
//! gate.policy = Some(PolicyKind::Shed);
//!
//! let dependency = Dependency::new(4, Latency::constant(Duration::from_millis(100)));
//! let run = Scenario::new(Load::new(Arrivals::Burst(12)), dependency).behind(gate).run()?;
//!
//! assert_eq!(run.calls.iter().filter(|call| call.started.is_some()).count(), 4);
//! assert_eq!(run.peak, 4);
//! # Ok::<(), tidegate::SettingError>(())
//! ```

#![forbid(unsafe_code)]

mod clock;
mod dependency;
mod run;
mod scenario;
mod series;
mod simulation;
mod store;
mod workers;

use std::time::Duration;

pub use dependency::{Dependency, Excess, Latency};
pub use run::{Call, Fate, Run};
pub use scenario::{Arrivals, Change, Keys, Load, Scenario};
pub use series::Slice;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/adaptive.md")]
struct AdaptivePage;

/// A duration, or a time since a run began, in nanoseconds.
pub type Nanos = u64;

const SECOND: f64 = 1e9;

/// A duration as [`Nanos`]. One that is too long for that never ends.
pub fn nanos(duration: Duration) -> Nanos {
    Nanos::try_from(duration.as_nanos()).unwrap_or(Nanos::MAX)
}

//! Admission control: hold callers to what a dependency can take, and tell the rest why and when
//! to come back.
//!
//! A [`Gate`] stands between code that can start any number of calls and a dependency that can
//! serve only a few. It decides which calls run, which wait and which are refused.
//!
//! ```
//! use tidegate::{Gate, Policy, Reason};
//!
//! let gate = Gate::builder("pricing").limit(1).policy(Policy::Shed).build()?;
//!
//! let permit = gate.try_acquire()?;
//! let rejected = gate.try_acquire().unwrap_err();
//! assert_eq!(rejected.reason(), Reason::Full);
//! assert!(rejected.retry_after().is_some());
//!
//! drop(permit);
//! assert_eq!(gate.stats().available, 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod distribution;
mod engine;
mod fast;
mod gate;
mod holders;
mod key;
#[cfg(feature = "metrics")]
mod metrics;
#[cfg(test)]
mod models;
mod permit;
mod rejected;
mod request;
mod settings;
mod shared;
mod stats;
#[doc(hidden)]
pub mod store;
mod sync;
mod task;
mod wait;

pub use builder::Builder;
pub use distribution::Distribution;
pub use gate::Gate;
pub use holders::Holder;
pub use key::Key;
pub use permit::{Permit, Signal};
pub use rejected::{Reason, Rejected, Scope};
pub use request::Request;
#[cfg(feature = "serde")]
pub use settings::text;
pub use settings::{Abandon, Limit, Order, Policy, PolicyKind, Rate, SettingError, Settings};
pub use stats::{ByReason, Stats};
pub use task::{
    CallError, Current, Deferred, FanOut, Incomplete, Items, Outcome, Outcomes, Panic, Report,
    Shutdown, Split, Task, TaskScope, current,
};
pub use wait::{Turn, Waiter};

#[cfg(doctest)]
mod guides {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/library.md")]
    struct Library;
    #[doc = include_str!("../../../docs/policies.md")]
    struct Policies;
}

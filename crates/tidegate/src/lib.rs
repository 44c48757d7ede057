//! Admission control: hold callers to what a dependency can take, and tell the rest why and when
//! to come back.
//!
//! A [`Gate`] stands between code that can start any number of calls and a dependency that can
//! serve only a few. It decides which calls run, which wait and which are refused.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! async fn quote(product: u32) -> std::io::Result<u32> { Ok(product * 100) }
//!
//! let gate = tidegate::Gate::new(10);
//! assert_eq!(gate.run(|| quote(7)).await??, 700);
//! assert_eq!(gate.fan_out(0..100, quote).await.all()?.len(), 100);
//! # Ok(()) }
//! ```
//!
//! Beneath [`run`](Gate::run) and [`fan_out`](Gate::fan_out) are permits, which can be held by hand:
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

// The modules are in layers, lowest first, and none imports a higher layer.
mod sync;

mod fast;
mod holders;
mod options;
mod retry_budget;
mod timer;
mod wakers;
mod warnings;

mod shared;

mod gate;
mod permit;

mod builder;
mod direct;
mod job;
#[cfg(feature = "metrics")]
mod metrics;
mod part;
pub mod store;

mod pool;
mod wait;

mod request;

mod task;

#[cfg(all(test, tidegate_loom))]
mod models;

pub use builder::Builder;
pub use gate::Gate;
pub use holders::Holder;
pub use permit::Permit;
pub use pool::Pool;
pub use request::Request;
pub use task::{
    CallError, Collect, Current, Deferred, FanOut, HostedTask, InPlace, Incomplete, Input, ItemFn,
    Items, Iterated, NeverFails, Outcome, Outcomes, Panic, Report, Run, Shutdown, Spawned, Split,
    Streamed, Task, TaskScope, current,
};
#[cfg(feature = "serde")]
pub use tidegate_core::text;
pub use tidegate_core::{
    Abandon, ByReason, Distribution, Key, KeyRules, Limit, MAX_LIMIT, Measure, Order, Policy,
    PolicyKind, Quota, QuotaReading, Rate, Reason, Refill, Rejected, Scope, SettingError, Settings,
    Signal, Stats,
};
pub use timer::ForkGuard;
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

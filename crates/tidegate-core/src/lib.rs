//! Tidegate's engine: it decides which calls run, which wait and which are refused.
//!
//! It is plain data, with no clock, lock, timer, waker or I/O. To gate calls in a program, use the
//! `tidegate` crate, which supplies those. To drive an [`Engine`] yourself, tell it the time and
//! what has happened, and then ask it for its events and its next deadline:
//!
//! ```
//! use tidegate_core::{Arrival, Call, Engine, Event, Limit, Patience, Reason, Rules, Settings};
//!
//! let mut settings = Settings::default();
//! settings.limit = Some(Limit::Fixed(1));
//! let mut engine = Engine::new(0);
//! let gate = engine.add_level("database".into(), None, Rules::new(&settings)?);
//!
//! let Arrival::Admitted(_running) = engine.arrive(gate, &Call::PLAIN, Patience::ENDLESS) else { panic!() };
//! let Arrival::Queued(second) = engine.arrive(gate, &Call::PLAIN, Patience::ENDLESS) else { panic!() };
//!
//! engine.handle_timeout(engine.next_deadline());
//! assert_eq!(engine.next_event(), Some(Event::Answered(second)));
//! assert_eq!(engine.collect(second).unwrap().unwrap_err().reason(), Reason::Timeout);
//! # Ok::<(), tidegate_core::SettingError>(())
//! ```

#![forbid(unsafe_code)]

pub mod adaptive;
mod agenda;
mod call;
mod constraint;
mod constraints;
mod dispatch;
mod distribution;
mod engine;
mod hint;
mod key;
mod lengths;
mod level;
mod loan;
mod members;
mod nesting;
#[cfg(feature = "http")]
pub mod problem;
mod queue;
mod quota;
mod ranking;
mod rejected;
mod review;
mod settings;
mod stats;
pub mod supply;
mod time;
mod tree;
mod waiter;

pub use call::{Call, Hold, LevelId, Patience, Signal};
pub use dispatch::Event;
pub use distribution::Distribution;
pub use engine::{Arrival, Engine};
pub use key::Key;
pub use lengths::Unseen;
pub use level::Incident;
pub use loan::Loan;
pub use members::PoolRules;
pub use nesting::Holding;
pub use quota::{Measure, Quota, QuotaReading, Refill};
pub use ranking::Ranking;
pub use rejected::{Reason, Rejected, Scope};
#[cfg(feature = "serde")]
pub use settings::text;
pub use settings::{
    Abandon, DEFAULT_CALL_TIMEOUT, KeyRules, Limit, MAX_LIMIT, Order, Policy, PolicyKind, Rate,
    Rules, SettingError, Settings,
};
pub use stats::{ByReason, Stats};
pub use time::{NEVER, Nanos, nanos};
pub use waiter::Ticket;

//! One [`Gate`](tidegate::Gate) over a machine's processes, with no server.
//!
//! Gates of the same name share their limit, rates and pauses, whether they are in this program, in
//! another, in `tidegate proxy --host-wide` or in `tidegate run`. The crate is empty except on Unix.
//!
//! ```no_run
//! use tidegate::Gate;
//! use tidegate_host::Host;
//!
//! let gate = Gate::builder("postgres").limit(8).build()?;
//! Host::new()?.share(&gate)?;
//!
//! let permit = gate.acquire_blocking()?; // One of 8, however many processes run this.
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![cfg(unix)]

// The modules are in layers, lowest first, and none imports a higher layer.
mod clock;
mod error;
mod process;

mod state;

mod census;

mod member;
mod status;

mod host;

pub mod restart;
pub mod run;

pub use error::Error;
pub use host::Host;
pub use status::{GateStatus, Holder, Waiter};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/host.md")]
struct Manual;

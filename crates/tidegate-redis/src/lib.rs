//! One [`Gate`](tidegate::Gate) across processes, on Redis or Valkey.
//!
//! Calls under valid leases, over all replicas, never exceed the limit. Rates and pauses are shared
//! too. Slots are leased to a replica and reused there, so a busy replica's calls make no round trip.
//!
//! ```no_run
//! use tidegate::Gate;
//! use tidegate_redis::Store;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let gate = Gate::builder("pricing").limit(8).build()?;
//! let replica = Store::new("redis://127.0.0.1")?.share(&gate)?;
//!
//! let permit = gate.acquire().await?; // One of 8, however many processes run this.
//! drop(permit);
//!
//! gate.close();
//! replica.leave().await;
//! # Ok(()) }
//! ```
#![forbid(unsafe_code)]

mod address;
mod driver;
mod lease;
mod link;
mod outage;
mod protocol;
mod rates;
mod replica;
mod status;
mod store;

pub use replica::Replica;
pub use status::{State, Status};
pub use store::{Error, OnLoss, Store};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/replicas.md")]
struct Manual;

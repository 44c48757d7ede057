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
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | what it adds |
//! |---|---|
//! | `tls` | `rediss://` URLs, through rustls and the provider that the program has installed |
//! | `tls-ring` | the same, and *ring* is installed as the provider if there is none by then |
#![forbid(unsafe_code)]

mod adaptive;
mod address;
mod connection;
mod driver;
mod error;
mod lease;
mod options;
mod outage;
mod protocol;
mod rates;
mod replica;
mod roll_call;
mod shared_gate;
mod status;
mod store;
mod tls;
mod worker;

pub use error::Error;
pub use options::OnLoss;
pub use replica::Replica;
pub use status::{State, Status};
pub use store::Store;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/replicas.md")]
struct Manual;

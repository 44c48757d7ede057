//! A [`tidegate::Gate`] for HTTP: a tower layer that caps a server, and reqwest middleware that
//! holds a client to what its dependency can take.
//!
//! A permit lasts until the response body ends, and a caller that leaves does not free a slot that
//! is still in use. See [`GateLayer`] and, with the `reqwest` feature, `GateMiddleware`.
//!
//! ```
//! use axum::{Router, routing::get};
//! use tidegate_http::GateLayer;
//!
//! let app: Router = Router::new().route("/", get(async || "hello")).layer(GateLayer::edge(64));
//! ```
//!
//! | feature | adds |
//! |---|---|
//! | `axum` | `IntoResponse` for [`tidegate::Rejected`]. The layer works with axum without it |
//! | `reqwest` | `GateMiddleware`. It turns on none of reqwest's own features, so TLS is yours to choose |
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

mod body;
#[cfg(feature = "reqwest")]
mod client;
mod deadline;
mod feedback;
mod header;
mod hints;
mod hosts;
mod layer;
mod model_call;
mod pace;
mod pause;
mod pooled;
mod read_ahead;
mod running;
mod service;
mod watch;
mod wire;

pub use body::{GateBody, Origin};
#[cfg(feature = "reqwest")]
pub use client::{GateMiddleware, rejection};
pub use deadline::{BadTimeout, Deadline};
pub use feedback::{StillRunning, Unseen, signal_of_head};
pub use hints::retry_hint;
pub use hosts::{AllowedHosts, HostPattern};
pub use layer::GateLayer;
pub use model_call::HalfClose;
pub use pace::Pace;
pub use pause::{Pause, Pauses};
pub use pooled::{ChosenMember, InsteadOf};
pub use read_ahead::{Payload, ReadAhead};
pub use service::{GateFuture, GateService};
pub use tidegate_core::{DEFAULT_CALL_TIMEOUT, problem::Problem};
pub use tidegate_llm::Recognition;
pub use wire::Wire;

#[cfg(all(doctest, feature = "reqwest"))]
#[doc = include_str!("../../../docs/middleware.md")]
struct Guide;

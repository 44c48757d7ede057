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
#![forbid(unsafe_code)]

mod abandon;
mod body;
#[cfg(feature = "reqwest")]
mod client;
mod deadline;
mod feedback;
mod hints;
mod layer;
mod problem;
mod running;
mod service;
mod spread;
mod wire;

pub use body::{GateBody, Origin, Payload};
#[cfg(feature = "reqwest")]
pub use client::{GateMiddleware, rejection};
pub use feedback::Pauses;
pub use hints::retry_hint;
pub use layer::GateLayer;
pub use service::{GateFuture, GateService};
pub use wire::Wire;

// For the binary, and outside the stable API.
#[doc(hidden)]
pub use {
    abandon::DEFAULT_CALL_TIMEOUT,
    deadline::{BadTimeout, Deadline},
    feedback::{Unseen, signal_of_head},
    problem::Problem,
};

#[cfg(all(doctest, feature = "reqwest"))]
#[doc = include_str!("../../../docs/middleware.md")]
struct Guide;

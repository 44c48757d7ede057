//! The layer and the middleware, through their public API.
//!
//! `axum_server`, `grpc` and `client` use real servers and clients on loopback. The rest run on a
//! paused clock.

mod abandonment;
mod axum_server;
mod client;
mod deadlines;
mod dependency;
mod feedback;
mod grpc;
mod handlers;
mod hints;
mod model_calls;
mod overload;
mod rejections;
mod service;
mod unseen;

//! The data plane of `tidegate proxy`: the HTTP layer around a hyper client.
//!
//! ```text
//! server/     accepts, bounds and watches callers' connections
//! handler     finds a call's route, takes the edge cap, and passes it to the route's gate
//! forward     rewrites the admitted call for the next hop, and its answer for the caller
//! upstream/   connects, pools and sends
//! ```
//!
//! Each worker thread has a runtime of its own. An HTTP/1.1 call is served from socket to socket by
//! its connection's task: it needs no task of its own, and no timer that was not already running.
#![forbid(unsafe_code)]

mod body;
mod counters;
mod failure;
mod forward;
mod handler;
mod headers;
mod matcher;
mod path;
mod platform;
mod relay;
mod route;
mod router;
mod server;
mod silence;
mod tcp;
mod terms;
mod upstream;

pub use body::{Body, BoxError};
pub use counters::ProxyStats;
pub use failure::ForwardError;
pub use forward::Forward;
pub use matcher::Matcher;
pub use path::PathPrefix;
pub use route::{KeySource, Route, Table};
pub use server::{Drained, Proxy, ServerOptions};
pub use terms::Caller;
pub use upstream::{HttpVersion, Upstream, UpstreamError, UpstreamOptions, UpstreamUrl};

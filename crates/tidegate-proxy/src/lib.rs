//! The data plane of `tidegate proxy`: the HTTP layer around a hyper client.
//!
//! ```text
//! server/     accepts, bounds and watches callers' connections
//! model_body  reads the body of a call to a model API, which names its model
//! checks      finds a call's route, and stops the calls that may not take it
//! handler     takes the edge cap, and passes the call to its route's gate
//! mcp/        does that for a route to an MCP server
//! pools/      does that for a route with several upstreams, and tries another if one refuses
//! forward     rewrites the admitted call for the next hop, and its answer for the caller
//! upstream/   connects, pools and sends
//! ```
//!
//! Each worker thread has a runtime of its own. An HTTP/1.1 call is served from socket to socket by
//! its connection's task: it needs no task of its own, and no timer that was not already running.
#![forbid(unsafe_code)]

mod body;
mod caller;
mod checks;
mod cors;
mod counters;
mod credential;
mod failure;
mod forward;
mod handler;
mod headers;
mod matcher;
mod mcp;
mod mcp_routes;
mod membership;
mod memory;
mod model_body;
mod model_gates;
mod model_pattern;
mod path;
mod platform;
mod pools;
mod route;
mod router;
mod server;
mod silence;
mod tcp;
mod tenants;
mod upstream;
mod wake_flag;

pub use body::{Body, BoxError};
pub use counters::ProxyStats;
pub use credential::is_credential;
pub use failure::ForwardError;
pub use matcher::Matcher;
pub use model_pattern::ModelPattern;
pub use path::PathPrefix;
pub use route::{KeySource, Member, Members, Route, Table};
pub use server::{Drained, Proxy, ServerOptions};
pub use tenants::{KnownBy, Tenant, Tenants};
pub use upstream::{HttpVersion, Upstream, UpstreamError, UpstreamOptions, UpstreamUrl};

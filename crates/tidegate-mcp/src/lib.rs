//! A gate for the tool calls of the Model Context Protocol.
//!
//! [`Tools`] says which gate each tool's calls pass. [`stdio::run`] starts a server and stands
//! between it and the client, and [`McpLayer`] does the same for any tower service that speaks MCP
//! over HTTP. Only `tools/call` waits; a rejection is a tool result, which the model can read.
//!
//! Both transports read each message's outline with [`scan`], and keep a ledger of the requests
//! that the server has not answered, which says when each permit returns.
#![forbid(unsafe_code)]

mod http;
mod ledger;
pub mod message;
mod progress;
mod reply;
pub mod scan;
pub mod stdio;
mod tools;

pub use http::{Body, BoxError, CallOptions, MapUrl, McpLayer, McpService};
pub use reply::Fault;
pub use tools::Tools;

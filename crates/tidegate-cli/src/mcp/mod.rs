//! A gate for the tool calls of the Model Context Protocol.
//!
//! [`scan`] reads each message's outline, [`Tools`] picks a call's gate, and the ledger says when
//! its permit returns. The two transports, [`stdio`] and Streamable HTTP, only move the bytes.

mod http;
mod ledger;
#[doc(hidden)]
pub mod message;
mod reply;
#[doc(hidden)]
pub mod scan;
pub mod stdio;
mod tools;

pub use http::{HttpRoute, RouteTerms};
pub use tools::{ToolFlags, Tools};

/// Several times what the official SDKs accept.
const LARGEST_MESSAGE: usize = 64 << 20;

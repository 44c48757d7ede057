//! The gate for servers over HTTP: Streamable HTTP, and the older HTTP+SSE transport.
//!
//! The `layer` reads a request's body, and hands each message on as a `Delivery`. A tool call first
//! passes `admission`. An `Exchange` then follows the response, and tells the ledger what is in it.

mod admission;
mod answers;
mod batch;
mod body;
mod decode;
mod delivery;
mod dispatch;
mod exchange;
mod layer;
mod legacy_session;
mod legacy_stream;
mod options;
mod replies;
mod request_body;
mod sessions;

pub use body::{Body, BoxError};
pub use layer::{McpLayer, McpService};
pub use options::{CallOptions, MapUrl};

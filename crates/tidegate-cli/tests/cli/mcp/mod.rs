//! The MCP gate. In most tests here the test plays both the client and the server.

mod admission;
mod cancellation;
mod conformance;
mod docs;
mod ending;
mod framing;
mod http;
pub mod peers;
mod progress;
pub mod rig;
mod sdks;
mod tasks;

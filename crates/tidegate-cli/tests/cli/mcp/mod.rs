//! The MCP gate. In most tests here the test plays both the client and the server.

mod admission;
mod cancellation;
mod ending;
mod framing;
mod rig;
mod tasks;

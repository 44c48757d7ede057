//! The upstreams' side: connecting, pooling and sending.
//!
//! ```text
//! settings    an upstream as the config describes it: plain data
//! client      sends a call, and sends it again if it provably never started
//! pool        the kept connections, which outlast a reload
//! reuse       learns when a kept HTTP/1.1 connection is safe for a call that cannot be repeated
//! http1/ http2/   one connection of each kind
//! transport   TCP and TLS, directly or through the proxy that `egress` finds
//! ```

mod attempt;
mod client;
mod egress;
mod http1;
mod http2;
mod pool;
mod reuse;
mod settings;
mod tls;
mod transport;
mod trust;
mod url;

pub(crate) use attempt::Needs;
pub(crate) use client::{Client, ConnectionPools};
pub(crate) use http1::Switched;
pub use settings::{HttpVersion, Upstream, UpstreamOptions};
pub use tls::UpstreamError;
pub use url::UpstreamUrl;

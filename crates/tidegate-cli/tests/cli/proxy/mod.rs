//! The proxy's data plane, through the built binary.

mod bounds;
mod browsers;
mod clients;
mod forwarding;
mod grpc;
mod http2;
mod keys;
mod leaving;
mod limit;
#[cfg(target_os = "linux")]
mod memory;
mod models;
mod peer;
mod pooling;
mod pools;
mod routes;
mod servers;
mod silence;
mod streaming;
mod tls;
mod unseen;
mod websocket;

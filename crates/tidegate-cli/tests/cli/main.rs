//! Tests of the built binary.

mod admin;
mod commands;
mod config;
mod docs;
pub mod harness;
mod host;
mod lab;
mod logs;
mod mcp;
mod proxy;
mod replicas;
mod shutdown;
#[cfg(target_os = "linux")]
mod soak;

//! Tests of the built binary.

mod commands;
pub mod harness;
mod mcp;

//! The code of the `tidegate` binary. To gate calls inside a Rust program, use the `tidegate` crate.

#![forbid(unsafe_code)]

mod admin;
mod command;
mod config;
mod demo;
mod flags;
mod gates;
mod host;
mod lab;
mod listener;
mod logs;
mod mcp;
mod names;
mod platform;
mod sidecar;
mod size;
mod spelling;
mod store;

pub use command::run;

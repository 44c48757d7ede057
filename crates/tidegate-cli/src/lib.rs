//! The code of the `tidegate` binary. To gate calls inside a Rust program, use the `tidegate` crate.

#![forbid(unsafe_code)]

pub mod admin;
mod command;
pub mod config;
mod demo;
pub mod flags;
pub mod gates;
mod lab;
pub mod logs;
pub mod mcp;
mod pages;
pub mod platform;
pub mod proxy;
pub mod server;
mod sidecar;
mod size;
pub mod store;

pub use command::run;

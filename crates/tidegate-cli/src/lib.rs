//! The code of the `tidegate` binary. To gate calls inside a Rust program, use the `tidegate` crate.

#![forbid(unsafe_code)]

pub mod admin;
mod command;
pub mod flags;
pub mod gates;
pub mod logs;
pub mod platform;
pub mod proxy;
pub mod server;
pub mod store;

pub use command::run;

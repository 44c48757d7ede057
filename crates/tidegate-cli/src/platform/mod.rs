//! All that differs between operating systems.

mod family;
pub mod memory;
mod process;
pub mod socket;
pub mod streams;

pub use family::Family;
pub use process::{Signal, Signals, killed_by, raise_open_file_limit};

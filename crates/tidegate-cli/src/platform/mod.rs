//! All that differs between operating systems.

mod process;
pub mod socket;

pub use process::{Signal, Signals, raise_open_file_limit};

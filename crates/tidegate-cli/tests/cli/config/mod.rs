//! The config file and the flags.

mod examples;
mod mistakes;
mod reload;
mod spelling;

//! Logs, on standard error.

use std::fmt::Display;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// What is logged, and how.
#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// Least that is logged, on standard error: off, error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

/// Sends `tracing` events to standard error.
pub fn start(flags: &LogFlags) {
    // Only our own crates: what libraries log can hold headers and passwords.
    let ours = Targets::new().with_target("tidegate", flags.log_level);
    let text = fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(ours).with(text).init();
}

/// Logs a fact of start-up or of a reload, however many there are.
pub fn announce(fact: impl Display) {
    tracing::info!("{fact}");
}

/// Reports the error that ends the process.
pub fn fatal(error: &anyhow::Error) {
    eprintln!("error: {error:#}");
}

//! Logs, on standard error. They neither flood nor hold up the process.

mod flood;
mod writer;

use std::{fmt::Display, io::Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};
use writer::Writer;

/// The target of events that keep their own pace, and so pass the flood limit.
pub const PACED: &str = "tidegate::paced";

/// What is logged, and how.
#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct LogFlags {
    /// The least that is logged, on standard error [default: info]
    #[arg(long, global = true, env = "TIDEGATE_LOG_LEVEL", hide_env = true, value_name = "LEVEL")]
    #[arg(ignore_case = true, display_order = 1000)]
    log_level: Option<Level>,
    /// Lines for people, or one JSON object a line
    #[arg(
        long,
        global = true,
        env = "TIDEGATE_LOG_FORMAT",
        hide_env = true,
        value_name = "FORMAT"
    )]
    #[arg(default_value = "text", ignore_case = true, display_order = 1001)]
    log_format: Format,
}

/// How much is logged.
#[derive(clap::ValueEnum, Clone, Copy)]
pub(crate) enum Level {
    Error,
    #[value(alias = "warning")]
    Warn,
    Info,
    Debug,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
}

/// The process's log. Dropping it writes out what is still queued.
pub struct Logs {
    writer: Writer,
    format: Format,
}

/// Sends `tracing` events to standard error, from `default` up unless the flags say otherwise.
pub(crate) fn start(flags: &LogFlags, default: Level) -> Logs {
    let level = match flags.log_level.unwrap_or(default) {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Only our own crates: what libraries log can hold headers and passwords.
    let ours = Targets::new().with_target("tidegate", level);
    let writer = Writer::start();
    let for_layer = writer.clone();
    let lines =
        fmt::layer().with_writer(move || for_layer.clone()).with_target(false).with_ansi(false);
    let lines = match flags.log_format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let flood = flood::Limit::new(writer.clone());
    tracing_subscriber::registry().with(ours).with(flood).with(lines).init();
    Logs { writer, format: flags.log_format }
}

/// Logs a fact of start-up or of a reload, however many there are.
pub fn announce(fact: impl Display) {
    tracing::info!(target: PACED, "{fact}");
}

impl Logs {
    /// Reports the error that ends the process. People also get `excerpt`, which shows where it is.
    pub fn fatal(self, error: &anyhow::Error, excerpt: &str) {
        if self.format == Format::Json {
            return tracing::error!(target: PACED, "{error:#}");
        }
        drop(self);
        // With standard error gone there is nobody left to tell.
        let _ = write!(std::io::stderr(), "error: {error:#}\n{excerpt}");
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.writer.finish();
    }
}

//! The gate between a client on this process's standard input and output, and a server that it starts.

pub mod lines;
mod listing;
mod outbox;
mod platform;
mod pump;
mod queue;
mod relay;
mod server;
mod spoilt;

use std::{io, process::Command};

use platform::streams;
use pump::Pump;
use relay::Relay;
pub use server::Ended;
use server::ServerProcess;

use crate::tools::Tools;

/// Starts the `server`, and relays until it has ended or `stop` is ready.
///
/// It takes over the process's standard input and output, and on Linux it adopts the process's
/// orphaned descendants and ends them with the server. So run one at a time, in a process that
/// starts no other children.
///
/// `on_unlisted` is called for each tool that `tools` names and the server's first listing lacks,
/// with the names that the listing has.
///
/// # Errors
///
/// The server cannot be started, or the standard streams cannot be used.
pub async fn run(
    server: Command,
    tools: Tools,
    stop: impl Future<Output = ()>,
    on_unlisted: fn(&str, &[String]),
) -> io::Result<Ended> {
    let (input, output, _modes) = streams::open()?;
    let (server, to_server, from_server) = ServerProcess::start(server)?;
    let gate = tools.server().clone();
    let relay = Relay::new(tools, on_unlisted);
    Pump::new(gate, relay, (input, output), (from_server, to_server)).run(server, stop).await
}

//! `tidegate mcp`: starts a server, and stands between it and the client on standard input and output.

#[doc(hidden)]
pub mod lines;
mod listing;
mod outbox;
mod pump;
mod queue;
mod relay;
mod server;

use std::{collections::HashMap, ffi::OsString, process::ExitCode};

use pump::Pump;
use server::Server;

use super::{ToolFlags, Tools};
use crate::{
    admin::{self, AdminFlags},
    flags::GateFlags,
    gates::{Defaults, Gates},
    platform::{Signals, memory, streams},
};

/// The arguments of `tidegate mcp`.
#[derive(clap::Args, Debug)]
pub struct Args {
    /// The server's command and its arguments, after `--`
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    admin: AdminFlags,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    gate: GateFlags,
}

/// Relays until the server has ended, and returns the status to exit with.
pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let settings = args.gate.settings(&Defaults::MCP)?;
    let tool_gates = args.tools.gates(args.gate.name(), &settings)?;
    let signals = Signals::new()?;
    let gates = Gates::new(&args.gate.store)?;
    let gate = gates.open(args.gate.name(), &settings, None)?;
    let mut inner = HashMap::new();
    for (name, settings) in tool_gates {
        inner.insert(name.clone(), gates.open(&name, &settings, Some(&gate))?);
    }
    let tools = Tools::new(&gate, &args.tools, |name| inner[name].clone());
    admin::start(args.admin.admin, &gates).await?;

    let (input, output, _modes) = streams::open()?;
    memory::allow_huge_pages(true);
    let (server, to_server, from_server) = Server::start(&args.command)?;
    memory::allow_huge_pages(false);
    let pump = Pump::new(tools, (input, output), (from_server, to_server))?;
    let ended = pump.run(server, signals).await?;
    if !ended.was_stopped && !ended.status.success() {
        tracing::warn!("the server ended ({})", ended.status);
    }
    gates.close();
    gates.leave().await;
    Ok(ended.code().into())
}

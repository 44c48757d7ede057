//! `tidegate mcp`: starts a server, and stands between it and the client on standard input and output.

mod flags;

use std::{
    collections::HashMap,
    ffi::OsString,
    process::{Command, ExitCode},
};

use anyhow::Context;
pub use flags::ToolFlags;
use tidegate_mcp::stdio;

use crate::{
    admin::{self, AdminFlags},
    flags::GateFlags,
    gates::{Defaults, Gates},
    platform::Signals,
    spelling::meant,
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
    let mut signals = Signals::new()?;
    let gates = Gates::new(&args.gate.store)?;
    let gate = gates.open(args.gate.name(), &settings, None)?;
    let mut inner = HashMap::new();
    for (name, settings) in tool_gates {
        inner.insert(name.clone(), gates.open(&name, &settings, Some(&gate))?);
    }
    let tools = args.tools.tools(&gate, |name| inner[name].clone());
    admin::start(&args.admin, &gates).await?;

    let (program, words) = args.command.split_first().context("the server's command is missing")?;
    let mut server = Command::new(program);
    server.args(words).env_remove(crate::store::PASSWORD_VARIABLE);
    let stop = async {
        signals.next().await;
    };
    let ended = stdio::run(server, tools, stop, warn_of_unlisted).await?;
    if !ended.was_stopped && !ended.status.success() {
        tracing::warn!("the server ended ({})", ended.status);
    }
    gates.close();
    gates.leave().await;
    Ok(ended.code().into())
}

fn warn_of_unlisted(tool: &str, listed: &[String]) {
    let likeliest = meant(tool, listed.iter().map(String::as_str));
    let hint = likeliest.map(|listed| format!("; did you mean {listed:?}?"));
    tracing::warn!("the server lists no tool {tool:?}{}", hint.unwrap_or_default());
}

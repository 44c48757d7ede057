//! Which gate each tool's calls go through.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anyhow::{Context, anyhow, bail, ensure};
use tidegate::{Gate, Limit, Settings, text};

/// Long enough for a server that heeds a cancellation to have stopped.
const DEFAULT_CANCEL_GRACE: Duration = Duration::from_secs(5);

/// The settings that only MCP has, as flags.
#[derive(clap::Args, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "MCP")]
pub struct ToolFlags {
    /// A limit for one tool, within the server's. May be repeated
    #[arg(long = "tool-limit", value_name = "NAME=N", value_parser = tool_limit)]
    pub tool_limits: Vec<(String, Limit)>,
    /// A tool whose calls never wait, such as one that stops a job. May be repeated
    #[arg(long = "exempt-tool", value_name = "NAME", value_parser = tool_name)]
    pub exempt_tools: Vec<String>,
    /// Least time for which a cancelled call that gets no answer keeps its slot [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    pub cancel_grace: Option<Duration>,
}

fn tool_limit(text: &str) -> anyhow::Result<(String, Limit)> {
    let (name, limit) = text.rsplit_once('=').context("write it as in search=2")?;
    Ok((tool_name(name)?, limit.parse()?))
}

fn tool_name(text: &str) -> anyhow::Result<String> {
    match text.trim() {
        "" => bail!("the tool's name is missing"),
        list if list.contains([',', '=']) => bail!("give one tool, and repeat the flag for more"),
        name => Ok(name.into()),
    }
}

impl ToolFlags {
    /// The name and settings of each gate to build within the server's.
    pub fn gates(&self, name: &str, server: &Settings) -> anyhow::Result<Vec<(String, Settings)>> {
        let mut seen = HashSet::new();
        let plan = |(tool, limit): &(String, Limit)| {
            ensure!(
                !self.exempt_tools.contains(tool),
                "tool {tool:?} is exempt and also has a limit"
            );
            ensure!(seen.insert(tool.clone()), "tool {tool:?} has two limits");
            let (name, settings) = (gate_name(name, tool), tool_settings(server, *limit));
            let trial = Gate::builder(&name).settings(settings.clone()).build();
            trial.map_err(|error| anyhow!("tool {tool:?}: {error}"))?;
            Ok((name, settings))
        };
        self.tool_limits.iter().map(plan).collect()
    }
}

fn gate_name(server: &str, tool: &str) -> String {
    format!("{server}/{tool}")
}

/// A server's gate, and those of its tools.
#[derive(Debug)]
pub struct Tools {
    server: Gate,
    /// `None` for an exempt tool.
    special: HashMap<String, Option<Gate>>,
    pub(super) cancel_grace: Duration,
}

impl Tools {
    /// `find` gives each of [`ToolFlags::gates`] by its name.
    pub fn new(server: &Gate, flags: &ToolFlags, mut find: impl FnMut(&str) -> Gate) -> Self {
        let limited = (flags.tool_limits.iter())
            .map(|(tool, _)| (tool.clone(), Some(find(&gate_name(server.name(), tool)))));
        let exempt = flags.exempt_tools.iter().map(|tool| (tool.clone(), None));
        Self {
            server: server.clone(),
            special: limited.chain(exempt).collect(),
            cancel_grace: flags.cancel_grace.unwrap_or(DEFAULT_CANCEL_GRACE),
        }
    }

    /// The gate for a tool's calls, or `None` if it is exempt.
    pub(super) fn gate(&self, tool: &str) -> Option<&Gate> {
        self.special.get(tool).map_or(Some(&self.server), Option::as_ref)
    }

    /// The tools that have a limit of their own, or are exempt.
    pub(super) fn named(&self) -> impl Iterator<Item = &str> {
        self.special.keys().map(String::as_str)
    }

    pub(super) fn server(&self) -> &Gate {
        &self.server
    }
}

/// A call waits by the rules of the gate that it asks, so a tool's gate has the server's. Rates,
/// keys and bytes are counted at the server's gate alone.
fn tool_settings(server: &Settings, limit: Limit) -> Settings {
    let mut settings = Settings::default();
    settings.limit = Some(limit);
    settings.policy = server.policy;
    settings.max_wait = server.max_wait;
    settings.queue = server.queue;
    settings.order = server.order;
    settings.on_abandon = server.on_abandon;
    settings.call_timeout = server.call_timeout;
    settings
}

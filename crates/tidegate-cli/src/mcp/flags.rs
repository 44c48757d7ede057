//! The settings about tools, which `tidegate mcp` and the proxy's MCP routes share.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use tidegate::{Gate, Limit, Settings, text};
use tidegate_mcp::Tools;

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
    /// Least time for which a cancelled call that gets no result keeps its slot [default: 5s]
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
            let (name, settings) =
                (gate_name(name, tool), Tools::settings_for_tool(server, *limit));
            let trial = Gate::builder(&name).settings(settings.clone()).build();
            trial.map_err(|error| anyhow!("tool {tool:?}: {error}"))?;
            Ok((name, settings))
        };
        self.tool_limits.iter().map(plan).collect()
    }

    /// The tools of the `server`. `find` gives each of [`gates`](Self::gates) by its name.
    pub fn tools(&self, server: &Gate, mut find: impl FnMut(&str) -> Gate) -> Tools {
        let mut tools = Tools::new(server.clone());
        for (tool, _) in &self.tool_limits {
            tools = tools.limited(tool, find(&gate_name(server.name(), tool)));
        }
        let tools = self.exempt_tools.iter().fold(tools, |tools, tool| tools.exempt(tool));
        self.cancel_grace.into_iter().fold(tools, Tools::cancel_grace)
    }
}

fn gate_name(server: &str, tool: &str) -> String {
    format!("{server}/{tool}")
}

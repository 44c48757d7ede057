//! The flags of `tidegate proxy`.

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use clap::Args;
use tidegate::{Limit, MAX_LIMIT, Rate, Settings, text};
use tidegate_proxy::{Matcher, PathPrefix, Route};

use super::{
    Config, RoutePlan,
    draft::Draft,
    members::{MemberKeys, PoolKeys, PoolPlan},
    mistake::Problem,
    route::CallKeys,
    server::{EDGE, ServerKeys},
    upstream::UpstreamKeys,
};
use crate::{
    flags::GateFlags,
    gates::{Defaults, Plan},
    mcp::ToolFlags,
};

const USAGE: &str = "tidegate proxy --upstream <URL> --limit <N> [OPTIONS]
       tidegate proxy --config <FILE>";

const EXAMPLES: &str = "\
Examples:
  Four calls at a time, while listing the models never waits:
    tidegate proxy --upstream http://127.0.0.1:11434 --limit 4 --exempt /v1/models
  Two servers behind one queue, with four calls at a time on each:
    tidegate proxy --upstream http://gpu1:8000 --upstream http://gpu2:8000 --upstream-limit 4
  A quota of 60 a minute, and a dashboard:
    tidegate proxy --upstream https://api.example.com --limit 8 --rate 60/min --admin 9090

SIGHUP reads the file and the certificates again. SIGTERM lets running calls finish.";

/// One gate before one upstream or several, or a file.
#[derive(Args, Clone)]
#[command(override_usage = USAGE, after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct ProxyFlags {
    /// Take gates and routes from this TOML file. Listener flags override its keys
    #[arg(long, short, value_name = "FILE", conflicts_with_all = RouteFlags::ids())]
    config: Option<PathBuf>,
    #[command(flatten)]
    route: RouteFlags,
    #[command(flatten)]
    server: ServerKeys,
}

/// The flags whose place a file takes.
#[derive(Args, Clone)]
struct RouteFlags {
    // Parsed later, as clap would quote a refused URL, password and all.
    /// The dependency, as in http://127.0.0.1:11434 or https://api.example.com/v1. May be repeated,
    /// for several behind one queue
    #[arg(id = "upstream", long = "upstream", value_name = "URL", help_heading = "Upstream")]
    #[arg(required_unless_present = "config")]
    urls: Vec<String>,
    #[command(flatten)]
    upstream: UpstreamKeys,
    #[command(flatten)]
    gate: GateFlags,
    /// Let this path, and all below it, through without waiting. May be repeated
    #[arg(long, value_name = "PATH", help_heading = "Calls")]
    exempt: Vec<PathPrefix>,
    /// Most tokens of model calls per period, as in 90000/min: a quota that the upstream does not
    /// state, or a budget
    #[arg(long, value_name = "RATE", help_heading = "Gate")]
    cost_rate: Option<Rate>,
    /// Tokens that may start at once after a lull [default: one call's]
    #[arg(long, value_name = "N", value_parser = text::count::<u64>, help_heading = "Gate")]
    #[arg(hide_short_help = true)]
    cost_burst: Option<u64>,
    #[command(flatten)]
    calls: CallKeys,
    #[command(flatten)]
    tools: ToolFlags,
    #[command(flatten)]
    member: MemberKeys,
    /// An upstream to use only while all the others are down or paused. May be repeated
    #[arg(long, value_name = "URL", help_heading = "Pool")]
    fallback: Vec<String>,
    #[command(flatten)]
    pool: PoolKeys,
}

impl RouteFlags {
    fn ids() -> Vec<clap::Id> {
        let flags = Self::augment_args(clap::Command::new(""));
        flags.get_arguments().map(|flag| flag.get_id().clone()).collect()
    }
}

impl ProxyFlags {
    /// The config, read afresh from whatever files it involves.
    pub fn load(&self) -> anyhow::Result<Config> {
        let server = self.server.check().map_err(|problem| as_flag("", &problem))?;
        if let Some(path) = &self.config {
            return Config::read_under(path, self.server.clone());
        }
        let RouteFlags {
            urls,
            upstream,
            mut gate,
            exempt,
            cost_rate,
            cost_burst,
            calls,
            tools,
            member,
            fallback,
            pool,
        } = self.route.clone();
        let open = |urls: &[String], flag| {
            let open = |url: &String| {
                member.plan(None, upstream.at(url).open(Path::new(""), server.listen)?)
            };
            urls.iter().map(open).collect::<Result<Vec<_>, _>>().map_err(|problem| {
                match problem.key {
                    "url" => anyhow!("--{flag}{}", problem.problem),
                    _ => as_flag("upstream-", &problem),
                }
            })
        };
        let (primary, fallback) = (open(&urls, "upstream")?, open(&fallback, "fallback")?);
        if member.has_limit() && gate.rate.is_none() {
            gate.limit.get_or_insert(Limit::Fixed(MAX_LIMIT));
        }
        let defaults = if calls.is_mcp() { Defaults::MCP } else { Defaults::PROXY };
        let mut costs = Settings::default();
        (costs.cost_rate, costs.cost_burst) = (cost_rate, cost_burst);
        let plan = Plan::new(gate.name(), gate.settings_over(costs, &defaults)?, None);
        ensure!(
            server.edge.is_none() || plan.name != EDGE,
            "--name {EDGE} is taken by --edge-limit"
        );
        let everything = PathPrefix::default();
        ensure!(!exempt.contains(&everything), "--exempt / would leave nothing for the gate");

        let mut any_path = Route::new(Matcher::default(), primary[0].upstream.clone(), None);
        let pool =
            PoolPlan::of(&mut any_path, primary, fallback, pool).map_err(|it| as_flag("", &it))?;
        calls.apply(&mut any_path).map_err(|problem| as_flag("", &problem))?;
        let route = |path, gate, tools| {
            let route =
                Route { matcher: Matcher { path, ..Matcher::default() }, ..any_path.clone() };
            RoutePlan { route, gate, tools, pool: pool.clone() }
        };
        let name = Some(plan.name.clone());
        let mut draft = Draft::new(server, gate.store, vec![plan]);
        (calls.tools(tools).and_then(|tools| draft.add(route(everything, name, tools))))
            .map_err(|problem| as_flag("", &problem))?;
        for path in exempt {
            let added = draft.add(route(path.clone(), None, None));
            added.map_err(|_| anyhow!("--exempt {path} is given twice"))?;
        }
        draft.finish()
    }
}

fn as_flag(prefix: &str, Problem { key, problem }: &Problem) -> anyhow::Error {
    let flag = format!("{prefix}{}", key.replace('_', "-"));
    let flag = match flag.as_str() {
        "tool-limits" => "tool-limit",
        same => same,
    };
    anyhow!("--{flag}{problem}")
}

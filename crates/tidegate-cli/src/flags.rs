//! The flags that `proxy` and `mcp` share.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use anyhow::{anyhow, bail};
use tidegate::{Abandon, Limit, Order, PolicyKind, Rate, SettingError, Settings, text};
use tidegate_http::AllowedHosts;

use crate::{gates::Defaults, store};

/// One gate's settings. The defaults are left to [`Defaults`], which the config file shares.
#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Gate")]
pub struct GateFlags {
    /// Calls that may run at once: a number, `auto` to let it find itself, or `auto:MIN-MAX`
    #[arg(long, value_name = "N")]
    pub limit: Option<Limit>,
    /// When full: `shed` refuses at once, `timeout` waits up to --max-wait, `block` waits for its
    /// turn [default: timeout]
    #[arg(long)]
    pub policy: Option<PolicyKind>,
    /// Longest wait under the timeout policy [default: 30s; mcp: 45s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    pub max_wait: Option<Duration>,
    /// Most calls that may wait [default: 1024]
    #[arg(long, value_name = "N", value_parser = text::count::<usize>)]
    pub queue: Option<usize>,
    /// Most input that waiting and running calls may hold in memory [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = text::size)]
    pub max_bytes: Option<u64>,
    /// Who goes next: `fifo`, or `auto` for newest first while callers are giving up [default:
    /// auto; mcp: fifo]
    #[arg(long)]
    pub order: Option<Order>,
    /// Most starts per period, evenly paced, as in 50/s or 60/min
    #[arg(long)]
    pub rate: Option<Rate>,
    /// Starts that may come at once after a lull [default: 1, or 5 ms of the rate]
    #[arg(long, value_name = "N", value_parser = text::count::<u64>)]
    pub burst: Option<u64>,
    /// Most calls that one key may run at once. The proxy's key is the caller's credential
    #[arg(long, value_name = "N", value_parser = text::count::<usize>)]
    pub key_limit: Option<usize>,
    /// Most starts per period for one key, as in 60/min
    #[arg(long, value_name = "RATE")]
    pub key_rate: Option<Rate>,
    /// Starts that one key may make at once after a lull [default: 1, or 5 ms of its rate]
    #[arg(long, value_name = "N", value_parser = text::count::<u64>, hide_short_help = true)]
    pub key_burst: Option<u64>,
    /// Most tokens per period for one key's calls to a model, as in 20000/min
    #[arg(long, value_name = "RATE")]
    pub key_cost_rate: Option<Rate>,
    /// Tokens that one key may start at once after a lull [default: 1, or 5 ms of its rate]
    #[arg(long, value_name = "N", value_parser = text::count::<u64>, hide_short_help = true)]
    pub key_cost_burst: Option<u64>,
    /// A running call whose caller left: `finish` it in its slot, `cancel` it, or also `drain` its
    /// response [default: finish]
    #[arg(long, value_name = "ACTION")]
    pub on_abandon: Option<Abandon>,
    /// Longest that a call may run on after its caller left, or an upstream stay silent [default:
    /// 10min]
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    pub call_timeout: Option<Duration>,
    /// The gate's name in rejections, logs, metrics and the store [default: default]
    #[arg(long)]
    pub name: Option<String>,
    /// How the limit is shared among replicas.
    #[command(flatten)]
    pub store: store::Options,
}

impl GateFlags {
    /// The gate's name.
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("default")
    }

    /// The settings, checked and with the command's defaults filled in.
    pub fn settings(&self, defaults: &Defaults) -> anyhow::Result<Settings> {
        self.settings_over(Settings::default(), defaults)
    }

    /// The same, keeping those of `settings` that have no flag here.
    pub fn settings_over(
        &self,
        mut settings: Settings,
        defaults: &Defaults,
    ) -> anyhow::Result<Settings> {
        settings.limit = self.limit;
        settings.policy = self.policy;
        settings.max_wait = self.max_wait;
        settings.queue = self.queue;
        settings.max_bytes = self.max_bytes;
        settings.order = self.order;
        settings.rate = self.rate;
        settings.burst = self.burst;
        settings.key_limit = self.key_limit;
        settings.key_rate = self.key_rate;
        settings.key_burst = self.key_burst;
        settings.key_cost_rate = self.key_cost_rate;
        settings.key_cost_burst = self.key_cost_burst;
        settings.on_abandon = self.on_abandon;
        settings.call_timeout = self.call_timeout;
        let settings = defaults.fill(settings);
        settings.validate().map_err(|error| as_flag(&error))?;
        Ok(settings)
    }
}

/// The names that a command's listeners answer to.
#[derive(clap::Args, serde::Deserialize, Clone, Debug, Default, PartialEq)]
#[serde(default)]
pub struct HostFlags {
    /// A name to answer to besides localhost and IP addresses, as in gate.test, *.test or *. May be
    /// repeated
    #[arg(long = "allowed-host", value_name = "NAME", value_delimiter = ',')]
    #[arg(hide_short_help = true, value_parser = allowed_host)]
    pub allowed_hosts: Vec<String>,
}

impl HostFlags {
    /// The rule for a listener at `address`.
    pub fn at(&self, address: SocketAddr) -> AllowedHosts {
        AllowedHosts::parse(&self.allowed_hosts).expect("clap has checked each").at(address.ip())
    }
}

fn allowed_host(text: &str) -> Result<String, String> {
    AllowedHosts::parse(&[text.into()]).map(|_| text.into()).map_err(|why| format!("it {why}"))
}

/// Names the setting as it was typed.
fn as_flag(error: &SettingError) -> anyhow::Error {
    anyhow!("--{} {}", error.setting().replace('_', "-"), error.problem())
}

/// Reads an address to listen on: `HOST:PORT`, or a port alone for loopback.
pub fn address(text: &str) -> anyhow::Result<SocketAddr> {
    let text = text.trim();
    if let Ok(port) = text.parse() {
        return Ok(SocketAddr::from(([127, 0, 0, 1], port)));
    }
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        bail!("write 127.0.0.1:{port} for this machine alone, or 0.0.0.0:{port} for the network");
    }
    let host_and_port = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    // Clients that are given `localhost` all try IPv4, and not all of them IPv6.
    let found =
        host_and_port.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| anyhow!("{text:?} is not an address: write it as in 127.0.0.1:8080"))
}

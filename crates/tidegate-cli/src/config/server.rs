//! The settings of the process as a whole: the file's top-level keys, and their flags.

use std::{net::SocketAddr, num::NonZeroUsize, ops::RangeInclusive, time::Duration};

use tidegate::{Limit, PolicyKind, Settings, text};
use tidegate_http::AllowedHosts;
use tidegate_proxy::ServerOptions;

use super::{mistake::Problem, value};
use crate::{admin::AdminFlags, flags, gates::Plan};

/// The edge cap's name in rejections, `/status` and metrics.
pub(super) const EDGE: &str = "edge";

const DEFAULT_LISTEN: ([u8; 4], u16) = ([127, 0, 0, 1], 8080);
/// What Kubernetes allows a pod by default.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// The listeners, the store, the runtimes and the standard streams.
const OTHER_FILES: u64 = 64;

/// The keys as they were given.
#[derive(clap::Args, serde::Deserialize, Clone, Debug, Default, PartialEq)]
#[command(next_help_heading = "Listener")]
#[serde(default)]
pub struct ServerKeys {
    /// Where callers connect [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", value_parser = flags::address)]
    #[serde(deserialize_with = "value::address")]
    listen: Option<SocketAddr>,
    #[arg(long, value_name = "ADDR", value_parser = flags::address, help = AdminFlags::HELP)]
    #[serde(deserialize_with = "value::address")]
    admin: Option<SocketAddr>,
    /// Threads that serve calls [default: one a core]
    #[arg(long, value_name = "N", value_parser = text::count::<usize>)]
    #[serde(deserialize_with = "text::optional_count")]
    threads: Option<usize>,
    /// Most calls that may wait or run over all gates. More are refused at once
    #[arg(long, value_name = "N", value_parser = text::count::<usize>)]
    #[serde(deserialize_with = "text::optional_count")]
    edge_limit: Option<usize>,
    /// How long running calls get to finish after SIGTERM [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration)]
    #[serde(deserialize_with = "text::optional_duration")]
    shutdown_grace: Option<Duration>,
    /// Most open connections from callers [default: 10000, or half the open-file limit]
    #[arg(long, value_name = "N", value_parser = text::count::<usize>, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_count")]
    max_connections: Option<usize>,
    /// Largest request head [default: 64KiB]
    #[arg(long, value_name = "SIZE", value_parser = text::size, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_size")]
    max_header_bytes: Option<u64>,
    /// How long a caller may take over a request's head [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    header_timeout: Option<Duration>,
    /// How long a caller's idle connection is kept [default: 75s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    idle_timeout: Option<Duration>,
    /// How long a caller may neither send its body nor read the response [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    stall_timeout: Option<Duration>,
    /// The pace below which a request's body uses up the stall timeout; 0 allows any [default: 256B/s]
    #[arg(long, value_name = "SIZE/s", value_parser = value::size_a_second, hide_short_help = true)]
    #[serde(deserialize_with = "value::optional_size_a_second")]
    min_upload_rate: Option<u64>,
    /// Most memory that callers' heads, bodies and unread answers may take [default: 384MiB]
    #[arg(long, value_name = "SIZE", value_parser = text::size, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_size")]
    max_buffered_bytes: Option<u64>,
    /// Add to a caller's Forwarded and X-Forwarded-* headers instead of replacing them
    #[arg(long, hide_short_help = true)]
    trust_forwarded: bool,
    #[command(flatten)]
    #[serde(skip)]
    pub(super) hosts: flags::HostFlags,
}

/// The same, checked and with defaults.
pub struct Server {
    /// Where callers connect.
    pub listen: SocketAddr,
    /// Where the admin listener is.
    pub admin: Option<SocketAddr>,
    /// How long running calls get after SIGTERM.
    pub shutdown_grace: Duration,
    pub(super) hosts: AllowedHosts,
    options: ServerOptions,
    given_connections: Option<usize>,
    pub(super) edge: Option<Plan>,
}

impl Server {
    /// The options for a process that may have `files` open. Unless it was given, the bound on
    /// callers leaves each of them a connection to its upstream.
    pub fn options(&self, files: Option<u64>) -> ServerOptions {
        let spare = files.map(|files| files.saturating_sub(OTHER_FILES));
        let room = spare.and_then(|spare| usize::try_from(spare / 2).ok()).unwrap_or(usize::MAX);
        let max_connections =
            self.given_connections.unwrap_or(room.clamp(1, self.options.max_connections));
        ServerOptions { max_connections, ..self.options.clone() }
    }

    /// The first key that differs in `next`, of those that a reload cannot change.
    pub(super) fn needs_restart(&self, next: &Self) -> Option<&'static str> {
        let ServerOptions {
            threads,
            max_connections: _,
            max_header_bytes,
            header_timeout,
            idle_timeout,
            stall_timeout,
            min_upload_rate,
            max_buffered_bytes,
            trust_forwarded,
        } = next.options;
        let changes = [
            ("listen", self.listen != next.listen),
            ("admin", self.admin != next.admin),
            ("threads", self.options.threads != threads),
            ("max_connections", self.given_connections != next.given_connections),
            ("max_header_bytes", self.options.max_header_bytes != max_header_bytes),
            ("header_timeout", self.options.header_timeout != header_timeout),
            ("idle_timeout", self.options.idle_timeout != idle_timeout),
            ("stall_timeout", self.options.stall_timeout != stall_timeout),
            ("min_upload_rate", self.options.min_upload_rate != min_upload_rate),
            ("max_buffered_bytes", self.options.max_buffered_bytes != max_buffered_bytes),
            ("trust_forwarded", self.options.trust_forwarded != trust_forwarded),
        ];
        changes.into_iter().find_map(|(key, changed)| changed.then_some(key))
    }
}

impl ServerKeys {
    /// These, and `other` for what is not given here.
    pub(super) fn or(self, other: Self) -> Self {
        Self {
            listen: self.listen.or(other.listen),
            admin: self.admin.or(other.admin),
            threads: self.threads.or(other.threads),
            edge_limit: self.edge_limit.or(other.edge_limit),
            shutdown_grace: self.shutdown_grace.or(other.shutdown_grace),
            max_connections: self.max_connections.or(other.max_connections),
            max_header_bytes: self.max_header_bytes.or(other.max_header_bytes),
            header_timeout: self.header_timeout.or(other.header_timeout),
            idle_timeout: self.idle_timeout.or(other.idle_timeout),
            stall_timeout: self.stall_timeout.or(other.stall_timeout),
            min_upload_rate: self.min_upload_rate.or(other.min_upload_rate),
            max_buffered_bytes: self.max_buffered_bytes.or(other.max_buffered_bytes),
            trust_forwarded: self.trust_forwarded || other.trust_forwarded,
            hosts: if self.hosts.allowed_hosts.is_empty() { other.hosts } else { self.hosts },
        }
    }

    pub(super) fn check(&self) -> Result<Server, Problem> {
        let default = ServerOptions::default();
        let header_bytes = self.max_header_bytes.map(|size| size.try_into().unwrap_or(usize::MAX));
        let options = ServerOptions {
            threads: (within("threads", self.threads, 1..=1024)?.and_then(NonZeroUsize::new))
                .unwrap_or(default.threads),
            max_connections: within("max_connections", self.max_connections, 1..=10_000_000)?
                .unwrap_or(default.max_connections),
            max_header_bytes: within("max_header_bytes", header_bytes, 8 << 10..=16 << 20)?
                .unwrap_or(default.max_header_bytes),
            header_timeout: value::timeout(
                "header_timeout",
                self.header_timeout,
                default.header_timeout,
            )?,
            idle_timeout: value::timeout("idle_timeout", self.idle_timeout, default.idle_timeout)?,
            stall_timeout: value::timeout(
                "stall_timeout",
                self.stall_timeout,
                default.stall_timeout,
            )?,
            min_upload_rate: self.min_upload_rate.unwrap_or(default.min_upload_rate),
            max_buffered_bytes: self.max_buffered_bytes,
            trust_forwarded: self.trust_forwarded,
        };
        if self.max_buffered_bytes.is_some_and(|bytes| bytes < 1 << 20) {
            return Err(Problem::new("max_buffered_bytes", "must be at least 1MiB"));
        }
        let listen = self.listen.unwrap_or(DEFAULT_LISTEN.into());
        if self.admin == Some(listen) && listen.port() != 0 {
            return Err(Problem::new("admin", "must differ from where callers connect"));
        }
        Ok(Server {
            listen,
            admin: self.admin,
            shutdown_grace: self.shutdown_grace.unwrap_or(DEFAULT_GRACE),
            hosts: AllowedHosts::parse(&self.hosts.allowed_hosts)
                .map_err(|why| Problem::refused("allowed_hosts", format!("each {why}")))?,
            options,
            given_connections: self.max_connections,
            edge: self.edge_limit.map(edge).transpose()?,
        })
    }
}

/// It guards this process's memory, so replicas do not share it.
fn edge(limit: usize) -> Result<Plan, Problem> {
    let mut settings = Settings::default();
    (settings.limit, settings.policy) = (Some(Limit::Fixed(limit)), Some(PolicyKind::Shed));
    settings.validate().map_err(|error| Problem::new("edge_limit", error.problem()))?;
    Ok(Plan { shared: false, ..Plan::new(EDGE, settings, None) })
}

fn within(
    key: &'static str,
    value: Option<usize>,
    range: RangeInclusive<usize>,
) -> Result<Option<usize>, Problem> {
    match value {
        Some(value) if !range.contains(&value) => {
            Err(Problem::new(key, format!("must be from {} to {}", range.start(), range.end())))
        }
        value => Ok(value),
    }
}

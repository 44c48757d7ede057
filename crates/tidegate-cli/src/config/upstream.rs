//! An `[upstreams.NAME]` table, and the `--upstream` flags.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use tidegate::text;
use tidegate_proxy::{HttpVersion, Upstream, UpstreamOptions, UpstreamUrl};

use super::{mistake::Problem, value};

/// The keys as they were given.
#[derive(clap::Args, serde::Deserialize, Clone, Default)]
#[command(next_help_heading = "Upstream")]
#[serde(default)]
pub struct UpstreamKeys {
    #[arg(skip)]
    url: Option<String>,
    /// The HTTP version spoken to it: auto, 1.1 or 2 [default: auto]
    #[arg(id = "upstream-http", long = "upstream-http", value_name = "VERSION")]
    #[arg(hide_short_help = true)]
    #[serde(deserialize_with = "value::parsed")]
    http: Option<HttpVersion>,
    /// Trust the certificates in this PEM file instead of the system's
    #[arg(id = "upstream-ca", long = "upstream-ca", value_name = "FILE", hide_short_help = true)]
    ca: Option<PathBuf>,
    /// A client certificate to show it, in PEM
    #[arg(id = "upstream-cert", long = "upstream-cert", value_name = "FILE")]
    #[arg(hide_short_help = true)]
    cert: Option<PathBuf>,
    /// That certificate's private key, in PEM
    #[arg(id = "upstream-key", long = "upstream-key", value_name = "FILE", hide_short_help = true)]
    key: Option<PathBuf>,
    /// How long connecting to it may take [default: 5s]
    #[arg(id = "upstream-connect-timeout", long = "upstream-connect-timeout")]
    #[arg(value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    connect_timeout: Option<Duration>,
    /// How long an idle connection to it is kept [default: 30s]
    #[arg(id = "upstream-idle-timeout", long = "upstream-idle-timeout")]
    #[arg(value_name = "DURATION", value_parser = text::duration, hide_short_help = true)]
    #[serde(deserialize_with = "text::optional_duration")]
    idle_timeout: Option<Duration>,
    /// With false, each call gets a new connection to it [default: true]
    #[arg(id = "upstream-reuse", long = "upstream-reuse", value_name = "BOOL")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_short_help = true)]
    reuse: Option<bool>,
}

impl UpstreamKeys {
    /// These settings for the upstream at `url`.
    pub(super) fn at(&self, url: &str) -> Self {
        Self { url: Some(url.into()), ..self.clone() }
    }

    /// Reads its files, whose paths start from `folder`. The proxy itself is at `listen`.
    pub(super) fn open(&self, folder: &Path, listen: SocketAddr) -> Result<Upstream, Problem> {
        let url = self.url.as_deref().ok_or(Problem::new("url", "is required"))?.trim();
        let url: UpstreamUrl = url.parse().map_err(|why| Problem::refused("url", why))?;
        let (default, path) = (UpstreamOptions::default(), |path: &PathBuf| folder.join(path));
        let options = UpstreamOptions {
            version: self.http.unwrap_or(default.version),
            ca: self.ca.as_ref().map(path),
            client_cert: self.cert.as_ref().map(path),
            client_key: self.key.as_ref().map(path),
            connect_timeout: value::timeout(
                "connect_timeout",
                self.connect_timeout,
                default.connect_timeout,
            )?,
            idle_timeout: value::timeout("idle_timeout", self.idle_timeout, default.idle_timeout)?,
            reuse: self.reuse.unwrap_or(default.reuse),
        };
        let upstream = Upstream::new(url, &options).map_err(|error| {
            let key = error.setting().trim_start_matches("client_");
            Problem::refused(if key == "upstream" { "url" } else { key }, &error)
        })?;
        if is_local(&upstream.url().address(), listen) {
            let problem = format!("is the proxy's own address, {listen}: listen on another port");
            return Err(Problem::new("url", problem));
        }
        Ok(upstream)
    }
}

fn is_local(authority: &str, listen: SocketAddr) -> bool {
    let address = authority.parse::<SocketAddr>();
    let reaches = |ip: IpAddr| {
        ip == listen.ip() || (listen.ip().is_unspecified() && ip == Ipv4Addr::LOCALHOST)
    };
    address.is_ok_and(|address| address.port() == listen.port() && reaches(address.ip()))
}

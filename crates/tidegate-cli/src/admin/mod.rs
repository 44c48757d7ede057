//! The admin listener. It is read-only and never gated.

mod metrics;
mod models;
mod status;

use std::{future::ready, io, net::SocketAddr, time::Duration};

use http::StatusCode;
use tidegate_http::AllowedHosts;
use tidegate_lab::{
    pages,
    server::{self, Response, respond, text},
};
use tidegate_proxy::ProxyStats;
use tokio::sync::watch;

use crate::{flags, gates::Gates, listener};

/// Where the admin listener is, if anywhere.
#[derive(clap::Args, Clone, Debug)]
pub struct AdminFlags {
    /// Its address.
    #[arg(long, value_name = "ADDR", value_parser = flags::address, help = Self::HELP)]
    pub admin: Option<SocketAddr>,
    #[command(flatten)]
    hosts: flags::HostFlags,
}

impl AdminFlags {
    pub(crate) const HELP: &str =
        "Serve the dashboard, /status, /metrics, /healthz and /readyz here, as in 127.0.0.1:9090";
}

/// What `tidegate proxy` has to show besides its gates.
pub struct Sidecar {
    /// Connections and upstream answers.
    pub proxy: ProxyStats,
    /// Its model calls, by the gate's name.
    pub models: Vec<(String, tidegate_llm::ModelsStats)>,
    /// The tokens of each `[keys.NAME]`.
    pub keys: Vec<(String, tidegate_llm::Tokens)>,
    /// How its reloads went.
    pub reloads: Reloads,
}

/// How a process's reloads went.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Reloads {
    /// Those that took effect.
    pub applied: u64,
    /// Whether the latest was refused, so that the file and the process disagree.
    pub last_failed: bool,
}

/// Starts the listener in the background, if there is an address for it.
pub async fn start(flags: &AdminFlags, gates: &Gates) -> anyhow::Result<()> {
    let hosts = flags.admin.map(|address| flags.hosts.at(address)).unwrap_or_default();
    start_with(flags.admin, watch::channel(hosts).1, gates, || None).await.map(drop)
}

/// [`start`] with the proxy's figures, and `hosts` that a reload may change. Returns the address that it got.
pub async fn start_with(
    address: Option<SocketAddr>,
    hosts: watch::Receiver<AllowedHosts>,
    gates: &Gates,
    sidecar: impl Fn() -> Option<Sidecar> + Clone + Send + 'static,
) -> anyhow::Result<Option<SocketAddr>> {
    let Some(address) = address else { return Ok(None) };
    let (listener, gates) = (listener::listen("admin", address).await?, gates.clone());
    let address = listener.local_addr()?;
    tokio::spawn(server::serve(listener, move |request| {
        let refusal = server::refusal(&request, &hosts.borrow());
        ready(refusal.unwrap_or_else(|| answer(request.uri().path(), &gates, sidecar().as_ref())))
    }));
    Ok(Some(address))
}

/// [`start_with`] an address that a draining proxy may still have. If so, it starts once that one ends.
pub async fn start_once_free(
    address: SocketAddr,
    hosts: watch::Receiver<AllowedHosts>,
    gates: &Gates,
    sidecar: impl Fn() -> Option<Sidecar> + Clone + Send + Sync + 'static,
) -> anyhow::Result<SocketAddr> {
    let gates = gates.clone();
    let start = move || {
        let (hosts, gates, sidecar) = (hosts.clone(), gates.clone(), sidecar.clone());
        async move { start_with(Some(address), hosts, &gates, sidecar).await }
    };
    match start().await {
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::AddrInUse) =>
        {
            tracing::warn!("the admin listener will start once {address} is free");
            tokio::spawn(async move {
                while start().await.is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            });
            Ok(address)
        }
        started => Ok(started?.unwrap_or(address)),
    }
}

fn answer(path: &str, gates: &Gates, sidecar: Option<&Sidecar>) -> Response {
    match path {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" if gates.is_closed() => text(StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        "/readyz" => text(StatusCode::OK, "ready\n"),
        "/status" => respond(StatusCode::OK, "application/json", status::render(gates, sidecar)),
        "/metrics" => {
            respond(StatusCode::OK, metrics::CONTENT_TYPE, metrics::render(gates, sidecar))
        }
        _ => pages::DASHBOARD.get(path).unwrap_or_else(|| {
            text(StatusCode::NOT_FOUND, "try /, /status, /metrics, /healthz or /readyz\n")
        }),
    }
}

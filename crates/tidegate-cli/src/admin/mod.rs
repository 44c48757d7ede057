//! The admin listener. It is read-only and never gated.

mod status;

use std::{future::ready, net::SocketAddr};

use http::{HeaderValue, Method, StatusCode, header};

use crate::{
    flags,
    gates::Gates,
    server::{self, Response, respond, text},
};

/// Where the admin listener is, if anywhere.
#[derive(clap::Args, Clone, Debug)]
pub struct AdminFlags {
    /// Serve the dashboard, /status, /metrics, /healthz and /readyz here, as in 127.0.0.1:9090
    #[arg(long, value_name = "ADDR", value_parser = flags::address)]
    pub admin: Option<SocketAddr>,
}

/// Starts the listener in the background, if there is an address for it.
pub async fn start(address: Option<SocketAddr>, gates: &Gates) -> anyhow::Result<()> {
    let Some(address) = address else { return Ok(()) };
    let (listener, gates) = (server::listen("admin", address).await?, gates.clone());
    tokio::spawn(server::serve(listener, move |request| {
        ready(answer(request.method(), request.uri().path(), &gates))
    }));
    Ok(())
}

fn answer(method: &Method, path: &str, gates: &Gates) -> Response {
    if method != Method::GET && method != Method::HEAD {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "this listener is read-only\n");
        response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match path {
        "/healthz" => text(StatusCode::OK, "ok\n"),
        "/readyz" if gates.list().iter().any(|listed| listed.gate.is_closed()) => {
            text(StatusCode::SERVICE_UNAVAILABLE, "draining\n")
        }
        "/readyz" => text(StatusCode::OK, "ready\n"),
        "/status" => respond(StatusCode::OK, "application/json", status::render(gates)),
        _ => text(StatusCode::NOT_FOUND, "try /, /status, /metrics, /healthz or /readyz\n"),
    }
}

//! `tidegate status`: this machine's shared gates, or those of one process.

use std::{fmt::Write, net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::{net::TcpStream, time::timeout};

use crate::flags;

const PATIENCE: Duration = Duration::from_secs(5);
/// Room for the most gates that a config may have.
const LARGEST_ANSWER: usize = 64 << 20;

/// The flags of `tidegate status`.
#[derive(clap::Args, Debug)]
pub struct Flags {
    /// Show the gates of the process that has this admin address, as in 127.0.0.1:9090
    #[arg(value_name = "ADDR", value_parser = flags::address, group = "source")]
    address: Option<SocketAddr>,
    /// The same, as `proxy` and `mcp` spell it
    #[arg(long, value_name = "ADDR", value_parser = flags::address, group = "source")]
    admin: Option<SocketAddr>,
    /// Where host-wide gates are kept [default: TIDEGATE_HOST_DIR, or the user's own]
    #[arg(long, value_name = "DIR", group = "source")]
    host_dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What the command prints.
pub async fn report(flags: Flags) -> anyhow::Result<String> {
    match flags.address.or(flags.admin) {
        Some(address) => {
            let report = timeout(PATIENCE, of_process(address, flags.json)).await;
            (report.context("it does not answer").and_then(|report| report)).with_context(|| {
                format!("cannot read the status of an admin listener at {address}")
            })
        }
        None => of_host(&flags),
    }
}

#[cfg(unix)]
fn of_host(flags: &Flags) -> anyhow::Result<String> {
    let host = crate::store::host_at(flags.host_dir.as_deref())?;
    let (gates, directory) = (host.gates()?, host.directory().to_string_lossy());
    Ok(match gates.as_slice() {
        _ if flags.json => {
            format!("{:#}\n", serde_json::json!({"directory": directory, "gates": gates}))
        }
        [] => format!("no host-wide gate is in use in {directory}\n"),
        gates => gates.iter().map(|gate| format!("{gate}\n")).collect(),
    })
}

#[cfg(not(unix))]
fn of_host(_: &Flags) -> anyhow::Result<String> {
    anyhow::bail!("host-wide gates need Linux or macOS: give an admin address")
}

/// The part of `/status` that people are shown.
#[derive(Deserialize)]
struct Status {
    gates: Vec<GateStatus>,
}

#[derive(Deserialize)]
struct GateStatus {
    name: String,
    scope: String,
    limit: u64,
    in_flight: u64,
    queued: u64,
    admitted: u64,
    rejected: u64,
    paused_ms: Option<f64>,
    holders: Vec<Held>,
}

#[derive(Deserialize)]
struct Held {
    label: Option<String>,
    age_ms: u64,
    weight: u64,
}

async fn of_process(address: SocketAddr, json: bool) -> anyhow::Result<String> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let request = Request::get("/status").header(header::HOST, address.to_string());
    let (head, body) =
        sender.send_request(request.body(Empty::<Bytes>::new())?).await?.into_parts();
    ensure!(head.status.is_success(), "it answered {}", head.status);
    let body =
        Limited::new(body, LARGEST_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
    let body = String::from_utf8_lossy(&body.to_bytes()).into_owned();
    let status: Status = serde_json::from_str(&body).context("its answer is not Tidegate's")?;
    if json {
        return Ok(body);
    }

    let mut text = String::new();
    for gate in status.gates {
        let GateStatus { name, limit, in_flight, queued, admitted, rejected, .. } = gate;
        let scope = gate.scope.escape_debug();
        write!(text, "gate {name:?}: {in_flight} running here, limit {limit} per {scope}, ")?;
        write!(text, "{queued} waiting, {admitted} admitted, {rejected} refused")?;
        gate.paused_ms.iter().try_for_each(|ms| write!(text, ", paused for {:.1}s", ms / 1e3))?;
        for Held { label, age_ms, weight } in gate.holders {
            let (age, label) = (Duration::from_millis(age_ms), label.unwrap_or_default());
            write!(text, "\n  holds {weight:<4} {age:>8.1?}  {}", label.escape_debug())?;
        }
        text.push('\n');
    }
    Ok(text)
}

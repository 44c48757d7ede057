//! `tidegate demo`: the real proxy before a dependency that is easy to overload.

mod dependency;
mod watch;

use std::{
    io::Write,
    net::SocketAddr,
    process::ExitCode,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use clap::{Args, FromArgMatches};
use dependency::CAPACITY;
use futures_util::future::try_join_all;

use crate::{config::ProxyFlags, flags, sidecar::Running};

const CALLERS: usize = 12;
const WORK: Duration = Duration::from_millis(400);
/// The wait ends halfway between the starts of the second and third rounds of calls.
const POLICIES: [&str; 3] = ["--policy shed", "--max-wait 600ms", "--policy block"];

/// Which demo.
#[derive(Args)]
pub struct Flags {
    /// Keep a varying load running, and serve the live dashboard
    #[arg(long)]
    watch: bool,
    /// Where --watch serves the dashboard
    #[arg(long, value_name = "ADDR", value_parser = flags::address, requires = "watch")]
    #[arg(default_value = "127.0.0.1:9090")]
    admin: SocketAddr,
}

/// Runs it.
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    match flags.watch {
        true => watch::run(flags.admin).await?,
        false => compare(&mut std::io::stdout()).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn compare(out: &mut impl Write) -> anyhow::Result<()> {
    writeln!(
        out,
        "A dependency can serve {CAPACITY} calls at a time, each in {WORK:?}, and fails any more."
    )?;
    writeln!(
        out,
        "{CALLERS} HTTP calls arrive at once: first directly, then through `tidegate proxy`.\n"
    )?;
    writeln!(out, "{:28}counted by the dependency     refused", "")?;
    writeln!(out, "{:28}at once   served   failed     by the gate    took", "gate")?;
    writeln!(out, "{}", burst(None).await?)?;
    for policy in POLICIES {
        writeln!(out, "{}", burst(Some(&format!("--limit {CAPACITY} {policy}"))).await?)?;
    }
    writeln!(out, "\nA refused call never ran, and is told why and when to come back.")?;
    writeln!(out, "\nWatch a gate live:   tidegate demo --watch")?;
    writeln!(out, "Gate your own:       tidegate proxy --upstream URL --limit {CAPACITY}")?;
    Ok(())
}

/// One row of the table.
async fn burst(gate: Option<&str>) -> anyhow::Result<String> {
    let (upstream, counts) = dependency::start().await?;
    let proxy = match gate {
        Some(gate) => Some(proxy(upstream, gate).await?),
        None => None,
    };
    let address = proxy.as_ref().map_or(upstream, |proxy| proxy.address);
    let started = Instant::now();
    let calls = try_join_all((0..CALLERS).map(|_| dependency::call(address, "/", WORK))).await?;
    let took = started.elapsed().as_secs_f64();
    let refused = calls.into_iter().filter(|refused| *refused).count();
    let [peak, served, failed] =
        [&counts.peak, &counts.served, &counts.failed].map(|n| n.load(Relaxed));
    Ok(format!("{:28}{peak:7}{served:9}{failed:9}{refused:16}{took:7.1}s", gate.unwrap_or("none")))
}

/// Starts the proxy just as these flags would.
async fn proxy(upstream: SocketAddr, flags: &str) -> anyhow::Result<Running> {
    let line = format!("proxy --upstream http://{upstream} --listen 0 --threads 1 {flags}");
    let command = ProxyFlags::augment_args(clap::Command::new("proxy"));
    let flags = ProxyFlags::from_arg_matches(&command.try_get_matches_from(line.split(' '))?)?;
    Running::start(flags.load()?).await
}

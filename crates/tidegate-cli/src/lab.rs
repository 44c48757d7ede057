//! `tidegate lab` as a process.

use std::{net::SocketAddr, process::ExitCode};

use tidegate_lab::ProxyRules;

use crate::{flags, gates::Defaults, listener, platform::Signals, store};

#[derive(clap::Args)]
pub struct Flags {
    /// Where to serve the page
    #[arg(long, value_name = "ADDR", value_parser = flags::address, default_value = "127.0.0.1:7070")]
    listen: SocketAddr,
    #[command(flatten)]
    hosts: flags::HostFlags,
}

/// Serves the lab until the process is told to stop.
pub async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let listener = listener::listen("lab", flags.listen).await?;
    let fill_defaults = |settings| Defaults::PROXY.fill(settings);
    let rules = ProxyRules { fill_defaults, split: store::split };
    tokio::spawn(tidegate_lab::serve(listener, flags.hosts.at(flags.listen), rules));
    signals.next().await;
    Ok(ExitCode::SUCCESS)
}

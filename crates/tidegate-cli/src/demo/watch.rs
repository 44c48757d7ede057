//! `tidegate demo --watch`: a load that comes and goes, so that the dashboard has something to show.

use std::{io::Write, net::SocketAddr, time::Duration};

use anyhow::Context;
use tokio::time::{Instant, sleep};

use super::dependency::{self, CAPACITY};
use crate::platform::Signals;

/// What happens, for how many seconds, and the calls a second. The dependency serves about 16.
const PHASES: [(&str, u64, f64); 5] = [
    ("light load: nobody waits", 6, 7.0),
    ("near capacity: short waits", 8, 14.0),
    ("overload: the queue fills, and the rest are refused", 8, 40.0),
    ("recovery: the queue drains", 8, 5.0),
    ("the dependency answers 429, and the gate pauses", 6, 7.0),
];

pub async fn run(admin: SocketAddr) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let (upstream, _) = dependency::start().await?;
    // With no keys, a 429 pauses the whole gate.
    let flags = format!(
        "--name demo --limit {CAPACITY} --queue 40 --max-wait 4s --key-header none --admin {admin}"
    );
    let proxy = super::proxy(upstream, &flags).await?;
    let dashboard = proxy.admin.context("the admin listener was asked for")?;
    writeln!(std::io::stdout(), "Open http://{dashboard}/ to watch. Ctrl-C stops.\n")?;
    tokio::select! {
        ended = load(proxy.address) => ended,
        _ = signals.next() => Ok(()),
    }
}

async fn load(proxy: SocketAddr) -> anyhow::Result<()> {
    loop {
        for (index, (what, seconds, per_second)) in PHASES.into_iter().enumerate() {
            writeln!(std::io::stdout(), "{per_second:3} calls/s  {what}")?;
            if index == PHASES.len() - 1 {
                tokio::spawn(dependency::call(proxy, "/quota", Duration::ZERO));
            }
            let end = Instant::now() + Duration::from_secs(seconds);
            while Instant::now() < end {
                // One slow call now and then, for the list of those that have run longest.
                let (path, millis) = match fastrand::u32(..100) {
                    0 => ("/report", fastrand::u64(3000..7000)),
                    _ => ("/search", fastrand::u64(100..300)),
                };
                tokio::spawn(dependency::call(proxy, path, Duration::from_millis(millis)));
                // Callers that know nothing of each other arrive at exponential intervals.
                sleep(Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / per_second)).await;
            }
        }
    }
}

//! Rejections in the log: a line for each gate now and then, however many there are.

use std::{collections::HashMap, sync::Weak, time::Duration};

use tidegate::{ByReason, Stats};
use tokio::time::{Instant, sleep};

use super::{Gates, Shared};
use crate::logs;

/// How soon the first rejection of an overload shows.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// The least time between two lines about one gate.
const LOG_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Logged {
    at: Option<Instant>,
    counts: ByReason,
}

pub(super) async fn log_rejections(shared: Weak<Shared>) {
    let mut logged = HashMap::<_, Logged>::new();
    loop {
        sleep(LOOK_EVERY).await;
        let Some(gates) = shared.upgrade().map(Gates) else { return };
        let mut before = std::mem::take(&mut logged);
        for entry in gates.entries().iter() {
            let mut last = before.remove(&entry.id).unwrap_or_default();
            if last.at.is_none_or(|at| at.elapsed() >= LOG_EVERY) {
                log(entry.listed.gate.stats(), &mut last);
            }
            logged.insert(entry.id, last);
        }
    }
}

fn log(stats: Stats, last: &mut Logged) {
    let Stats { name, limit, in_flight, queued, rejected_by_reason: counts, .. } = stats;
    let new = || counts.iter().map(|(reason, count)| (reason, count - last.counts[reason]));
    let rejected: u64 = new().map(|(_, count)| count).sum();
    if rejected == 0 {
        return;
    }
    let reasons: Vec<_> =
        new().filter(|(_, count)| *count > 0).map(|(reason, n)| format!("{reason}:{n}")).collect();
    let reasons = reasons.join(",");
    tracing::warn!(
        target: logs::PACED,
        gate = name, rejected, reasons, limit, in_flight, queued,
        "calls were refused"
    );
    *last = Logged { at: Some(Instant::now()), counts };
}

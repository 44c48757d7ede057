//! Passing slots from a retired gate to its successors, as its calls end.
//!
//! A retired gate serves the waiters that it has, and is closed when they are gone. From then on
//! what it uses can only fall. So a figure read a moment ago is still a safe one to withhold.

use std::{collections::HashMap, time::Duration};

use super::{
    Gates,
    plan::{Entry, most},
};

/// The longest that a freed slot goes unused. It is only spent while a gate is retiring.
const TICK: Duration = Duration::from_millis(10);

/// Goes on until the last retired gate has ended. No new call may be sent to one from here on.
pub(super) fn start(gates: &Gates, already_running: bool) {
    if step(gates) && !already_running {
        let gates = gates.clone();
        tokio::spawn(async move {
            while step(&gates) {
                tokio::time::sleep(TICK).await;
            }
        });
    }
}

/// Returns whether any gate is still retiring.
fn step(gates: &Gates) -> bool {
    let mut entries = gates.entries();
    entries.retain(|Entry { listed, retired, .. }| {
        if !retired || listed.gate.stats().queued > 0 {
            return true;
        }
        listed.gate.close();
        listed.gate.stats().in_flight > 0
    });
    withhold(&mut entries);
    entries.iter().any(|entry| entry.retired)
}

/// Has each gate keep free the most that its predecessors may yet have running at once.
pub(super) fn withhold(entries: &mut [Entry]) {
    let usage = |entry: &Entry| {
        let stats = entry.listed.gate.stats();
        let may_reach = if stats.closed { 0 } else { most(&entry.listed.gate.settings()) };
        (entry.id, (stats.in_flight.max(may_reach), entry.outers.clone()))
    };
    let retired: HashMap<_, _> = entries.iter().filter(|entry| entry.retired).map(usage).collect();
    for Entry { listed, owes, .. } in entries {
        owes.retain(|id| retired.contains_key(id));
        let owed = owes.iter().map(|id| &retired[id]);
        // An outer gate's figure includes those of the gates within it.
        let outermost = owed.filter(|(_, outers)| !outers.iter().any(|outer| owes.contains(outer)));
        let slots = outermost.fold(0, |sum: usize, (slots, _)| sum.saturating_add(*slots));
        if std::mem::replace(&mut listed.withheld, slots) != slots {
            listed.gate.withhold(slots);
        }
    }
}

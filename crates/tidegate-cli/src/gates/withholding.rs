//! Keeping slots free after a reload, for the calls that were let in before it.
//!
//! A retired gate serves the waiters that it has, and is closed when they are gone. From then on
//! what it uses can only fall, and so can what any gate runs beyond its limit. So a figure read a
//! moment ago is still a safe one to withhold.

use std::{collections::HashMap, time::Duration};

use super::{
    entry::{Entry, Id},
    plan::highest_limit,
};

/// The longest that a freed slot goes unused. It is only spent while slots are withheld.
pub(super) const TICK: Duration = Duration::from_millis(10);

/// Closes the retired gates that have no waiters, forgets those that have no calls, and passes on
/// their slots. No new call may be sent to a retired gate. Returns whether there is more to do.
pub(super) fn step(entries: &mut Vec<Entry>) -> bool {
    // The waiters of a retired pool may yet be given to its retired members.
    let is_pool_waiting =
        entries.iter().any(|it| it.retired && it.is_pooled() && it.listed.gate.queued() > 0);
    entries.retain(|Entry { listed, retired, .. }| {
        if !retired
            || listed.gate.stats().queued > 0
            || (is_pool_waiting && listed.member.is_some())
        {
            return true;
        }
        listed.gate.close();
        listed.gate.stats().in_flight > 0
    });
    withhold(entries);
    entries.iter().any(|entry| entry.retired || !entry.raise.awaits.is_empty())
}

/// Has each gate keep free what its predecessors may yet run, and hold back its raise for as long
/// as other gates run more than the new config allows them.
pub(super) fn withhold(entries: &mut [Entry]) {
    let retired = entries.iter().filter(|entry| entry.retired);
    let retired: HashMap<Id, (usize, &Entry)> =
        retired.map(|entry| (entry.id, (may_run(entry), entry))).collect();
    let owed = |entry: &Entry| -> usize {
        let predecessors = entry.predecessors.iter().filter_map(|id| retired.get(id));
        // An outer gate's figure includes those of the gates within it.
        let is_counted = |old: &Entry| old.outers.iter().any(|id| entry.predecessors.contains(id));
        predecessors
            .filter(|(_, old)| !is_counted(old))
            .fold(entry.inherited, |sum, (slots, _)| sum + slots)
    };
    let owed: Vec<usize> = entries.iter().map(owed).collect();

    let by_id: HashMap<Id, usize> =
        entries.iter().enumerate().map(|(index, entry)| (entry.id, index)).collect();
    let overflow = |index: usize| match &entries[index] {
        Entry { id, retired: true, .. } => retired[id].0,
        Entry { listed, .. } => (listed.gate.stats().in_flight + owed[index])
            .saturating_sub(highest_limit(&listed.gate.settings())),
    };
    let mut overflows = HashMap::new();
    for id in entries.iter().flat_map(|entry| &entry.raise.awaits) {
        overflows.entry(*id).or_insert_with(|| by_id.get(id).map_or(0, |index| overflow(*index)));
    }

    for (Entry { listed, predecessors, raise, .. }, owed) in entries.iter_mut().zip(owed) {
        predecessors.retain(|id| by_id.contains_key(id));
        raise.awaits.retain(|id| overflows[id] > 0);
        let overflow: usize = raise.awaits.iter().map(|id| overflows[id]).sum();
        let slots = owed + overflow.min(raise.slots);
        if std::mem::replace(&mut listed.withheld, slots) != slots {
            listed.gate.withhold(slots);
        }
    }
}

/// The most that a retired gate may yet have running at once.
fn may_run(Entry { listed, .. }: &Entry) -> usize {
    let (stats, settings) = (listed.gate.stats(), listed.gate.settings());
    match settings.limit {
        Some(_) if !stats.closed => stats.in_flight.max(highest_limit(&settings)),
        _ => stats.in_flight + stats.queued,
    }
}

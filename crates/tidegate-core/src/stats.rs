//! A gate's figures.

use std::{fmt, ops::Index, time::Duration};

use crate::{
    distribution::Distribution,
    rejected::{Reason, Scope},
};

/// A gate's figures at one instant. Counts are exact, and include the calls of the gates within it.
///
/// Every call that is not still waiting is counted once: as `admitted`, `rejected` or `left`.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// The gate's name.
    pub name: String,
    /// Whether the limit is this process's own or shared among replicas.
    pub scope: Scope,
    /// The weight that may run at once: the configured limit, or the adaptive one if lower.
    pub limit: usize,
    /// The slots that are free now. With a store, only those leased to this replica count.
    pub available: usize,
    /// The weight that is running.
    pub in_flight: usize,
    /// The most that `in_flight` has ever been.
    pub peak: usize,
    /// The calls that are waiting.
    pub queued: usize,
    /// The bytes that waiting and running calls hold.
    pub bytes: u64,
    /// The calls that were given a permit.
    pub admitted: u64,
    /// The calls that were refused.
    pub rejected: u64,
    /// The same, by reason.
    pub rejected_by_reason: ByReason,
    /// The waiters whose callers stopped waiting.
    pub left: u64,
    /// The admitted calls whose callers left while they ran.
    pub abandoned: u64,
    /// The abandoned calls whose permits came back although their work was not seen to end.
    pub released_unseen: u64,
    /// The polls in which a gated task blocked its thread for longer than `watch_stalls`.
    pub stalls: u64,
    /// What is left of a pause of the whole gate.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "paused_ms", serialize_with = "as_optional_millis")
    )]
    pub paused_for: Option<Duration>,
    /// Whether [`Order::Auto`](crate::Order::Auto) is serving the newest waiter first.
    pub newest_first: bool,
    /// Whether its breaker has tripped, and no trial call has succeeded since.
    pub unavailable: bool,
    /// Whether the gate is closed.
    pub closed: bool,
    /// How long each admitted call waited, those that did not wait included.
    pub queue_delay: Distribution,
    /// How long permits were held: all of them up to 10,000 admissions a second, a sample above.
    pub hold_time: Distribution,
}

/// Counts of rejections, indexed by [`Reason`].
#[derive(Clone, Default, PartialEq, Eq)]
pub struct ByReason([u64; Reason::ALL.len()]);

impl ByReason {
    pub(crate) fn add(&mut self, reason: Reason) {
        self.0[reason as usize] += 1;
    }

    /// The reasons that have occurred, with their counts.
    pub fn iter(&self) -> impl Iterator<Item = (Reason, u64)> + '_ {
        Reason::ALL.iter().map(|reason| (*reason, self[*reason])).filter(|(_, count)| *count > 0)
    }
}

impl Index<Reason> for ByReason {
    type Output = u64;

    fn index(&self, reason: Reason) -> &u64 {
        &self.0[reason as usize]
    }
}

impl fmt::Debug for ByReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for ByReason {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(reason, count)| (reason.as_str(), count)))
    }
}

#[cfg(feature = "serde")]
fn as_optional_millis<S: serde::Serializer>(
    value: &Option<Duration>,
    out: S,
) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&value.map(crate::time::millis), out)
}

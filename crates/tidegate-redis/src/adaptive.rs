//! This replica's part in the deployment's adaptive limit.
//!
//! Every replica sends the store samples of its calls. The one that the store names the leader also
//! receives everyone's, and reports the limit that it works out from them.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate::store::{AdaptiveDemand, DeploymentLimit, Relayed, Samples, Supplier};
use tokio::time::Instant;

/// The adaptive part of a report.
#[derive(Serialize)]
pub(crate) struct AdaptiveReport {
    /// The leader's new limit. Another's is the last that it knew, for a store that has lost it.
    limit: usize,
    leads: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    samples: String,
}

/// The adaptive part of a reply.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct AdaptiveReply {
    /// The deployment's limit.
    limit: usize,
    /// Whether this replica is the leader, which alone is sent the `inbox`.
    leads: bool,
    inbox: Vec<Batch>,
}

/// A [`Relayed`] as the script writes it.
#[derive(Deserialize)]
struct Batch {
    samples: String,
    age_ms: u64,
    limit: usize,
    others: usize,
    full: bool,
}

pub(crate) struct Adaptation {
    /// Where the search's clock begins.
    epoch: Instant,
    /// The gate as it was at the last look, unless its limit is fixed.
    gate: Option<AdaptiveDemand>,
    /// The deployment's limit in the last reply.
    limit: Option<usize>,
    /// Set while this replica is the leader.
    search: Option<Box<DeploymentLimit>>,
    reported: Instant,
}

impl Adaptation {
    pub fn new(now: Instant) -> Self {
        Self { epoch: now, gate: None, limit: None, search: None, reported: now }
    }

    /// Looks at the gate. Returns when a report is due, if there is anything to tell the store.
    pub fn look(&mut self, supplier: &Supplier, replicas: usize) -> Option<Instant> {
        let before = std::mem::replace(&mut self.gate, supplier.adaptive());
        let has_new_limit =
            self.search.as_ref().is_some_and(|search| Some(search.limit()) != self.limit);
        if has_new_limit || self.gate.is_some() != before.is_some() {
            return Some(self.reported);
        }
        Some(self.reported + self.gate?.report_after(replicas)?)
    }

    /// Samples that are lost with their report are not sent again: newer ones will do as well.
    pub fn report(
        &mut self,
        supplier: &Supplier,
        max: usize,
        now: Instant,
    ) -> Option<AdaptiveReport> {
        let start = DeploymentLimit::first(self.gate?.min, max);
        let limit =
            self.search.as_ref().map(|search| search.limit()).or(self.limit).unwrap_or(start);
        self.reported = now;
        Some(AdaptiveReport {
            limit,
            leads: self.search.is_some(),
            samples: supplier.take_samples().0,
        })
    }

    /// Takes in the reply, in which the lowest configured limit was `max`. Returns the limit in force.
    pub fn answered(
        &mut self,
        supplier: &Supplier,
        reply: Option<AdaptiveReply>,
        max: usize,
        now: Instant,
    ) -> usize {
        self.limit = reply.as_ref().map(|reply| reply.limit);
        let Some((reply, gate)) = reply.zip(self.gate) else {
            self.search = None;
            return self.limit.unwrap_or(max);
        };
        if !gate.follows_deployment {
            supplier.follow_deployment();
        }
        let new = || Box::new(DeploymentLimit::new(gate.min, max, Some(reply.limit)));
        self.search = reply.leads.then(|| self.search.take().unwrap_or_else(new));
        if let Some(search) = &mut self.search {
            search.set_bounds(gate.min, max);
            for Batch { samples, age_ms, limit, others, full } in reply.inbox {
                let (samples, age) = (Samples(samples), Duration::from_millis(age_ms));
                search.observe(now - self.epoch, &Relayed { samples, age, limit, others, full });
            }
        }
        reply.limit
    }

    /// The deployment's limit as it was last heard.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }
}

//! What a replica goes by while the store does not answer.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    connection::Failure,
    protocol::{Reply, from_ms},
};

/// The time from a failure, or from the start, until the next reply.
pub(crate) struct Outage {
    pub since: Instant,
    /// How long a second try may take before the store counts as unreachable.
    patience: Duration,
    failures: u32,
    pub error: Failure,
    /// Whether the gate has been given an equal share to go on with.
    pub sharing: bool,
}

impl Outage {
    pub fn new(since: Instant, patience: Duration) -> Self {
        Self { since, patience, failures: 0, error: Failure::new("no answer"), sharing: false }
    }

    /// Returns the number of failures before this one.
    pub fn failed(&mut self, error: Failure) -> u32 {
        self.error = error;
        self.failures = self.failures.saturating_add(1);
        self.failures - 1
    }

    /// One broken connection is no reason to refuse anybody.
    pub fn is_confirmed(&self, now: Instant) -> bool {
        self.failures > 1 || now >= self.since + self.patience
    }
}

/// The replicas, as of the last reply.
#[derive(Default)]
pub(crate) struct Group {
    pub replicas: usize,
    pub limit: Option<usize>,
    pub longest_lease: Duration,
    rank: usize,
    /// The replicas whose calls could outlast a lease, as of the last reply before any recovery.
    pub holders: BTreeMap<String, f64>,
}

impl Group {
    pub fn update(&mut self, reply: Reply) {
        (self.replicas, self.limit, self.rank) = (reply.replicas, Some(reply.limit), reply.rank);
        self.longest_lease = from_ms(reply.longest_lease);
        if reply.recovering.is_none() {
            self.holders = reply.holders;
        }
    }

    /// This replica's part of `limit` among `replicas`. With too few slots to go round, the first
    /// replicas by id have one each.
    pub fn share(&self, limit: usize, replicas: usize) -> usize {
        (limit / replicas).max(usize::from(replicas == self.replicas && self.rank < limit))
    }
}

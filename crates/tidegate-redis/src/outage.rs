//! What a replica goes by while the store does not answer.

use std::time::Duration;

use redis::RedisError;
use tokio::time::Instant;

use crate::protocol::{Reply, from_ms};

/// The time from a failure, or from the start, until the next reply.
pub(crate) struct Outage {
    pub since: Instant,
    /// How long a second try may take before the store counts as unreachable.
    patience: Duration,
    failures: u32,
    pub error: String,
    /// Whether the gate has been given an equal share to go on with.
    pub sharing: bool,
}

impl Outage {
    pub fn new(since: Instant, patience: Duration) -> Self {
        Self { since, patience, failures: 0, error: "no answer".into(), sharing: false }
    }

    /// Returns the number of failures before this one.
    pub fn failed(&mut self, error: &RedisError) -> u32 {
        self.error = error.to_string();
        // A server that does not know a command quotes its arguments, the password among them.
        self.error.truncate(self.error.find(", with args").unwrap_or(self.error.len()));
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
}

impl Group {
    pub fn of(reply: &Reply) -> Self {
        let Reply { replicas, limit, rank, longest_lease, .. } = *reply;
        Self { replicas, limit: Some(limit), longest_lease: from_ms(longest_lease), rank }
    }

    /// This replica's part of `limit` among `replicas`. With too few slots to go round, the first
    /// replicas by id have one each.
    pub fn share(&self, limit: usize, replicas: usize) -> usize {
        (limit / replicas).max(usize::from(replicas == self.replicas && self.rank < limit))
    }
}

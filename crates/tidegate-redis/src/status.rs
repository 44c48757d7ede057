//! What a replica knows of its store, and the log lines that say when that changes.

use std::{fmt, time::Duration};

use serde::Serialize;
use tokio::sync::watch;
use tracing::{info, warn};

use crate::protocol::{Loss, Reply, from_ms};

/// How a replica stands with its store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// It has yet to hear from the store.
    #[default]
    Connecting,
    /// It is granted slots as it asks for them.
    Connected,
    /// The store has no state for the gate that it can trust, and grants nothing new for now.
    Recovering,
    /// The store does not answer, or answers with errors.
    Unreachable,
    /// Its gate is closed and its last call has ended.
    Left,
}

/// What a replica last heard from its store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// How it stands with the store.
    pub state: State,
    /// The replicas that share the gate, this one included. Zero until the store has answered.
    pub replicas: usize,
    /// The lowest of their limits, which is the one in force.
    pub lowest_limit: usize,
    /// The highest of their limits.
    pub highest_limit: usize,
    /// The slots leased to this replica.
    pub leased: usize,
    /// Why the store is unreachable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Keeps a replica's [`Status`], and logs each change that an operator should know of.
pub(crate) struct StatusReporter {
    pub gate: String,
    store: String,
    status: watch::Sender<Status>,
}

impl StatusReporter {
    pub fn new(gate: &str, store: String) -> Self {
        Self { gate: gate.into(), store, status: watch::Sender::default() }
    }

    pub fn subscribe(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    /// Comes before the grant: a handle that is dropped after one call must know to give slots back.
    pub fn leased(&self, slots: usize) {
        self.status.send_modify(|status| status.leased = slots);
    }

    pub fn answered(&self, reply: &Reply) {
        let Self { gate, store, .. } = self;
        let new = Status {
            state: if reply.recovering.is_some() { State::Recovering } else { State::Connected },
            replicas: reply.replicas,
            lowest_limit: reply.limit,
            highest_limit: reply.highest_limit,
            leased: reply.held,
            error: None,
        };
        let old = self.status.send_replace(new.clone());

        let wait = Duration::from_millis(from_ms(reply.again_ms.unwrap_or(0.0)).as_millis() as u64);
        match reply.recovering {
            _ if new.state == old.state => {}
            Some(Loss::Gate) => {}
            None => info!(gate, store, replicas = new.replicas, "the store is granting slots"),
            Some(Loss::Missing) if old.replicas == 0 => info!(
                gate,
                store,
                "the store has no record of this gate: this is its first use, or the record was \
                 lost. Other replicas may hold slots, so none are granted for {wait:?}"
            ),
            Some(Loss::Missing) => warn!(
                gate,
                store,
                "the store has lost its record of this gate (restart, flush or eviction). Replicas \
                 keep the slots that they hold, and no others are granted for {wait:?}"
            ),
            Some(Loss::Unconfirmed) => info!(
                gate,
                store,
                "a replica has reconnected, and this store does not say whether it has failed \
                 over. No new slots are granted until every replica has said what it holds"
            ),
            Some(Loss::History) => warn!(
                gate,
                store,
                "the store may have lost writes: its replication id has changed (restart or \
                 failover), or it has forgotten a report. Replicas keep the slots that they hold, \
                 and no others are granted for {wait:?}"
            ),
        }

        let (lowest, highest) = (new.lowest_limit, new.highest_limit);
        if lowest != highest && (lowest, highest) != (old.lowest_limit, old.highest_limit) {
            warn!(
                gate,
                "replicas disagree on the limit ({lowest} to {highest}): using the lowest, {lowest}"
            );
        } else if lowest == highest && old.lowest_limit != old.highest_limit {
            info!(gate, "replicas agree on the limit again: {lowest}");
        }
    }

    pub fn lapsed(&self) {
        warn!(
            gate = self.gate,
            "the lease ran out before it could be renewed: if calls ran on for longer than \
             they usually do, they may have shared their slots with another replica's"
        );
    }

    /// `consequence` says what happens to calls meanwhile.
    pub fn unreachable(&self, error: impl fmt::Display, consequence: impl fmt::Display) {
        let (Self { gate, store, .. }, error) = (self, error.to_string());
        self.status.send_modify(|status| {
            if status.state != State::Unreachable {
                warn!(gate, store, error, "the store is unreachable: {consequence}");
            }
            (status.state, status.error) = (State::Unreachable, Some(error));
        });
    }
}

impl Drop for StatusReporter {
    fn drop(&mut self) {
        self.status.send_modify(|status| (status.state, status.leased) = (State::Left, 0));
    }
}

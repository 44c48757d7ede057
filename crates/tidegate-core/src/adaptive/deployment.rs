//! One adaptive limit for all the replicas that share a store.
//!
//! Each replica sends the store its [`Samples`]. The store passes them all to one replica, the
//! leader, which runs the same search that a lone gate would and tells the store the limit. Since
//! that limit covers all the load on the dependency, its dips need no schedule.

use std::time::Duration;

use super::{
    mean::agree,
    ramp::START,
    recorder::Samples,
    sample::{Bounds, Observation},
    search::Search,
};
use crate::time::{MILLISECOND, Nanos, SECOND, nanos};

/// The time allowed for a new limit to reach every replica: many round trips on a local network,
/// and a few times as long as samples have lately waited for the leader.
const TIME_TO_SPREAD: Nanos = 40 * MILLISECOND;
const WAITS_TO_SPREAD: Nanos = 3;
/// A longer wait than this was a stall, and not the store's pace.
const LONGEST_WAIT: Nanos = 2 * SECOND;
/// The search's time when it begins, which leaves room for calls that started before.
const BEGINNING: Nanos = 1_000_000 * SECOND;

/// One replica's samples, with what the store knew of the deployment when they came.
#[derive(Clone, Debug)]
pub struct Relayed {
    /// The calls.
    pub samples: Samples,
    /// How long ago they were taken from their gate.
    pub age: Duration,
    /// The deployment's limit.
    pub limit: usize,
    /// The weight that the other replicas were running.
    pub others: usize,
    /// Whether the replicas together had calls for the whole limit.
    pub full: bool,
}

/// The leader's search for the deployment's limit.
pub struct DeploymentLimit {
    search: Search,
    /// The longest that samples have lately waited for the leader.
    wait: Nanos,
}

impl DeploymentLimit {
    /// A limit from `min` to `max`. It goes on from the `last` leader's, if there was one.
    pub fn new(min: usize, max: usize, last: Option<usize>) -> Self {
        Self { search: Search::for_deployment(Bounds::new(min, max), last), wait: 0 }
    }

    /// The limit that a deployment starts with.
    pub fn first(min: usize, max: usize) -> usize {
        Bounds::new(min, max).clamp(START) as usize
    }

    /// Changes the bounds, and keeps what has been learnt.
    pub fn set_bounds(&mut self, min: usize, max: usize) {
        self.search.set_bounds(Bounds::new(min, max));
    }

    /// The weight that may run at once on all the replicas together.
    pub fn limit(&self) -> usize {
        self.search.limit()
    }

    /// Learns from one replica's samples. `now` is on any steady clock, the same one each time.
    pub fn observe(&mut self, now: Duration, relayed: &Relayed) {
        let now = BEGINNING.saturating_add(nanos(now));
        self.wait = nanos(relayed.age).min(LONGEST_WAIT).max(self.wait - self.wait / 64);
        let takes_effect = now.saturating_add(TIME_TO_SPREAD + WAITS_TO_SPREAD * self.wait);
        // Calls that ran under quite another limit would be taken for the effect of this one.
        if !agree(relayed.limit as f64, self.limit() as f64) {
            self.search.begin_window(takes_effect);
        }
        for mut sample in relayed.samples.read(now.saturating_sub(nanos(relayed.age))) {
            let seen = relayed.others.saturating_add(sample.in_flight).min(relayed.limit);
            sample.in_flight = if relayed.full { relayed.limit } else { seen }.max(sample.weight);
            let filled = sample.fills(relayed.limit);
            self.search.observe(&Observation { sample, filled, takes_effect });
        }
    }
}

//! A store through which the replicas share one limit.
//!
//! It drives the real gates through their [`Supplier`]s, and adapts with the real
//! [`DeploymentLimit`]. Only the store itself is a model: it never fails, it shares no rates or
//! pauses, and it hears from all the replicas at once.

use std::{
    mem::take,
    task::{Context, Waker},
    time::Duration,
};

use tidegate::{
    Gate,
    store::{DeploymentLimit, Grant, OnShortage, Relayed, Supplier},
};

use crate::{Nanos, nanos};

/// Slots that do not divide evenly pass from one replica to the next this often.
const TURN: Nanos = 200_000_000;

struct Replica {
    supplier: Supplier,
    /// The weight that it has calls for, what it runs, and what it has been granted.
    wanted: usize,
    running: usize,
    slots: usize,
    last_samples: Nanos,
}

pub(crate) struct Store {
    replicas: Vec<Replica>,
    round_trip: Nanos,
    /// Woken when a gate has news.
    waker: Waker,
    leader: Option<DeploymentLimit>,
    /// Samples on their way to the leader.
    inbox: Vec<Relayed>,
    limit: usize,
    /// When the store next hears from the replicas.
    due: Nanos,
}

impl Store {
    pub fn new(gates: &[Gate], round_trip: Duration, waker: Waker) -> Self {
        let replicas = gates.iter().filter_map(Supplier::attach).map(|supplier| Replica {
            supplier,
            wanted: 0,
            running: 0,
            slots: 0,
            last_samples: 0,
        });
        let (replicas, round_trip) = (replicas.collect(), nanos(round_trip).max(1));
        Self { replicas, round_trip, waker, leader: None, inbox: Vec::new(), limit: 0, due: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn due(&self) -> Nanos {
        self.due
    }

    /// Something has happened at `now` that the store will hear of in a round trip.
    pub fn notify(&mut self, now: Nanos) {
        self.due = self.due.min(now + self.round_trip);
    }

    /// Hears from every replica, and answers them. Samples reach the leader in the next exchange,
    /// and its limit reaches the replicas in the one after that.
    pub fn exchange(&mut self, now: Nanos) {
        let mut configured = usize::MAX;
        for replica in &mut self.replicas {
            let demand = replica.supplier.demand();
            replica.running = demand.in_flight;
            replica.wanted = demand.in_flight + demand.queued_weight as usize;
            configured = configured.min(demand.limit);
            if let Some(adaptive) = replica.supplier.adaptive() {
                replica.supplier.follow_deployment();
                self.leader
                    .get_or_insert_with(|| DeploymentLimit::new(adaptive.min, configured, None));
            }
        }
        self.limit =
            self.leader.as_ref().map_or(configured, DeploymentLimit::limit).min(configured);
        self.due = Nanos::MAX;
        self.relay_samples(now);
        self.grant_slots(now);
        let mut context = Context::from_waker(&self.waker);
        // Every gate is polled, since that is what leaves the waker with it.
        let news = self
            .replicas
            .iter()
            .filter(|replica| replica.supplier.poll_news(&mut context).is_ready());
        if news.count() > 0 {
            self.notify(now);
        }
    }

    fn relay_samples(&mut self, now: Nanos) {
        let Some(leader) = &mut self.leader else { return };
        for relayed in take(&mut self.inbox) {
            leader.observe(Duration::from_nanos(now), &relayed);
        }
        let has_changed = leader.limit() != self.limit;

        let (limit, count, age) =
            (self.limit, self.replicas.len(), Duration::from_nanos(self.round_trip));
        let full = self.replicas.iter().map(|replica| replica.wanted).sum::<usize>() >= limit;
        let running: usize = self.replicas.iter().map(|replica| replica.running).sum();
        for replica in &mut self.replicas {
            let wait =
                replica.supplier.adaptive().and_then(|adaptive| adaptive.report_after(count));
            let Some(due) = wait.map(|wait| replica.last_samples + nanos(wait)) else { continue };
            if due <= now {
                let (samples, others) =
                    (replica.supplier.take_samples(), running - replica.running);
                self.inbox.push(Relayed { samples, age, limit, others, full });
                replica.last_samples = now;
            } else {
                self.due = self.due.min(due);
            }
        }
        if has_changed || !self.inbox.is_empty() {
            self.notify(now);
        }
    }

    /// Each replica's even share of the limit, if it has calls for that many.
    fn targets(&self, now: Nanos) -> Vec<usize> {
        let count = self.replicas.len();
        let (mut targets, mut left) = (vec![0; count], self.limit);
        let mut wanting: Vec<_> =
            (0..count).map(|index| (index + (now / TURN) as usize) % count).collect();
        while left > 0 && !wanting.is_empty() {
            wanting.retain(|&index| {
                let gets_one = left > 0 && targets[index] < self.replicas[index].wanted;
                targets[index] += usize::from(gets_one);
                left -= usize::from(gets_one);
                gets_one
            });
        }
        targets
    }

    fn grant_slots(&mut self, now: Nanos) {
        let (targets, limit) = (self.targets(now), self.limit);
        let mut held = 0;
        for (replica, target) in self.replicas.iter_mut().zip(&targets) {
            replica.slots = replica.slots.min(*target);
            held += replica.slots.max(replica.running);
        }
        let mut free = limit.saturating_sub(held);
        let contended =
            self.replicas.iter().zip(&targets).any(|(replica, target)| replica.wanted > *target);
        for (replica, target) in self.replicas.iter_mut().zip(targets) {
            let held = replica.slots.max(replica.running);
            replica.slots = target.min(held + free);
            free -= replica.slots.saturating_sub(held);
            let (slots, exhausted) = (replica.slots, replica.wanted > replica.slots);
            let mut grant = Grant::new(slots, limit);
            grant.outlook.on_shortage =
                if exhausted { OnShortage::Refuse } else { OnShortage::Ask };
            grant.outlook.report_idle_slots = contended || exhausted;
            replica.supplier.grant(grant);
        }
        if contended {
            self.due = self.due.min((now + 1).next_multiple_of(TURN));
        }
    }
}

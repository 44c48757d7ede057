//! Gates shared through real store processes. Each test's replicas are gates of one process.

mod adaptive;
mod chaos;
mod connections;
mod failures;
mod hosted;
mod keys;
mod lost;
mod pauses;
mod rates;
mod relay;
mod release;
mod script;
mod server;
mod slots;
mod topologies;
mod urls;

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tidegate::{Builder, Gate, Permit, Request};
use tidegate_redis::{Replica, State, Store};
use tokio::task::JoinSet;

use crate::server::{Server, prime, until};

const LEASE: Duration = Duration::from_secs(1);
/// No lease this long ends during a test, so whatever happens was not brought about by one.
const LONG_LEASE: Duration = Duration::from_secs(600);

fn ms(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

fn limit(limit: usize) -> Builder {
    Gate::builder("test").limit(limit)
}

/// A server on which the gate `test` has been used before.
async fn primed() -> Server {
    let server = Server::start().await;
    prime(&server.url(), "test").await;
    server
}

/// A shared gate.
struct Member {
    gate: Gate,
    replica: Replica,
}

impl Member {
    async fn join(url: &str, lease: Duration, gate: Builder) -> Self {
        Self::through(Store::new(url).unwrap().lease(lease).unwrap(), gate).await
    }

    async fn through(store: Store, gate: Builder) -> Self {
        let gate = gate.build().unwrap();
        let member = Self { replica: store.share(&gate).unwrap(), gate };
        member.until(State::Connected).await;
        member
    }

    async fn until(&self, state: State) {
        until(&format!("a replica is {state:?}"), || self.replica.status().state == state).await;
    }

    async fn take(&self, weight: usize) -> Permit {
        self.request().weight(weight).acquire().await.unwrap()
    }

    /// Shows the gate that its calls are short, so that it need not guess.
    async fn learn(&self) {
        for _ in 0..8 {
            drop(self.take(1).await);
        }
    }

    /// Starts a call that has to wait, and gives the store time to grant it in error.
    async fn wait_for(&self, weight: usize) -> tokio::task::JoinHandle<Permit> {
        let call = self.request().weight(weight);
        let waiter = tokio::spawn(async move { call.acquire().await.unwrap() });
        until("the call waits", || self.stats().queued > 0 || waiter.is_finished()).await;
        tokio::time::sleep(ms(100)).await;
        assert!(!waiter.is_finished(), "a call was let in past the limit");
        waiter
    }

    async fn is_refused(&self, wait: Duration) -> bool {
        self.request().max_wait(wait).acquire().await.is_err()
    }
}

impl Deref for Member {
    type Target = Gate;

    fn deref(&self) -> &Gate {
        &self.gate
    }
}

/// A backlog of 5 ms calls on some gates, and the weight that the dependency sees.
#[derive(Default)]
struct Load {
    running: Arc<AtomicUsize>,
    peak: Arc<AtomicUsize>,
    done: Vec<Arc<AtomicUsize>>,
    callers: JoinSet<()>,
}

impl Load {
    fn on(members: &[Member]) -> Self {
        let mut load = Self::default();
        members.iter().for_each(|member| load.add(member, 1));
        load
    }

    fn add(&mut self, gate: &Gate, weight: usize) {
        self.add_calls(gate.request().weight(weight));
    }

    fn add_calls(&mut self, call: Request) {
        let done = Arc::new(AtomicUsize::new(0));
        self.done.push(done.clone());
        for _ in 0..8 {
            let (call, done) = (call.clone(), done.clone());
            let (running, peak) = (self.running.clone(), self.peak.clone());
            self.callers.spawn(async move {
                loop {
                    let permit = call.clone().acquire().await;
                    let weight = permit.as_ref().map_or(0, Permit::weight);
                    peak.fetch_max(running.fetch_add(weight, SeqCst) + weight, SeqCst);
                    tokio::time::sleep(ms(5)).await;
                    running.fetch_sub(weight, SeqCst);
                    done.fetch_add(weight.min(1), SeqCst);
                }
            });
        }
    }

    fn peak(&self) -> usize {
        self.peak.load(SeqCst)
    }

    /// The peak comes to be `weight`, and has not been more.
    async fn peaks_at(&self, weight: usize) {
        until("every slot has been in use", || self.peak() >= weight).await;
        assert_eq!(self.peak(), weight);
    }

    fn done(&self) -> Vec<usize> {
        self.done.iter().map(|done| done.load(SeqCst)).collect()
    }

    /// Waits until every gate has served `calls` more.
    async fn flows(&self, calls: usize) {
        let before = self.done();
        let flowed = || self.done().iter().zip(&before).all(|(now, then)| *now >= then + calls);
        until("every replica has served calls", flowed).await;
    }
}

async fn group(url: &str, replicas: usize, gate: Builder) -> Vec<Member> {
    let mut members = Vec::new();
    for _ in 0..replicas {
        members.push(Member::join(url, LEASE, gate.clone()).await);
    }
    members
}

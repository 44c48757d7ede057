//! One adaptive limit for all the replicas.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};
use tidegate::{Builder, Gate, Signal};
use tokio::task::JoinSet;

use crate::{
    LEASE, Member, group, ms, primed,
    script::{Caller, STATE},
    server::until,
};

fn auto() -> Builder {
    Gate::builder("test").adaptive(1..=256)
}

/// A dependency that refuses calls beyond its capacity, and callers who always have work for it.
#[derive(Default)]
struct Refusing {
    capacity: AtomicUsize,
    running: AtomicUsize,
    /// The most calls that it has been sent at once.
    peak: AtomicUsize,
    refused: AtomicUsize,
}

impl Refusing {
    fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity: capacity.into(), ..Self::default() })
    }

    fn called_through(self: &Arc<Self>, members: &[Member]) -> JoinSet<()> {
        let gates = members.iter().flat_map(|member| vec![member.gate.clone(); 30]);
        gates.map(|gate| self.clone().call_for_ever(gate)).collect()
    }

    async fn call_for_ever(self: Arc<Self>, gate: Gate) {
        loop {
            let Ok(permit) = gate.acquire().await else {
                tokio::time::sleep(ms(20)).await;
                continue;
            };
            let running = self.running.fetch_add(1, SeqCst) + 1;
            self.peak.fetch_max(running, SeqCst);
            let refused = running > self.capacity.load(SeqCst);
            self.refused.fetch_add(usize::from(refused), SeqCst);
            tokio::time::sleep(ms(if refused { 5 } else { 60 })).await;
            self.running.fetch_sub(1, SeqCst);
            permit.report(if refused { Signal::Overloaded } else { Signal::Success });
        }
    }
}

async fn until_all_have(members: &[Member], limits: impl std::ops::RangeBounds<usize>) {
    let agree = || members.iter().all(|member| limits.contains(&member.stats().limit));
    until("every replica has the limit that was expected", agree).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn replicas_adapt_one_limit_from_calls_that_the_leader_never_ran() {
    let server = primed().await;
    let members = group(&server.url(), 5, auto()).await;
    until_all_have(&members, 2..=2).await;

    // The first to join is the leader.
    let dependency = Refusing::new(12);
    let _callers = dependency.called_through(&members[1..]);
    until("the limit has passed the capacity", || dependency.refused.load(SeqCst) > 20).await;
    until_all_have(&members, 8..=13).await;
    assert!(dependency.peak.load(SeqCst) <= 32, "{:?}", dependency.peak);

    // Four replicas with limits of their own could not go under four calls.
    dependency.capacity.store(2, SeqCst);
    until_all_have(&members, ..=2).await;
    assert_eq!(members[0].stats().admitted, 0);
    assert_eq!(members[0].replica.status().lowest_limit, 256);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_limit_outlasts_its_leader_and_the_stores_state() {
    let server = primed().await;
    let mut members = group(&server.url(), 3, auto()).await;
    let dependency = Refusing::new(12);
    let callers = dependency.called_through(&members[1..]);
    until_all_have(&members, 8..).await;

    let leader = members.remove(0);
    leader.close();
    leader.replica.leave().await;
    dependency.capacity.store(3, SeqCst);
    until_all_have(&members, ..=3).await;

    server.run::<()>("FLUSHALL");
    dependency.capacity.store(12, SeqCst);
    until_all_have(&members, 8..).await;
    drop(callers);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_call_heavier_than_the_adapted_limit_runs_alone() {
    let server = primed().await;
    let members = group(&server.url(), 2, auto()).await;
    let heavy = members[1].take(50).await;
    let light = members[0].wait_for(1).await;
    drop(heavy);
    drop(light.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_fixed_replica_obeys_the_adapted_limit_until_nobody_adapts_it() {
    let server = primed().await;
    let adaptive = Member::join(&server.url(), LEASE, auto()).await;
    let fixed = [Member::join(&server.url(), LEASE, crate::limit(9)).await];
    until_all_have(&fixed, 2..=2).await;

    adaptive.close();
    adaptive.replica.leave().await;
    until_all_have(&fixed, 9..=9).await;
}

fn offer(limit: usize, leads: bool) -> Value {
    json!({"limit": 256, "adaptive": {"limit": limit, "leads": leads}})
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn only_the_leader_sets_the_limit_and_a_silent_one_is_replaced() {
    let server = primed().await;
    let mut caller = Caller::new(&server);
    assert_eq!(
        caller.report("a", 1, offer(2, false))["adaptive"],
        json!({"limit": 2, "leads": true})
    );
    caller.report("a", 2, offer(20, true));
    assert_eq!(
        caller.report("b", 1, offer(99, true))["adaptive"],
        json!({"limit": 20, "leads": false})
    );

    // The script of 0.1.0 takes the lowest `limit` among the records.
    let state =
        || serde_json::from_str::<Value>(&server.run::<String>(&format!("GET {STATE}"))).unwrap();
    let limits = |state: Value| -> Vec<_> {
        state["replicas"]
            .as_array()
            .unwrap()
            .iter()
            .map(|replica| replica["limit"].as_u64().unwrap())
            .collect()
    };
    assert_eq!(limits(state()).into_iter().min(), Some(20));

    let (mut seq, mut report) = (1, offer(20, false));
    report["adaptive"]["samples"] = json!("0 1000 1 1 0;");
    until("another replica leads", || {
        seq += 1;
        let reply = caller.report("b", seq, report.clone());
        assert!(state()["adaptive"]["inbox"].as_array().map_or(0, Vec::len) <= 32);
        assert_eq!(reply["adaptive"]["limit"], 20);
        reply["adaptive"]["leads"] == true
    })
    .await;
    caller.report("b", seq + 1, offer(40, true));
    assert_eq!(limits(state()).into_iter().min(), Some(40));
}

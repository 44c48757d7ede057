//! The limit holds at the dependency while replicas and the store fail.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;

use super::{
    fleet::{Fleet, LEARNT, Replica},
    server::{Server, Watched, prime, until},
};
use crate::harness::{Dependency, Signal, Tidegate, command, get, open};

const FIVE: &str = "--limit 5 --lease 1s";

async fn primed() -> (Server, Dependency) {
    let server = Server::start().await;
    prime(&server.url(), "test").await;
    (server, Dependency::start().await)
}

/// Waits until every replica has logged `why` it is recovering, and has recovered.
async fn recovers(fleet: &Fleet, why: &str, times: usize) {
    for Replica { process, .. } in &fleet.replicas {
        process.logged_times(why, times).await;
        process.until("test", |gate| gate["store"]["state"] == "connected").await;
    }
    fleet.flows(3).await;
    fleet.dependency.until(|seen| seen.running == 5).await;
    assert_eq!(fleet.dependency.seen().peak, 5);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn three_replicas_keep_to_five_through_a_restart_a_flush_a_freeze_and_a_kill() {
    let (mut server, dependency) = primed().await;
    let mut fleet = Fleet::start(dependency, &server.url(), FIVE, 3, 100).await;
    fleet.flows(LEARNT).await;

    server.restart().await;
    recovers(&fleet, "has lost its record", 1).await;
    server.run::<()>("FLUSHALL");
    recovers(&fleet, "has lost its record", 2).await;

    server.freeze();
    let Replica { process, address } = &fleet.replicas[0];
    let stopped = |gate: &serde_json::Value| gate["in_flight"] == 0 && gate["available"] == 0;
    process.until("test", |gate| stopped(gate) && gate["store"]["state"] == "unreachable").await;
    sleep(Duration::from_secs(1)).await;
    let refused = get(*address, "/").await;
    assert_eq!((refused.status, refused.header("tidegate-reason")), (503, "store_unavailable"));
    assert_eq!(refused.json()["scope"], "deployment");
    assert_eq!(get(process.address("admin").await, "/readyz").await.status, 200);
    server.thaw();
    recovers(&fleet, "the store is unreachable", 1).await;

    fleet.replicas.pop().unwrap().process.signal(Signal::KILL);
    fleet.replicas[0].process.until("test", |gate| gate["store"]["replicas"] == 2).await;
    fleet.flows(3).await;
    fleet.dependency.until(|seen| seen.running == 5).await;
    assert_eq!(fleet.dependency.seen().peak, 5);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn three_replicas_keep_to_five_through_a_sentinel_failover() {
    let mut stores = Watched::start().await;
    prime(&stores.url(), "test").await;
    let fleet = Fleet::start(Dependency::start().await, &stores.url(), FIVE, 3, 100).await;
    fleet.flows(3).await;
    until("the standby has the state", || stores.standby.run("EXISTS tidegate:v1:{test}")).await;

    stores.master.kill();
    recovers(&fleet, "replication id has changed", 1).await;
    assert!(stores.has_moved());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_killed_holders_slots_return_and_the_others_are_untouched() {
    let (server, dependency) = primed().await;
    let a = Replica::start(&dependency, &server.url(), "--limit 4 --lease 2s").await;
    let b = Replica::start(&dependency, &server.url(), "--limit 4 --lease 2s").await;
    tokio::join!(a.learn(), b.learn());
    let _of_a = join_all([(); 3].map(|()| open(a.address, "/a/hold"))).await;
    dependency.until(|seen| seen.running == 3).await;
    let of_b = [(); 5].map(|()| tokio::spawn(get(b.address, "/b/hold")));
    b.process.until("test", |gate| gate["queued"] == 4 && gate["in_flight"] == 1).await;

    server.knows_calls_are_short().await;
    a.process.signal(Signal::KILL);
    // A's calls end with it. B's first goes on.
    dependency.release(3);
    dependency.until(|seen| seen.paths.len() == 2 * LEARNT + 7).await;
    let gate = b.process.gate("test").await;
    assert_eq!((&gate["in_flight"], &gate["queued"]), (&4.into(), &1.into()));

    dependency.release_all();
    for call in of_b {
        assert_eq!(call.await.unwrap().status, 200);
    }
    assert_eq!(dependency.seen().peak, 4);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_replica_that_thaws_after_its_lease_neither_admits_nor_frees_anothers_slot() {
    let (server, dependency) = primed().await;
    let a = Replica::start(&dependency, &server.url(), "--limit 1 --lease 1s").await;
    let b = Replica::start(&dependency, &server.url(), "--limit 1 --lease 1s").await;
    a.learn().await;
    let first = tokio::spawn(get(a.address, "/a/hold"));
    dependency.until(|seen| seen.running == 1).await;
    let second = tokio::spawn(get(a.address, "/a/next"));
    a.process.until("test", |gate| gate["queued"] == 1).await;

    server.knows_calls_are_short().await;
    a.process.signal(Signal::STOP);
    dependency.release(1);
    let taken = tokio::spawn(get(b.address, "/b/hold"));
    dependency.until(|seen| seen.paths.len() == LEARNT + 2).await;
    a.process.signal(Signal::CONT);
    assert_eq!(first.await.unwrap().status, 200);
    a.process.logged("the lease ran out").await;
    sleep(Duration::from_millis(300)).await;
    assert_eq!(dependency.seen().paths[LEARNT..], ["/a/hold", "/b/hold"]);

    dependency.release(1);
    assert_eq!(taken.await.unwrap().status, 200);
    second.await.unwrap();
    assert_eq!(dependency.seen().peak, 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_clean_exit_returns_slots_at_once() {
    let (server, dependency) = primed().await;
    let mut a = Replica::start(&dependency, &server.url(), "--limit 1 --lease 1h").await;
    let call = tokio::spawn(get(a.address, "/hold"));
    dependency.until(|seen| seen.running == 1).await;
    a.process.signal(Signal::TERM);
    a.process.logged("stopping").await;
    assert!(server.says("GET tidegate:v1:{test}", "\"held\":1"));

    dependency.release(1);
    assert_eq!((call.await.unwrap().status, a.process.exit().await), (200, Some(0)));
    assert!(!server.run::<String>("GET tidegate:v1:{test}").contains("\"held\""));
}

#[tokio::test]
#[ignore = "needs redis-server and faketime; run scripts/test"]
async fn wall_clocks_a_minute_apart_change_nothing() {
    let (server, dependency) = primed().await;
    let preload =
        std::process::Command::new("faketime").args(["now", "printenv", "LD_PRELOAD"]).output();
    let preload = String::from_utf8(preload.unwrap().stdout).unwrap();
    let mut fleet = Fleet::start(dependency, &server.url(), FIVE, 1, 20).await;
    let (mut backlogs, mut minutes) = (Vec::new(), Vec::new());
    for (index, shift) in [(1, "+60"), (2, "-60")] {
        let (upstream, store) = (fleet.dependency.url(), server.url());
        let line =
            format!("proxy --upstream {upstream} --listen 0 --redis {store} --name test {FIVE}");
        let mut skewed = command(&line.split(' ').collect::<Vec<_>>());
        skewed.env("LD_PRELOAD", preload.trim()).env("FAKETIME", shift);
        skewed.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("FAKETIME_DISABLE_SHM", "1");
        let process = Tidegate::spawn(&mut skewed);
        let replica = Replica { address: process.address("proxy").await, process };
        backlogs.push(replica.backlog(&format!("/{index}/sleep?20")));
        minutes.push(replica.process.logged("listening").await[..16].to_owned());
        fleet.replicas.push(replica);
    }
    assert!(minutes[0] > minutes[1], "the clocks were not moved: {minutes:?}");
    fleet.flows(60).await;
    assert_eq!(fleet.dependency.seen().peak, 5);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn with_share_replicas_go_on_without_the_store() {
    let (mut server, dependency) = primed().await;
    let flags = "--limit 4 --lease 1s --on-store-loss share --replicas 2";
    let fleet = Fleet::start(dependency, &server.url(), flags, 2, 20).await;
    fleet.flows(3).await;
    server.kill();
    fleet.replicas[0].process.logged("going on with 2 of the 4 slots").await;
    fleet.flows(100).await;
    assert_eq!(fleet.dependency.seen().peak, 4);
}

//! The script of release 0.1.0 and this release's replicas, on one state.
//!
//! `scripts/check-upgrade` does the same with that release's whole binary.

use std::sync::atomic::Ordering::SeqCst;

use serde_json::json;

use crate::{
    LEASE, LONG_LEASE, Member, limit, primed,
    relay::Relay,
    script::Caller,
    server::{Server, until},
};

fn released(server: &Server) -> Caller {
    Caller::of(include_str!("script-0.1.0.lua"), server)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_state_that_the_released_script_began_is_taken_over_whole() {
    let server = Server::start().await;
    let (mut old, mut seq) = (released(&server), 1..);
    let mut report = |fields| old.report("old", seq.next().unwrap(), fields);
    assert_eq!(report(json!({"want": 3, "pauses": [{"key": "0", "ms": 1}]}))["allowed"], 3);

    let new = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    let _held = new.take(1).await;
    let waiter = new.wait_for(1).await;
    let reply = report(json!({"want": 3, "held": 3, "running": 3}));
    assert_eq!((&reply["allowed"], &reply["recovering"]), (&json!(2), &json!(null)));
    report(json!({"want": 2, "held": 2, "running": 2}));
    drop(waiter.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_released_script_keeps_the_slots_of_a_lost_replica_of_this_release() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let new = Member::join(&relay.url, LEASE / 2, limit(4)).await;
    let held = new.take(3).await;
    let (mut old, mut seq) = (released(&server), 1..);
    let mut allowed =
        || old.report("old", seq.next().unwrap(), json!({"want": 4}))["allowed"].take();

    relay.faults.cut.store(true, SeqCst);
    let two_leases = tokio::time::Instant::now() + LEASE;
    until("its lease is long over", || {
        assert_eq!(allowed(), 1);
        tokio::time::Instant::now() > two_leases
    })
    .await;
    drop(held);
    relay.faults.cut.store(false, SeqCst);
    until("the slots come back", || allowed() == 4).await;
}

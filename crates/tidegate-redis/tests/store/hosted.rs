//! Hosted stores forbid some commands in scripts. Here an ACL does.

use std::sync::atomic::Ordering::SeqCst;

use tidegate::Rate;
use tidegate_redis::State;
use tokio::time::Instant;

use crate::{
    LEASE, LONG_LEASE, Load, Member, group, limit, ms,
    relay::Relay,
    server::{Server, prime, until},
};

const STATE: &str = "tidegate:v1:{test}";

async fn without(commands: &str) -> Server {
    let server = Server::with(&format!("user default on nopass ~* &* +@all {commands}")).await;
    prime(&server.url(), "test").await;
    server
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn slots_are_shared_and_a_flush_is_survived_without_info_or_time() {
    for commands in ["-info", "-info -time -cluster"] {
        let server = without(commands).await;
        let members = group(&server.url(), 3, limit(4)).await;
        let load = Load::on(&members);
        load.flows(20).await;
        server.run::<()>("FLUSHALL");
        members[0].until(State::Recovering).await;
        members[0].until(State::Connected).await;
        load.flows(20).await;
        load.peaks_at(4).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn rates_and_pauses_keep_time_without_time() {
    let server = without("-info -time").await;
    let members = group(&server.url(), 2, limit(4).rate(Rate::per_second(20))).await;
    let began = Instant::now();
    for member in members.iter().cycle().take(7) {
        drop(member.take(1).await);
    }
    assert!(began.elapsed() >= ms(290));

    members[0].pause_for(ms(60_000));
    until("the pause is shared", || members[1].stats().paused_for > Some(ms(10_000))).await;
    assert!(members[1].stats().paused_for <= Some(ms(60_010)));
}

/// A failover to a standby that lags, as the replicas meet it: connections close, and a grant is gone.
#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_grant_that_a_failover_lost_is_not_made_again_without_info() {
    let server = without("-info").await;
    let (to_a, to_b) = (Relay::to(&server).await, Relay::to(&server).await);
    let a = Member::join(&to_a.url, 4 * LEASE, limit(4)).await;
    let b = Member::join(&to_b.url, LONG_LEASE, limit(4)).await;
    let before: String = server.run(&format!("GET {STATE}"));
    let held = a.take(4).await;

    // B, whose own reports have all survived, is the first to reach the new master.
    to_a.faults.cut.store(true, SeqCst);
    let mut failover = redis::pipe();
    failover.atomic().set(STATE, before).cmd("CLIENT").arg(&["KILL", "TYPE", "pubsub"]);
    failover.exec(&mut server.connect().unwrap()).unwrap();
    b.until(State::Recovering).await;
    let waiter = b.wait_for(1).await;

    to_a.faults.cut.store(false, SeqCst);
    until("the loss is found", || server.says(&format!("GET {STATE}"), "\"cause\":\"history\""))
        .await;
    assert!(!waiter.is_finished());
    drop(held);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_reconnection_that_lost_nothing_costs_no_lease_without_info() {
    let server = without("-info").await;
    let a = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    let b = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    let _held = a.take(1).await;
    assert_eq!(server.run::<u32>("CLIENT KILL TYPE pubsub"), 2);
    drop(b.take(3).await);
}

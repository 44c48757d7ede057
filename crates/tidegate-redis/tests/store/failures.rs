//! The store, or the way to it, fails.

use std::sync::atomic::Ordering::SeqCst;

use tidegate::{Policy, Rate, Reason, Scope};
use tidegate_redis::{OnLoss, State, Store};
use tokio::time::{Instant, sleep};

use crate::{
    LEASE, LONG_LEASE, Load, Member, group, limit, ms, primed,
    relay::Relay,
    server::{Server, until},
};

/// A holds 3 of 4 from before `fault` until long after it. B must never have more than the rest.
async fn holders_are_counted_again(fault: impl AsyncFnOnce(&mut Server, &Member)) {
    let mut server = primed().await;
    let members = group(&server.url(), 2, limit(4)).await;
    let held = members[0].take(3).await;
    let load = Load::on(&members[1..]);
    load.flows(5).await;

    fault(&mut server, &members[1]).await;
    members[1].until(State::Connected).await;
    load.flows(40).await;
    load.peaks_at(1).await;
    drop(held);
    load.peaks_at(4).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn flushed_scripts_go_unnoticed() {
    holders_are_counted_again(async |server, _| server.run("SCRIPT FLUSH")).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn holders_claim_their_slots_again_after_a_flush() {
    holders_are_counted_again(async |server, member| {
        server.run::<()>("FLUSHALL");
        member.until(State::Recovering).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn holders_claim_their_slots_again_after_an_empty_restart() {
    holders_are_counted_again(async |server, member| {
        server.restart().await;
        member.until(State::Recovering).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn holders_claim_their_slots_again_after_their_record_is_overwritten() {
    holders_are_counted_again(async |server, member| {
        server.run::<()>("SET tidegate:v1:{test} nonsense");
        member.until(State::Recovering).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_restart_from_a_snapshot_starts_a_recovery() {
    let mut server = primed().await;
    server.run::<()>("SAVE");
    server.restart().await;
    let gate = limit(1).build().unwrap();
    let replica = Store::new(&server.url()).unwrap().share(&gate).unwrap();
    until("the store answers", || replica.status().state == State::Recovering).await;
    assert!(server.says("GET tidegate:v1:{test}", "\"cause\":\"history\""));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_store_frozen_for_five_seconds_hangs_nobody_and_forgets_no_holder() {
    holders_are_counted_again(async |server, member| {
        server.freeze();
        let thaw = sleep(ms(5000));
        until("admissions stop", || member.stats().in_flight == 0).await;
        member.until(State::Unreachable).await;
        let rejected = member.acquire().await.unwrap_err();
        assert_eq!(rejected.reason(), Reason::StoreUnavailable);
        assert_eq!(rejected.scope(), Scope::Deployment);
        thaw.await;
        server.thaw();
    })
    .await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_wait_ends_at_its_deadline_while_the_store_says_nothing() {
    let server = primed().await;
    let member = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    server.freeze();
    let rejected = member.request().weight(4).timeout(ms(100)).acquire().await.unwrap_err();
    assert_eq!(rejected.reason(), Reason::Deadline);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_lost_reply_leaks_no_slot() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let a = Member::join(&relay.url, 4 * LEASE, limit(4)).await;
    let b = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    relay.faults.lose_reply.store(true, SeqCst);
    let held = a.take(3).await;
    assert!(!relay.faults.lose_reply.load(SeqCst));
    let _last = b.take(1).await;
    let waiter = b.wait_for(3).await;
    drop(held);
    drop(waiter.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_waiter_enters_although_its_notifications_are_lost_or_its_connection_is_cut() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let a = Member::join(&relay.url, LONG_LEASE, limit(2)).await;
    let b = Member::join(&server.url(), LONG_LEASE, limit(2)).await;
    for cut in [true, false] {
        let held = b.take(2).await;
        let waiter = a.wait_for(2).await;
        if cut {
            assert_eq!(server.run::<u32>("CLIENT KILL TYPE pubsub"), 2);
        } else {
            relay.faults.lose_notifications.store(true, SeqCst);
        }
        drop(held);
        drop(waiter.await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_cut_off_holder_learns_that_it_lost_its_lease_and_frees_nobody_elses_slot() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let a = Member::join(&relay.url, LEASE, limit(1)).await;
    let b = Member::join(&server.url(), LONG_LEASE, limit(1)).await;
    a.learn().await;
    let stale = a.take(1).await;
    assert!(!stale.lease_lost());
    server.knows_calls_are_short().await;

    relay.faults.cut.store(true, SeqCst);
    let taken = b.take(1).await;
    assert!(stale.lease_lost(), "it must know before anyone else has its slot");
    relay.faults.cut.store(false, SeqCst);
    a.until(State::Connected).await;
    assert!(stale.lease_lost());

    drop(stale);
    assert!(a.is_refused(ms(300)).await);
    assert!(!taken.lease_lost());
    drop(taken);
    assert!(!a.take(1).await.lease_lost());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_waiter_that_has_died_holds_nobody_up() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let dead = Member::join(&relay.url, LONG_LEASE, limit(1)).await;
    let alive = Member::join(&server.url(), LONG_LEASE, limit(1)).await;
    let held = alive.take(1).await;
    let _waiter = dead.join().unwrap();
    until("it has asked", || server.says("GET tidegate:v1:{test}", "\"contended\":true")).await;
    relay.faults.cut.store(true, SeqCst);
    drop(held);
    drop(alive.take(1).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn waiters_without_a_deadline_are_refused_when_the_store_dies() {
    let mut server = primed().await;
    let members = group(&server.url(), 2, limit(1).policy(Policy::Block)).await;
    let _held = members[0].take(1).await;
    let waiters = members.iter().map(|member| member.join().unwrap()).collect::<Vec<_>>();
    server.kill();
    for waiter in waiters {
        assert_eq!(waiter.permit().await.unwrap_err().reason(), Reason::StoreUnavailable);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn with_share_each_replica_goes_on_with_its_part_through_the_outage_and_the_recovery() {
    let mut server = primed().await;
    let store = Store::new(&server.url()).unwrap().lease(LEASE).unwrap().on_loss(OnLoss::Share);
    let members =
        [Member::through(store.clone(), limit(4)).await, Member::through(store, limit(4)).await];
    let mut load = Load::on(&members[..1]);
    load.peaks_at(4).await;
    until("it knows of the other", || members[0].replica.status().replicas == 2).await;

    server.kill();
    load.add(&members[1], 1);
    load.flows(20).await;
    assert_eq!(members[1].stats().peak, 2);

    server.restart().await;
    members[1].until(State::Recovering).await;
    load.flows(20).await;
    members[1].until(State::Connected).await;
    load.flows(20).await;
    load.peaks_at(4).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_replica_that_starts_during_an_outage_has_a_share_only_if_told_of_the_others() {
    let mut server = Server::start().await;
    server.kill();
    let store = Store::new(&server.url()).unwrap().lease(ms(200)).unwrap().on_loss(OnLoss::Share);
    let ignorant = limit(6).build().unwrap();
    let _replica = store.share(&ignorant).unwrap();
    assert_eq!(ignorant.acquire().await.unwrap_err().reason(), Reason::StoreUnavailable);

    let told = limit(6).rate(Rate::per_second(30)).build().unwrap();
    let _replica = store.replicas(3).share(&told).unwrap();
    until("it has its share", || told.stats().available == 2).await;
    let began = Instant::now();
    for _ in 0..4 {
        drop(told.acquire().await.unwrap());
    }
    assert!(began.elapsed() >= ms(270), "a third of the rate is a start every 100 ms");
}

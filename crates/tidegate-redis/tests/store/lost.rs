//! How long a lost replica keeps its slots.

use std::sync::atomic::Ordering::SeqCst;

use tidegate_redis::State;
use tokio::time::sleep;

use crate::{LEASE, Member, limit, ms, primed, relay::Relay, server::until};

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_time_is_a_guess_until_calls_have_ended_and_grows_with_a_call_that_outlasts_them() {
    let server = primed().await;
    let member = Member::join(&server.url(), LEASE, limit(2)).await;
    let first = member.take(1).await;
    assert_eq!(server.keeps_slots_for_ms(), 60_500.0);
    drop(first);

    member.learn().await;
    until("it is one lease", || {
        member.try_acquire().is_ok() && server.keeps_slots_for_ms() == 1000.0
    })
    .await;
    let _long = member.take(1).await;
    let beside_short_ones = || member.try_acquire().is_ok() && server.keeps_slots_for_ms() > 2000.0;
    until("it has grown", beside_short_ones).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_call_of_a_new_kind_is_guessed_at_and_the_store_hears_of_it_at_once() {
    let server = primed().await;
    let member = Member::join(&server.url(), 100 * LEASE, limit(2)).await;
    member.learn().await;
    drop(member.take(2).await);
    assert_eq!(server.keeps_slots_for_ms(), 100_000.0);

    let _report = member.request().kind("report").acquire().await.unwrap();
    let began = std::time::Instant::now();
    until("the store has heard", || server.keeps_slots_for_ms() == 110_000.0).await;
    assert!(began.elapsed() < 9 * LEASE, "it waited for the next renewal");
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_replica_that_starts_as_an_outage_ends_evicts_nobody() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let holder = Member::join(&relay.url, LEASE, limit(4)).await;
    holder.learn().await;
    let held = holder.take(4).await;
    server.knows_calls_are_short().await;
    relay.faults.cut.store(true, SeqCst);
    sleep(ms(1600)).await;

    let newcomer = Member::join(&server.url(), LEASE, limit(4)).await;
    let waiter = newcomer.wait_for(1).await;
    relay.faults.cut.store(false, SeqCst);
    holder.until(State::Connected).await;
    assert!(!waiter.is_finished());
    drop(held);
    drop(waiter.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_lost_replicas_slots_are_kept_although_the_store_loses_its_state_too() {
    let server = primed().await;
    let relay = Relay::to(&server).await;
    let lost = Member::join(&relay.url, LEASE / 2, limit(4)).await;
    let held = lost.take(4).await;
    let other = Member::join(&server.url(), LEASE / 2, limit(4)).await;
    let waiter = other.wait_for(1).await;

    relay.faults.cut.store(true, SeqCst);
    server.run::<()>("FLUSHALL");
    other.until(State::Recovering).await;
    sleep(2 * LEASE).await;
    assert!(!waiter.is_finished());
    drop(held);
    relay.faults.cut.store(false, SeqCst);
    drop(waiter.await.unwrap());
}

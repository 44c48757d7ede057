//! Sharing slots through a healthy store.

use tidegate::{Gate, Policy, Reason, Scope};
use tidegate_redis::{State, Store};
use tokio::time::{Instant, sleep};

use crate::{
    LEASE, LONG_LEASE, Load, Member, group, limit, ms, primed,
    server::{Server, prime, until},
};

async fn pair(server: &Server, gate: tidegate::Builder) -> (Member, Member) {
    let a = Member::join(&server.url(), LONG_LEASE, gate.clone()).await;
    (a, Member::join(&server.url(), LONG_LEASE, gate).await)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn every_backlog_is_served_within_the_limit_however_many_replicas_there_are() {
    for (replicas, slots) in [(3, 5), (5, 2)] {
        let server = primed().await;
        let members = group(&server.url(), replicas, limit(slots)).await;
        let load = Load::on(&members);
        load.flows(40).await;
        load.peaks_at(slots).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_call_that_needs_every_slot_is_not_starved_by_light_ones_elsewhere() {
    let server = primed().await;
    let members = group(&server.url(), 3, limit(4)).await;
    let mut load = Load::on(&members[..2]);
    load.flows(5).await;
    load.add(&members[2], 4);
    load.flows(40).await;
    load.peaks_at(4).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_busy_replica_does_not_talk_to_the_store() {
    let server = primed().await;
    let member = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    let before = server.commands();
    for _ in 0..20_000 {
        drop(member.take(1).await);
    }
    assert!(server.commands() - before < 100);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_first_slot_to_come_free_anywhere_goes_to_a_replica_that_has_none() {
    // Whichever of the two holders is asked to shrink, the other's slot must do as well.
    for ends in [0, 3] {
        let server = primed().await;
        let (a, b) = pair(&server, limit(5)).await;
        let mut held = Vec::new();
        for holder in [&a, &a, &a, &b, &b] {
            held.push(holder.take(1).await);
        }
        let _backlogs = (a.wait_for(1).await, b.wait_for(1).await);
        let c = Member::join(&server.url(), LONG_LEASE, limit(5)).await;
        let first = c.wait_for(1).await;
        until("the holders have heard", || {
            let state: String = server.run("GET tidegate:v1:{test}");
            !state.contains("nudged") && !state.contains("\"allowed\":3")
        })
        .await;
        drop(held.remove(ends));
        drop(first.await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn shed_fetches_slots_that_lie_idle_elsewhere_and_refuses_only_when_all_are_in_use() {
    let server = primed().await;
    let (a, b) = pair(&server, limit(2).policy(Policy::Shed)).await;
    for member in [&a, &b].repeat(200) {
        drop(tokio::join!(member.take(1), member.take(1)));
    }
    let _held = a.take(2).await;
    let rejected = b.acquire().await.unwrap_err();
    assert_eq!((rejected.reason(), rejected.scope()), (Reason::Full, Scope::Deployment));
    assert_eq!(b.stats().scope, Scope::Deployment);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn shed_has_a_slot_the_moment_that_it_is_free_however_often_it_was_refused_before() {
    let server = primed().await;
    let (a, b) = pair(&server, limit(1).policy(Policy::Shed)).await;
    for (refusals, (holder, other)) in (0..10).zip([(&a, &b), (&b, &a)].into_iter().cycle()) {
        let held = holder.take(1).await;
        for _ in 0..refusals {
            assert_eq!(other.acquire().await.unwrap_err().reason(), Reason::Full);
        }
        drop(held);
        drop(holder.take(1).await);
        drop(other.take(1).await);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_flood_of_refusals_does_not_flood_the_store() {
    let server = primed().await;
    let (a, b) = pair(&server, limit(1).policy(Policy::Shed)).await;
    let _held = a.take(1).await;
    let before = server.commands();
    for _ in 0..50_000 {
        assert!(b.acquire().await.is_err());
    }
    assert!(server.commands() - before < 50_000);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn slots_that_one_replica_withholds_count_for_all() {
    let server = primed().await;
    let (a, b) = pair(&server, limit(4)).await;
    a.withhold(3);
    until("the store has heard", || a.replica.status().leased == 3).await;
    let _last = b.take(1).await;
    let waiter = b.wait_for(1).await;
    a.withhold(0);
    drop(waiter.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_replica_that_sheds_gets_its_share_beside_one_with_a_backlog() {
    let server = primed().await;
    let waits = Member::join(&server.url(), LEASE, limit(4)).await;
    let sheds = Member::join(&server.url(), LEASE, limit(4).policy(Policy::Shed)).await;
    let mut load = Load::default();
    load.add(&waits, 1);
    load.flows(5).await;
    load.add(&sheds, 1);
    load.flows(60).await;
    load.peaks_at(4).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_refused_try_acquire_has_a_slot_kept_ready_for_the_next() {
    let server = primed().await;
    let member = Member::join(&server.url(), LEASE, limit(4)).await;
    assert!(member.try_acquire().is_err());
    sleep(ms(1300)).await;
    until("a slot is ready", || member.stats().available == 1).await;
    assert_eq!(member.replica.status().leased, 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_capped_keys_backlog_holds_no_slots_and_idle_ones_go_back() {
    let server = primed().await;
    let member = Member::join(&server.url(), LEASE, limit(4).key_limit(1)).await;
    drop(member.take(4).await);
    let call = || member.request().key("tenant");
    let _running = call().acquire().await.unwrap();
    let _waiting: Vec<_> = (0..10).map(|_| call().join().unwrap()).collect();
    until("only the running call's slot is held", || member.replica.status().leased == 1).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_call_that_runs_for_ten_leases_keeps_its_slot() {
    let (server, lease) = (primed().await, ms(400));
    let a = Member::join(&server.url(), lease, limit(1)).await;
    let b = Member::join(&server.url(), lease, limit(1).policy(Policy::Block)).await;
    let permit = a.take(1).await;
    // The gate's last handle may go, and the runtime stall, without the lease going with them.
    drop(a);
    let waiter = b.join().unwrap();
    std::thread::sleep(10 * lease);
    assert_eq!(b.stats().in_flight, 0);
    drop(permit);
    drop(waiter);
    until("the slot is free", || b.try_acquire().is_ok()).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn leaving_or_dropping_the_handle_gives_slots_back_before_it_returns() {
    let server = primed().await;
    let (a, b) = pair(&server, limit(4)).await;
    let state = || server.run::<String>("GET tidegate:v1:{test}");
    drop(a.take(3).await);
    assert!(state().contains("\"held\":3"));
    drop(a.replica);
    assert!(!state().contains("\"held\":3"));

    drop(b.take(4).await);
    b.close();
    b.replica.leave().await;
    assert_eq!(state().matches("\"id\"").count(), 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn the_lowest_limit_holds_through_a_rolling_change_in_either_direction() {
    let server = primed().await;
    let old = Member::join(&server.url(), LONG_LEASE, limit(4)).await;
    let mut held = vec![old.take(2).await, old.take(2).await];

    let low = Member::join(&server.url(), LONG_LEASE, limit(2)).await;
    until("the old replica has heard", || old.stats().limit == 2).await;
    let status = old.replica.status();
    assert_eq!((status.lowest_limit, status.highest_limit, status.replicas), (2, 4, 2));
    held.pop();
    let waiter = low.wait_for(1).await;
    held.pop();
    drop(waiter.await.unwrap());

    let high = Member::join(&server.url(), LONG_LEASE, limit(6)).await;
    let waiter = high.wait_for(6).await;
    old.close();
    low.set_limit(6);
    drop(waiter.await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn only_a_names_first_use_waits() {
    let server = Server::start().await;
    let began = Instant::now();
    let gate = limit(1).build().unwrap();
    let replica = Store::new(&server.url()).unwrap().lease(LEASE).unwrap().share(&gate).unwrap();
    until("the store answers", || replica.status().state == State::Recovering).await;
    drop(gate.acquire().await.unwrap());
    assert!(began.elapsed() >= LEASE);
    gate.close();
    replica.leave().await;

    sleep(LEASE).await;
    drop(Member::join(&server.url(), LONG_LEASE, limit(1)).await.take(1).await);
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_gate_and_the_one_that_it_is_within_can_both_be_shared() {
    let server = primed().await;
    prime(&server.url(), "inner").await;
    let outers = group(&server.url(), 3, limit(2)).await;
    let mut inners = Vec::new();
    for outer in &outers {
        let inner = Gate::builder("inner").limit(1).within(outer);
        inners.push(Member::join(&server.url(), LEASE, inner).await);
    }
    let load = Load::on(&inners);
    load.flows(10).await;
    load.peaks_at(1).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_gate_is_shared_once() {
    let server = primed().await;
    let member = Member::join(&server.url(), LEASE, limit(1)).await;
    let error = Store::new(&server.url()).unwrap().share(&member).unwrap_err();
    assert_eq!(error.to_string(), "gate \"test\" is already shared");
    drop(member.take(1).await);
}

//! Each key's own limit and rates, over all replicas.

use tidegate::{Gate, KeyRules, Permit, Policy, Pool, Rate, Reason, Rejected, Scope};
use tidegate_redis::{OnLoss, State, Store};
use tokio::time::{Instant, sleep};

use crate::{
    LEASE, LONG_LEASE, Load, Member, group, limit, ms, primed,
    server::{Server, prime, until},
};

async fn call(member: &Member, key: &str) -> Result<Permit, Rejected> {
    member.request().key(key).acquire().await
}

fn backlogs(members: &[Member], key: &str) -> Load {
    let mut load = Load::default();
    members.iter().for_each(|member| load.add_calls(member.request().key(key)));
    load
}

fn states_of_keys(server: &Server) -> usize {
    server.run::<Vec<String>>("KEYS tidegate:v1:{test}:key:*").len()
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_key_keeps_to_its_limit_and_is_served_on_every_replica_while_the_gate_is_full() {
    let server = primed().await;
    let large = KeyRules { limit: Some(2), ..KeyRules::default() };
    let members = group(&server.url(), 3, limit(4).key_limit(1).key_rules("large", large)).await;
    let (small, large) = (backlogs(&members, "small"), backlogs(&members, "large"));
    large.peaks_at(2).await;
    let keyless = Load::on(&members);
    tokio::join!(small.flows(20), large.flows(20), keyless.flows(20));
    assert_eq!((small.peak(), large.peak()), (1, 2));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn shed_refuses_a_key_only_while_it_runs_its_limit_somewhere() {
    let server = primed().await;
    let gate = limit(4).key_limit(1).policy(Policy::Shed);
    let a = Member::join(&server.url(), LONG_LEASE, gate.clone()).await;
    let b = Member::join(&server.url(), LONG_LEASE, gate).await;
    for (holder, other) in [(&a, &b), (&b, &a)].repeat(10) {
        let _held = call(holder, "tenant").await.unwrap();
        let rejected = call(other, "tenant").await.unwrap_err();
        assert_eq!((rejected.reason(), rejected.scope()), (Reason::KeyLimit, Scope::Deployment));
        drop(call(other, "another").await.unwrap());
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn replicas_take_turns_within_each_keys_rate() {
    for (rate, calls) in [(10, 3), (200, 40)] {
        let server = primed().await;
        let members = group(&server.url(), 3, limit(9).key_rate(Rate::per_second(rate))).await;
        let began = Instant::now();
        let loads = [backlogs(&members, "a"), backlogs(&members, "b")];
        for load in &loads {
            load.flows(calls).await;
            let (started, time) = (load.done().iter().sum::<usize>(), began.elapsed());
            assert!(
                started as f64 <= rate as f64 * time.as_secs_f64() + 1.0,
                "{started} in {time:?}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_keys_debt_outlives_its_replica_and_the_refusal_says_when_it_is_paid() {
    let server = primed().await;
    let gate = limit(4).key_cost_rate(Rate::per_hour(3600)).policy(Policy::Shed);
    let first = Member::join(&server.url(), LONG_LEASE, gate.clone()).await;
    first.request().key("tenant").cost(1).acquire().await.unwrap().settle(600);
    first.close();
    first.replica.leave().await;

    let second = Member::join(&server.url(), LONG_LEASE, gate).await;
    let rejected = second.request().key("tenant").cost(1).acquire().await.unwrap_err();
    assert_eq!((rejected.reason(), rejected.scope()), (Reason::RateLimited, Scope::Deployment));
    assert!((550..=700).contains(&rejected.retry_after().unwrap().as_secs()));
    drop(second.request().key("another").cost(1).acquire().await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn thousands_of_keys_leave_nothing_behind_once_their_debts_are_paid() {
    let server = primed().await;
    let gate = limit(50).key_limit(1).key_rate(Rate::per_second(1)).policy(Policy::Block);
    let member = Member::join(&server.url(), 5 * LEASE, gate).await;
    let mut calls = tokio::task::JoinSet::new();
    for key in 0..2000 {
        let call = member.request().key(key.to_string());
        calls.spawn(async move { drop(call.acquire().await.unwrap()) });
    }
    calls.join_all().await;
    assert!(states_of_keys(&server) > 0);
    until("only the gate is left", || server.run::<usize>("DBSIZE") == 1).await;
    drop(call(&member, "0").await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn keys_that_have_no_limit_or_rate_cost_the_store_nothing_until_they_get_one() {
    let server = primed().await;
    let members = group(&server.url(), 2, limit(4).policy(Policy::Shed)).await;
    let _held = call(&members[0], "tenant").await.unwrap();
    assert_eq!(states_of_keys(&server), 0);

    let one = KeyRules { limit: Some(2), ..KeyRules::default() };
    members.iter().for_each(|member| member.set_key_rules([("tenant".into(), one)]).unwrap());
    let _second = call(&members[0], "tenant").await.unwrap();
    assert_eq!(call(&members[1], "tenant").await.unwrap_err().reason(), Reason::KeyLimit);
    members[1].set_key_rules([]).unwrap();
    drop(call(&members[1], "tenant").await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_keys_limit_holds_through_a_flush_with_or_without_info_and_time() {
    for denied in ["", "-info -time"] {
        let server = Server::with(&format!("user default on nopass ~* &* +@all {denied}")).await;
        prime(&server.url(), "test").await;
        let members = group(&server.url(), 2, limit(4).key_limit(1)).await;
        let held = call(&members[0], "tenant").await.unwrap();
        let _gate_slot_for_b = members[1].take(1).await;
        server.run::<()>("FLUSHALL");
        let load = backlogs(&members[1..], "tenant");
        members[1].until(State::Recovering).await;
        members[1].until(State::Connected).await;
        drop(call(&members[1], "another").await.unwrap());
        sleep(ms(200)).await;
        assert_eq!(load.peak(), 0);
        drop(held);
        load.flows(5).await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn dropping_the_handle_gives_a_keys_slots_back_too() {
    let server = primed().await;
    let member = Member::join(&server.url(), LONG_LEASE, limit(4).key_limit(1)).await;
    drop(call(&member, "tenant").await.unwrap());
    drop(member.replica);
    let name = format!("tidegate:v1:{{test}}:key:{:x}", tidegate::Key::from("tenant").to_bits());
    assert!(!server.says(&format!("GET {name}"), "\"held\":1"));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn without_the_store_a_new_key_is_refused_or_has_a_share_as_its_gate_does() {
    let mut server = primed().await;
    let store = Store::new(&server.url()).unwrap().lease(LEASE).unwrap();
    let refuses = Member::through(store.clone(), limit(4).key_limit(1)).await;
    let shares = Member::through(store.on_loss(OnLoss::Share), limit(4).key_limit(1)).await;
    server.kill();
    assert_eq!(call(&refuses, "tenant").await.unwrap_err().reason(), Reason::StoreUnavailable);
    drop(call(&shares, "tenant").await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_keys_limit_holds_at_a_pools_member() {
    let server = primed().await;
    let (mut load, mut pools) = (Load::default(), Vec::new());
    for _ in 0..2 {
        let gate = Gate::builder("pool").limit(100).build().unwrap();
        let member = Member::join(&server.url(), LEASE, limit(4).key_limit(2).beside(&gate)).await;
        let pool = Pool::new(&gate);
        pool.set_members(std::slice::from_ref(&member.gate), &[]).unwrap();
        load.add_calls(pool.request().key("tenant"));
        pools.push((pool, member));
    }
    load.flows(20).await;
    load.peaks_at(2).await;
}

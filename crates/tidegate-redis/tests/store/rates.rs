//! Shared rates. Only lower bounds on time are checked, which a slow machine cannot break.

use std::time::Duration;

use tidegate::{Builder, Policy, Rate, Reason, Scope};
use tokio::time::{Instant, sleep};

use crate::{LEASE, Load, group, limit, ms, primed};

/// The time in which backlogs on three replicas each start `calls`, and how many start in all.
async fn backlogs(gate: Builder, calls: usize) -> (Duration, usize) {
    let server = primed().await;
    let members = group(&server.url(), 3, gate).await;
    let began = Instant::now();
    let load = Load::on(&members);
    load.flows(calls).await;
    let started: u64 = members.iter().map(|member| member.stats().admitted).sum();
    (began.elapsed(), started as usize)
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn replicas_take_turns_within_one_rate() {
    for (rate, burst, slots, calls) in [(10, 1, 9, 3), (300, 20, 9, 60), (50, 1, 1, 5)] {
        let gate = limit(slots).rate(Rate::per_second(rate)).burst(burst);
        let (time, started) = backlogs(gate, calls).await;
        let most = rate as f64 * time.as_secs_f64() + burst as f64;
        assert!(started as f64 <= most, "{started} starts in {time:?} at {rate}/s");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn a_burst_is_spent_once_over_all_replicas_and_the_refusal_says_when_to_return() {
    let server = primed().await;
    let gate = limit(9).rate(Rate::per_hour(1)).burst(2).policy(Policy::Shed);
    let members = group(&server.url(), 3, gate).await;
    drop((members[0].take(1).await, members[1].take(1).await));
    for member in &members {
        let rejected = member.acquire().await.unwrap_err();
        assert_eq!((rejected.reason(), rejected.scope()), (Reason::RateLimited, Scope::Deployment));
        assert!(rejected.retry_after().unwrap() > Duration::from_secs(3500));
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn costs_are_paid_for_on_one_timeline() {
    let server = primed().await;
    let members = group(&server.url(), 2, limit(9).cost_rate(Rate::per_second(1000))).await;
    let began = Instant::now();
    for member in members.iter().cycle().take(5) {
        drop(member.request().cost(100).acquire().await.unwrap());
    }
    assert!(began.elapsed() >= ms(390));
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn an_excess_delays_other_replicas_and_a_refund_lets_them_go() {
    let server = primed().await;
    let members = group(&server.url(), 2, limit(9).cost_rate(Rate::per_hour(3_600_000))).await;
    let mut permit = members[0].request().cost(1).acquire().await.unwrap();
    permit.settle(1_000_000);
    crate::until("the store has heard", || {
        let state: String = server.run("GET tidegate:v1:{test}");
        serde_json::from_str::<serde_json::Value>(&state).unwrap()["due"]["cost"].as_f64()
            > Some(1e5)
    })
    .await;

    let waiter = members[1].request().cost(1).join().unwrap();
    sleep(LEASE / 4).await;
    assert_eq!(members[1].stats().queued, 1);
    permit.settle(1);
    drop(waiter.permit().await.unwrap());
}

#[tokio::test]
#[ignore = "needs redis-server; run scripts/test"]
async fn what_is_owed_at_a_slow_rate_is_paid_off_at_the_one_that_replaces_it() {
    let server = primed().await;
    let gate = limit(9).rate(Rate::per_hour(1)).policy(Policy::Shed);
    let members = group(&server.url(), 2, gate).await;
    drop(members[0].take(1).await);
    assert!(members[1].acquire().await.is_err());

    let mut settings = members[1].settings();
    settings.rate = Some(Rate::per_second(10));
    members[1].apply(&settings).unwrap();
    let admitted = async {
        while members[1].acquire().await.is_err() {
            sleep(ms(20)).await;
        }
    };
    tokio::time::timeout(40 * LEASE, admitted).await.unwrap();
}

//! Pools of gates, and the breaker.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures_util::future::join_all;
use tidegate::{Gate, Permit, Policy, Pool, Reason, Signal, Turn};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// A pool whose members are named `0`, `1` and so on.
fn pool(limits: &[usize], fallbacks: usize) -> (Pool, Vec<Gate>) {
    let gate = builder(1000).queue(10_000).max_wait(secs(600)).build().unwrap();
    let member = |(n, limit): (usize, &usize)| {
        Gate::builder(n.to_string()).limit(*limit).beside(&gate).build()
    };
    let members: Vec<_> = limits.iter().enumerate().map(member).map(Result::unwrap).collect();
    let (pool, (primary, fallback)) =
        (Pool::new(&gate), members.split_at(limits.len() - fallbacks));
    pool.set_members(primary, fallback).unwrap();
    (pool, members)
}

fn member(permit: &Permit) -> usize {
    permit.member().unwrap().parse().unwrap()
}

/// What one member saw.
#[derive(Default)]
struct Seen {
    now: AtomicUsize,
    peak: AtomicUsize,
    calls: AtomicUsize,
}

/// Makes `calls` calls at once. `serve` gives each one's length in milliseconds and how it goes.
async fn load(pool: &Pool, calls: usize, serve: impl Fn(usize) -> (u64, Signal)) -> Arc<[Seen; 3]> {
    let seen = Arc::<[Seen; 3]>::default();
    let call = async |_| {
        let permit = pool.acquire().await.unwrap();
        let (seen, (length, signal)) = (&seen[member(&permit)], serve(member(&permit)));
        seen.calls.fetch_add(1, SeqCst);
        seen.peak.fetch_max(seen.now.fetch_add(1, SeqCst) + 1, SeqCst);
        sleep(ms(length)).await;
        seen.now.fetch_sub(1, SeqCst);
        permit.report(signal);
    };
    join_all((0..calls).map(call)).await;
    seen
}

#[tokio::test(start_paused = true)]
async fn a_slow_member_holds_up_nobody_and_each_is_kept_at_its_limit() {
    let ((pool, _), start) = (pool(&[4, 4, 2], 0), Instant::now());
    let seen =
        load(&pool, 3000, |member| (if member == 2 { 800 } else { 100 }, Signal::Success)).await;
    assert_eq!(seen.each_ref().map(|seen| seen.peak.load(SeqCst)), [4, 4, 2]);
    let [first, second, slow] = seen.each_ref().map(|seen| seen.calls.load(SeqCst) as f64);
    let busy = (0.1 * (first + second) + 0.8 * slow) / (10.0 * start.elapsed().as_secs_f64());
    assert!(busy > 0.97, "{busy}");
}

#[test]
fn a_call_goes_to_the_member_that_is_least_loaded_for_its_size() {
    let (pool, members) = pool(&[6, 2], 0);
    let held = hold(&pool, 4);
    assert_eq!(members.iter().map(|it| it.stats().in_flight).collect::<Vec<_>>(), [3, 1]);
    assert_eq!(pool.member_of(&held[0]).unwrap().name(), "0");
    let _rest = hold(&pool, 4);
    let rejected = pool.try_acquire().unwrap_err();
    assert_eq!((rejected.reason(), rejected.limit()), (Reason::Full, 8));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_fails_at_once_gets_few_calls_unless_all_fail() {
    let serve = |member| if member == 0 { (0, Signal::Failed) } else { (200, Signal::Success) };
    let seen = load(&pool(&[4, 4, 4], 0).0, 2000, serve).await;
    assert!(seen[0].calls.load(SeqCst) < 20, "{:?}", seen[0].calls);

    for signal in [Signal::Failed, Signal::Invalid] {
        let ((pool, members), start) = (pool(&[4, 4, 4], 0), Instant::now());
        load(&pool, 1200, |_| (10, signal)).await;
        assert_eq!(start.elapsed(), secs(1));
        assert!(members.iter().all(|member| !member.stats().unavailable));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_comes_back_through_one_trial_and_then_gradually() {
    let (pool, members) = pool(&[8, 1], 0);
    pool.try_acquire().unwrap().report(Signal::Unreachable);
    let other = pool.try_acquire().unwrap();
    assert_eq!((member(&other), members[0].stats().unavailable), (1, true));

    let start = Instant::now();
    pool.acquire().await.unwrap().report(Signal::Unreachable);
    let mut running = vec![pool.acquire().await.unwrap()];
    assert_eq!(start.elapsed(), secs(1 + 2));
    for room in [1, 2, 4, 8, 8] {
        running.extend(std::iter::from_fn(|| pool.try_acquire().ok()));
        assert_eq!(running.len(), room);
        running.drain(..).for_each(|permit| permit.report(Signal::Success));
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_is_used_when_the_others_are_out_or_the_wait_is_long() {
    let (pool, members) = pool(&[1, 1, 4], 1);
    let held = hold(&pool, 2);
    assert_eq!(reason(pool.try_acquire()), Reason::Full);
    pool.set_fallback_after(Some(secs(3)));
    let start = Instant::now();
    assert_eq!((member(&pool.acquire().await.unwrap()), start.elapsed()), (2, secs(3)));

    members[1].pause_for(secs(60));
    assert_eq!(reason(pool.try_acquire()), Reason::Full);
    held.into_iter().for_each(|permit| permit.report(Signal::Unreachable));
    assert_eq!(member(&pool.try_acquire().unwrap()), 2);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_a_member_refused_keeps_its_place_and_goes_to_another() {
    let (pool, _) = pool(&[1, 1], 0);
    let (refused, other) = (pool.try_acquire().unwrap(), pool.try_acquire().unwrap());
    let (mut behind, other_member) = (pool.acquire(), member(&other));
    assert!(poll(&mut behind).is_none());
    let Turn::Later(mut again) = pool.request().instead_of(&refused).join().unwrap() else {
        panic!()
    };
    refused.report(Signal::Overloaded);
    assert!(poll(&mut again).is_none());
    drop(other);
    assert_eq!(member(&again.await.unwrap()), other_member);
    assert!(poll(&mut behind).is_some());
}

#[tokio::test(start_paused = true)]
async fn pools_that_share_a_member_take_it_in_arrival_order() {
    let (first, members) = pool(&[1], 0);
    let second = Pool::new(&builder(9).beside(&members[0]).build().unwrap());
    second.set_members(&members, &[]).unwrap();
    let start = Instant::now();
    let call = async |pool: &Pool| {
        let _permit = pool.acquire().await.unwrap();
        sleep(secs(1)).await;
        start.elapsed().as_secs()
    };
    assert_eq!(
        join_all([&first, &second, &first, &second, &first].map(call)).await,
        [1, 2, 3, 4, 5]
    );
}

#[test]
fn a_member_that_leaves_drains_and_keys_can_keep_to_one_member() {
    let (pool, mut members) = pool(&[2, 2, 2], 0);
    pool.keep_keys(true);
    let keyed = [(); 3].map(|()| pool.request().key("tenant").try_acquire().unwrap());
    assert!(member(&keyed[0]) == member(&keyed[1]) && member(&keyed[1]) != member(&keyed[2]));

    let left = member(&keyed[0]);
    members.remove(left);
    pool.set_members(&members, &[]).unwrap();
    assert_eq!((member(&keyed[0]), pool.stats().in_flight), (left, 3));
    drop(keyed);
    assert!(hold(&pool, 4).iter().all(|permit| member(permit) != left));
}

#[test]
fn a_wrong_member_is_named() {
    let (pool, members) = pool(&[1], 0);
    let inner = Gate::builder("inner").limit(1).within(&members[0]).build().unwrap();
    let error = |gates: &[Gate]| pool.set_members(gates, &members).unwrap_err().to_string();
    assert!(error(&[Gate::new(1)]).contains("\"default\", which was not built `beside`"));
    assert!(error(&[inner]).contains("\"inner\", which is within"));
    assert!(error(&members).contains("\"0\", which is listed twice"));
}

#[tokio::test(start_paused = true)]
async fn a_lone_gate_with_a_breaker_refuses_at_once_and_says_when_to_come_back() {
    let gate = builder(4).breaker(true).policy(Policy::Block).build().unwrap();
    (0..20).for_each(|_| gate.try_acquire().unwrap().report(Signal::Invalid));
    (0..5).for_each(|_| gate.try_acquire().unwrap().report(Signal::Failed));
    let rejected = gate.acquire().await.unwrap_err();
    assert_eq!(rejected.reason(), Reason::Unavailable);
    assert!(rejected.retry_after().unwrap() >= secs(1));

    gate.note_health(true);
    gate.try_acquire().unwrap().report(Signal::Success);
    assert!(!gate.stats().unavailable);

    let without = Gate::new(4);
    (0..20).for_each(|_| without.try_acquire().unwrap().report(Signal::Unreachable));
}

//! Rates and costs.

use std::{sync::Mutex, time::Duration};

use futures_util::future::join_all;
use tidegate::{Gate, KeyRules, Policy, Rate, Reason, Request};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// The time of each start while eight callers always have work.
async fn starts_under_backlog(gate: &Gate, length: Duration) -> Vec<Duration> {
    let (begin, starts) = (Instant::now(), Mutex::new(Vec::new()));
    let caller = async || {
        while gate.request().deadline(begin + length).acquire().await.is_ok() {
            starts.lock().unwrap().push(begin.elapsed());
        }
    };
    join_all((0..8).map(|_| caller())).await;
    starts.into_inner().unwrap()
}

fn fullest_window(starts: &[Duration], period: Duration) -> u64 {
    let within = |(first, at): (usize, &Duration)| {
        starts.partition_point(|start| *start <= *at + period) - first
    };
    starts.iter().enumerate().map(within).max().unwrap() as u64
}

#[tokio::test(start_paused = true)]
async fn a_backlog_gets_99_percent_of_the_rate_and_no_window_passes_it() {
    let per_second = [3, 150, 399, 700, 1999, 33_333, 100_000].map(Rate::per_second);
    for rate in [Rate::per_minute(1), Rate::per_minute(61)].into_iter().chain(per_second) {
        let gate = builder(4).policy(Policy::Block).rate(rate).build().unwrap();
        let periods = (1000 / rate.count() as u32).clamp(2, 200);
        let starts = starts_under_backlog(&gate, rate.period() * periods).await;
        let burst = (rate.count() * 5 / rate.period().as_millis() as u64).max(1);
        assert!(
            starts.len() as f64 >= 0.99 * (rate.count() * u64::from(periods)) as f64,
            "{rate}: {}",
            starts.len()
        );
        assert!(fullest_window(&starts, rate.period()) <= rate.count() + burst, "{rate}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_fast_path_keeps_to_the_rate_too() {
    let gate = builder(4).rate(Rate::new(2000, ms(10))).burst(300).build().unwrap();
    let (begin, mut starts, mut rng) = (Instant::now(), Vec::new(), fastrand::Rng::with_seed(3));
    for _ in 0..400 {
        let tries = if rng.bool() { rng.usize(..60) } else { rng.usize(..900) };
        starts.extend((0..tries).filter(|_| gate.try_acquire().is_ok()).map(|_| begin.elapsed()));
        sleep(ms(1)).await;
    }
    assert!(gate.stats().hold_time.count() < starts.len() as u64 / 2, "most should skip the lock");
    assert!(fullest_window(&starts, ms(10)) <= 2300);
    assert!(fullest_window(&starts, ms(0)) <= 300);
}

#[tokio::test(start_paused = true)]
async fn applying_the_same_settings_refills_nothing() {
    let gate =
        builder(4).policy(Policy::Block).rate(Rate::per_minute(60)).burst(10).build().unwrap();
    let reapply = async {
        sleep(secs(30)).await;
        gate.apply(&gate.settings()).unwrap();
    };
    let (starts, ()) = tokio::join!(starts_under_backlog(&gate, secs(180)), reapply);
    assert_eq!(fullest_window(&starts, secs(60)), 70);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_for_the_rate_holds_no_slot_and_hands_its_timer_on() {
    let gate = builder(2).rate(Rate::per_second(1)).build().unwrap();
    let start = Instant::now();
    drop(gate.try_acquire().unwrap());
    let mut first = queue(gate.request());
    assert!(poll(&mut first).is_none());
    let second = tokio::spawn(queue(gate.request()));
    sleep(ms(500)).await;
    assert_eq!(gate.stats().in_flight, 0);
    drop(first);
    assert!(second.await.unwrap().is_ok());
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_start_beyond_the_wait_is_refused_at_once_with_the_time_to_come_back() {
    let gate = builder(9).rate(Rate::per_minute(3)).build().unwrap();
    drop(gate.try_acquire().unwrap());
    let _in_20_s = queue(gate.request());
    let rejected = gate.join().unwrap_err();
    assert_eq!(rejected.reason(), Reason::RateLimited);
    assert!((secs(40)..=secs(50)).contains(&rejected.retry_after().unwrap()));
}

#[test]
fn plain_threads_keep_to_the_rate_with_no_runtime() {
    let gate = builder(1).rate(Rate::per_second(200)).build().unwrap();
    let start = std::time::Instant::now();
    (0..11).for_each(|_| drop(gate.acquire_blocking().unwrap()));
    assert!(start.elapsed() >= ms(45));
}

#[tokio::test(start_paused = true)]
async fn settling_charges_what_a_call_really_cost() {
    for (actual, next_start) in [(1000, 1000), (3000, 3000), (400, 400)] {
        let gate = builder(4).cost_rate(Rate::per_minute(60_000)).cost_burst(1).build().unwrap();
        let start = Instant::now();
        let mut permit = gate.request().cost(1000).acquire().await.unwrap();
        assert!(gate.try_acquire().is_ok(), "a call that costs nothing is not paced");
        let next = tokio::spawn(queue(gate.request().cost(1000)));
        sleep(ms(100)).await;
        permit.settle(actual);
        drop(next.await.unwrap().unwrap());
        assert_eq!(start.elapsed(), ms(next_start));
        assert_eq!(reason(gate.request().cost(60_001).join()), Reason::TooLarge);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_that_overestimates_still_gets_its_quota() {
    let gate = builder(8).cost_rate(Rate::per_minute(60_000)).build().unwrap();
    let start = Instant::now();
    let work = async |_| {
        sleep(ms(1500)).await;
        tidegate::current().settle(1000);
        Ok::<_, ()>(())
    };
    let report = gate.fan_out(0..600, work).request(|_| gate.request().cost(2000)).await;
    assert_eq!(report.partial().len(), 600);
    assert!((secs(595)..secs(610)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_pace_and_holds_up_no_other() {
    let fast = KeyRules { rate: Some(Rate::per_second(10)), ..KeyRules::default() };
    let gate = builder(4).key_rate(Rate::per_second(1)).key_burst(2).key_rules("fast", fast);
    let (gate, begin) = (gate.build().unwrap(), Instant::now());
    let starts = async |call: Request| {
        let start = async || call.clone().acquire().await.map(|_| begin.elapsed().as_millis());
        join_all([(); 4].map(|()| start()))
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect::<Vec<_>>()
    };
    let of = |key| gate.request().key(key);
    let all = join_all([of("a"), of("b"), of("fast"), gate.request()].map(starts)).await;
    assert_eq!(all, [[0, 0, 1000, 2000], [0, 0, 1000, 2000], [0, 0, 100, 200], [0; 4]]);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_told_when_its_own_debt_is_paid_and_a_refund_lets_it_go() {
    let gate = builder(4).key_cost_rate(Rate::per_minute(600)).build().unwrap();
    let call = |key, cost| gate.request().key(key).cost(cost);
    assert_eq!(call("a", 601).acquire().await.unwrap_err().reason(), Reason::TooLarge);

    let mut permit = call("a", 100).acquire().await.unwrap();
    let waiter = call("a", 1).join().unwrap();
    permit.settle(600);
    let rejected = call("a", 1).acquire().await.unwrap_err();
    assert_eq!(rejected.reason(), Reason::RateLimited);
    assert!((60..=70).contains(&rejected.retry_after().unwrap().as_secs()));
    drop(call("b", 1).try_acquire().unwrap());

    let begin = Instant::now();
    permit.settle(0);
    drop(waiter.permit().await.unwrap());
    assert_eq!(begin.elapsed(), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn new_rules_for_a_key_refill_nothing_and_wrong_ones_change_nothing() {
    let gate = builder(4).key_rate(Rate::per_hour(1)).build().unwrap();
    let call = || gate.request().key("a").try_acquire();
    let rules = |rate| [("a".into(), KeyRules { rate: Some(rate), ..KeyRules::default() })];
    drop(call().unwrap());
    gate.set_key_rules(rules(Rate::per_second(1))).unwrap();
    let error = gate.set_key_rules(rules(Rate::per_second(0))).unwrap_err();
    assert_eq!(error.to_string(), "`key_rate` must be more than zero");
    assert!(call().is_err());
    sleep(Duration::from_secs(1)).await;
    drop(call().unwrap());
}

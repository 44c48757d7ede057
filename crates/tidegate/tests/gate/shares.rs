//! Keys share by what they use.

use std::{cell::Cell, time::Duration};

use futures_util::future::join_all;
use tidegate::{Gate, Permit, Rate, Reason, Request};
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::*;

/// Keeps each key backlogged for `time`, and returns the percentage of the whole that each used.
/// `call` makes one call of a key and returns what it used.
async fn percentages<const KEYS: usize>(
    time: Duration,
    request: impl Fn(usize) -> Request,
    call: impl AsyncFn(usize, Permit) -> u64,
) -> [f64; KEYS] {
    let used = [const { Cell::new(0) }; KEYS];
    let worker = async |n: usize| {
        loop {
            let (key, permit) = (n % KEYS, request(n % KEYS).key(n % KEYS).acquire().await);
            let amount = call(key, permit.unwrap()).await;
            used[key].set(used[key].get() + amount);
        }
    };
    timeout(time, join_all((0..KEYS * 60).map(worker))).await.unwrap_err();
    let whole: u64 = used.iter().map(Cell::get).sum();
    used.map(|used| 100.0 * used.get() as f64 / whole as f64)
}

#[track_caller]
fn assert_near<const KEYS: usize>(found: [f64; KEYS], wanted: [f64; KEYS]) {
    assert!(
        found.iter().zip(wanted).all(|(found, wanted)| (found - wanted).abs() < 2.0),
        "{found:?}"
    );
}

fn patient(limit: usize) -> tidegate::Builder {
    builder(limit).max_wait(secs(3600))
}

#[tokio::test(start_paused = true)]
async fn keys_get_equal_slot_time_when_their_calls_differ_thirtyfold() {
    let outer = patient(4).build().unwrap();
    let inner = [(); 3].map(|()| patient(4).within(&outer).build().unwrap());
    let call = async |key: usize, _permit| {
        sleep(ms([150, 4500, 900][key])).await;
        [150, 4500, 900][key]
    };
    let gates: [&dyn Fn(usize) -> Gate; 3] =
        [&|_| outer.clone(), &|_| inner[0].clone(), &|key| inner[key].clone()];
    for gate in gates {
        assert_near(percentages(secs(300), |key| gate(key).request(), call).await, [33.3; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn keys_get_equal_cost_as_settled_when_that_is_what_is_scarce() {
    let outer = patient(64).cost_rate(Rate::per_second(10_000)).build().unwrap();
    for gate in [outer.clone(), patient(64).within(&outer).build().unwrap()] {
        let call = async |key: usize, mut permit: Permit| {
            sleep(ms(200)).await;
            permit.settle([100, 3000, 500][key]);
            [100, 3000, 500][key]
        };
        let request = |key: usize| gate.request().cost([100, 3000, 4000][key]);
        assert_near(percentages(secs(120), request, call).await, [33.3; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_share_weighs_a_key() {
    let gate = patient(4).build().unwrap();
    let call = async |_, _permit| {
        sleep(ms(100)).await;
        1
    };
    let request = |key: usize| gate.request().share([3.0, 1.0][key]);
    assert_near(percentages(secs(60), request, call).await, [75.0, 25.0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_been_idle_has_no_credit() {
    let (gate, start) = (patient(2).build().unwrap(), Instant::now());
    let call = async |key: usize, permit| {
        sleep(ms(100)).await;
        drop(permit);
        let second = start.elapsed().as_secs();
        if key == 1 && second < 10 {
            sleep(secs(60 - second)).await;
        }
        u64::from(second >= 61)
    };
    assert_near(percentages(secs(70), |_| gate.request(), call).await, [50.0; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_light_key_is_served_beside_a_heavy_one_with_minute_long_calls_on_defaults() {
    let (gate, lost) = (Gate::new(4), Cell::new(0));
    let heavy = join_all((0..40).map(async |_| {
        loop {
            if let Ok(_permit) = gate.request().key("heavy").acquire().await {
                sleep(secs(60)).await;
            }
        }
    }));
    let light = join_all((0..200).map(async |n| {
        sleep(secs(7 + 97 * n)).await;
        match gate.request().key("light").acquire().await {
            Ok(_permit) => sleep(secs(60)).await,
            Err(_) => lost.set(lost.get() + 1),
        }
    }));
    tokio::select! { _ = heavy => {}, _ = light => {} }
    assert!(lost.get() <= 1, "{lost:?}");
}

#[tokio::test(start_paused = true)]
async fn a_paused_keys_waiters_give_up_their_places_first() {
    let gate = builder(1).queue(20).build().unwrap();
    let held = gate.try_acquire().unwrap();
    gate.pause_key_for("paused", secs(20));
    let join = |key: &str| gate.request().key(key).join().map(tidegate::Turn::permit);
    let _paused: Vec<_> = (0..20).map(|_| join("paused").unwrap()).collect();
    let others: Vec<_> = (0..20).map(|_| join("other").unwrap()).collect();
    assert_eq!(join("paused").err().unwrap().reason(), Reason::QueueFull);
    drop(held);
    for other in others {
        drop(other.await.unwrap());
    }
}

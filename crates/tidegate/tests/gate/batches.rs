//! A long fan-out runs item after item in the same tasks. Nothing of that may show.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use futures_util::StreamExt;
use tidegate::{Gate, Policy, Rate};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// Starts a batch of 10 ms calls, which must all get done.
fn batch(gate: &Gate, items: usize, dependency: &Dependency) -> tokio::task::JoinHandle<()> {
    let dependency = dependency.clone();
    let fan_out = gate.fan_out(0..items, move |_| {
        let call = dependency.call(ms(10));
        async move {
            call.await;
            Ok::<_, Infallible>(())
        }
    });
    tokio::spawn(async move { assert_eq!(fan_out.await.all().unwrap().len(), items) })
}

#[tokio::test(start_paused = true)]
async fn another_caller_waits_behind_one_item_and_not_behind_the_batch() {
    let (gate, dependency) = (gate(1, Policy::Block), Dependency::default());
    let batch = batch(&gate, 100, &dependency);
    sleep(ms(55)).await;
    drop(gate.acquire().await.unwrap());
    assert_eq!(dependency.calls(), 7);

    batch.await.unwrap();
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.left, stats.hold_time.count()), (101, 0, 101));
    assert!(stats.queue_delay.max() <= ms(15) && stats.hold_time.max() == ms(10), "{stats:?}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_follows_the_limit_down_and_up_and_stops_for_a_pause() {
    let (gate, dependency) = (gate(8, Policy::Block), Dependency::default());
    let batch = batch(&gate, 1000, &dependency);
    sleep(ms(25)).await;
    for limit in [2, 20] {
        gate.set_limit(limit);
        sleep(ms(10)).await;
        assert_eq!(dependency.running(), limit);
    }
    gate.pause_for(secs(1));
    sleep(ms(10)).await;
    assert_eq!(dependency.running(), 0);
    batch.await.unwrap();
    assert_eq!(dependency.peak(), 20);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_to_the_rate() {
    let gate = builder(1).rate(Rate::per_second(50)).build().unwrap();
    let start = Instant::now();
    batch(&gate, 101, &Dependency::default()).await.unwrap();
    assert!((ms(2000)..ms(2030)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_holders_age_is_that_of_its_item() {
    let gate = gate(1, Policy::Block);
    let _batch = batch(&gate, 100, &Dependency::default());
    sleep(ms(57)).await;
    assert_eq!(gate.holders().iter().map(|holder| holder.age).collect::<Vec<_>>(), [ms(7)]);
}

#[tokio::test(start_paused = true)]
async fn what_an_item_keeps_of_itself_does_not_reach_the_next() {
    let gate = builder(1).cost_rate(Rate::per_second(10)).build().unwrap();
    let (earlier, start) = (Arc::new(Mutex::new(None)), Instant::now());
    let work = move |_| {
        let earlier: Option<tidegate::Current> =
            earlier.lock().unwrap().replace(tidegate::current());
        earlier.inspect(|ended| ended.settle(1000));
        async {
            sleep(ms(1)).await;
            Ok::<_, Infallible>(())
        }
    };
    gate.fan_out(0..10, work).await.all().unwrap();
    drop(gate.request().cost(1).acquire().await.unwrap());
    assert_eq!(start.elapsed(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn a_busy_gate_with_room_starts_every_item_at_once() {
    let (gate, dependency) = (gate(5000, Policy::Block), Dependency::default());
    drop(hold(&gate, 5000));
    let start = Instant::now();
    batch(&gate, 5000, &dependency).await.unwrap();
    assert_eq!((start.elapsed(), dependency.peak()), (ms(10), 5000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn batches_and_single_calls_on_real_threads_never_pass_the_limit() {
    const ITEMS: usize = 30_000;
    let (gate, dependency) = (gate(3, Policy::Block), Dependency::default());
    let visit = async |dependency: Dependency, item: usize| {
        let _visit = dependency.enter();
        if !item.is_multiple_of(3) {
            tokio::task::yield_now().await;
        }
        Ok::<_, Infallible>(item)
    };
    let batch = || {
        let dependency = dependency.clone();
        let outcomes = gate.fan_out(0..ITEMS, move |item| visit(dependency.clone(), item)).stream();
        outcomes.fold(0, async |sum, (index, outcome)| {
            assert!(matches!(outcome, tidegate::Outcome::Done(item) if item == index));
            sum + index
        })
    };
    let singles = async {
        for item in 0..1000 {
            gate.call(visit(dependency.clone(), item)).await.unwrap().unwrap();
        }
    };
    let (first, second, ()) = tokio::join!(batch(), batch(), singles);
    assert_eq!([first, second, batch().await], [ITEMS * (ITEMS - 1) / 2; 3]);
    assert!(dependency.peak() <= 3);
    assert_eq!([gate.stats().admitted as usize, dependency.calls()], [3 * ITEMS + 1000; 2]);
    assert_idle(&gate);
}

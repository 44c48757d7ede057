//! Waits end on time, whoever else is or is not being polled, on whatever clock.

use std::{sync::LazyLock, time::Duration};

use futures_util::future::join_all;
use tidegate::{Gate, Policy, Rate, Reason};
use tokio::{
    runtime::{Builder, Runtime},
    time::{Instant, sleep},
};

use crate::fixtures::*;

fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_waiter_ends_at_its_own_time() {
    let gate = gate(1, Policy::Timeout(ms(100)));
    let (_held, start) = (gate.try_acquire().unwrap(), Instant::now());
    let wait = async |(arrives, timeout)| {
        sleep(ms(arrives)).await;
        let reason = reason(gate.request().timeout(ms(timeout)).acquire().await);
        (start.elapsed().as_millis(), reason)
    };
    let ends = join_all([(0, 50), (10, 500), (20, 10), (30, 60), (70, 500)].map(wait)).await;
    let (deadline, timeout) = (Reason::Deadline, Reason::Timeout);
    assert_eq!(
        ends,
        [(50, deadline), (110, timeout), (30, deadline), (90, deadline), (170, timeout)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_waiter_that_is_never_polled_again_delays_nobodys_timeout() {
    let gate = gate(1, Policy::Timeout(ms(100)));
    let held = gate.try_acquire().unwrap();
    let mut forgotten = gate.acquire();
    assert!(poll(&mut forgotten).is_none());
    drop(held);

    let start = Instant::now();
    assert_eq!(reason(gate.acquire().await), Reason::Timeout);
    assert_eq!(start.elapsed(), ms(100));
    drop(forgotten);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn an_admitted_waiter_leaves_no_timer_behind() {
    let gate = Gate::new(1);
    let held = gate.try_acquire().unwrap();
    let mut waiter = gate.acquire();
    assert!(poll(&mut waiter).is_none());
    drop(held);
    drop(waiter.await.unwrap());

    // With any timer set, the paused clock would jump to it while this waits for a thread.
    let (start, (sender, receiver)) = (Instant::now(), tokio::sync::oneshot::channel());
    let idle = tokio::spawn(receiver);
    tokio::task::yield_now().await;
    std::thread::spawn(|| sender.send(()));
    idle.await.unwrap().unwrap();
    assert_eq!(start.elapsed(), Duration::ZERO);
}

#[test]
fn a_waiter_does_not_depend_on_another_runtimes_timer() {
    let gate = gate(1, Policy::Timeout(ms(100)));
    let _held = gate.try_acquire().unwrap();
    let (undriven, mut stranded) = (paused_runtime(), gate.acquire());
    assert!(undriven.block_on(async { poll(&mut stranded) }).is_none());
    assert_eq!(reason(paused_runtime().block_on(gate.acquire())), Reason::Timeout);
}

#[test]
fn a_static_gate_outlives_runtimes_whose_clocks_disagree() {
    static GATE: LazyLock<Gate> =
        LazyLock::new(|| builder(1).rate(Rate::per_second(100)).max_wait(ms(50)).build().unwrap());
    for ahead in [3600, 0] {
        paused_runtime().block_on(async {
            sleep(secs(ahead)).await;
            drop(GATE.acquire().await.unwrap());
            let (_held, start) = (GATE.acquire().await.unwrap(), Instant::now());
            assert_eq!(reason(GATE.acquire().await), Reason::Timeout);
            assert_eq!(start.elapsed(), ms(50));
        });
    }
    let _held = GATE.acquire_blocking().unwrap();
    assert_eq!(reason(GATE.acquire_blocking()), Reason::Timeout);
}

#[tokio::test]
async fn the_longest_durations_suit_threads_and_batches_too() {
    let gate = builder(1).max_wait(Duration::MAX).build().unwrap();
    let longest = || gate.request().timeout(Duration::MAX).max_wait(Duration::MAX);
    let held = gate.try_acquire().unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| drop(longest().acquire_blocking().unwrap()));
        while gate.stats().queued == 0 {
            std::thread::yield_now();
        }
        drop(held);
    });
    let batch = gate.fan_out(0..3, async |item| Ok::<_, ()>(item)).timeout(Duration::MAX);
    assert_eq!(batch.request(|_| longest()).await.all().unwrap(), [0, 1, 2]);
    longest().scope(async |scope| scope.spawn(async {}).await.unwrap().await.unwrap()).await;
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_mean_for_ever() {
    let gate = builder(1)
        .max_wait(Duration::MAX)
        .rate(Rate::new(u64::MAX, Duration::MAX))
        .call_timeout(Duration::MAX)
        .build()
        .unwrap();
    drop(gate.request().timeout(Duration::MAX).spawn(sleep(secs(1))).await.unwrap());
    gate.pause_for(Duration::MAX);
    gate.pause_key_for("key", Duration::MAX);
    assert_eq!(reason(gate.request().key("key").try_acquire()), Reason::Paused);
    let wait = gate.request().timeout(Duration::MAX).acquire();
    assert!(tokio::time::timeout(secs(86_400), wait).await.is_err());
    assert_eq!(gate.shutdown(Duration::MAX).await.still_running, 0);
}

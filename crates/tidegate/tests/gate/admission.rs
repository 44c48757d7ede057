//! The limit itself.

use futures_util::future::join_all;
use tidegate::{Gate, Policy, Reason, Rejected};
use tokio::time::sleep;

use crate::fixtures::*;

async fn burst(gate: &Gate, calls: usize) -> (Dependency, Vec<Result<(), Rejected>>) {
    let dependency = Dependency::default();
    let call = async || {
        let _permit = gate.acquire().await?;
        dependency.call(ms(100)).await;
        Ok(())
    };
    let results = join_all((0..calls).map(|_| call())).await;
    (dependency, results)
}

#[tokio::test(start_paused = true)]
async fn twelve_calls_at_a_shedding_gate_of_four() {
    let gate = gate(4, Policy::Shed);
    let (dependency, results) = burst(&gate, 12).await;
    assert_eq!(results.iter().filter(|result| result.is_err()).count(), 8);
    assert_eq!((dependency.calls(), dependency.peak()), (4, 4));
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.rejected, stats.peak, stats.available), (4, 8, 4, 4));
    assert_eq!(stats.rejected_by_reason[Reason::Full], 8);
}

#[tokio::test(start_paused = true)]
async fn two_hundred_calls_at_a_blocking_gate_of_eight() {
    let gate = gate(8, Policy::Block);
    let (dependency, results) = burst(&gate, 200).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!((dependency.calls(), dependency.peak()), (200, 8));
    let stats = gate.stats();
    assert_eq!((stats.hold_time.count(), stats.hold_time.mean()), (200, ms(100)));
    assert_eq!((stats.queue_delay.count(), stats.queue_delay.max()), (200, ms(2400)));
    assert_idle(&gate);
}

#[test]
fn threads_and_tasks_share_one_limit_and_every_admission_is_counted() {
    const EACH: u64 = 20_000;
    let (gate, dependency) = (gate(3, Policy::Block), Dependency::default());
    std::thread::scope(|threads| {
        for weight in [1, 1, 2] {
            let (gate, dependency) = (&gate, &dependency);
            threads.spawn(move || {
                for _ in 0..EACH {
                    let _permit = gate.request().weight(weight).acquire_blocking().unwrap();
                    let _visits: Vec<_> = (0..weight).map(|_| dependency.enter()).collect();
                }
            });
        }
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            for _ in 0..EACH {
                let _permit = gate.acquire().await.unwrap();
                let _visit = dependency.enter();
            }
        });
    });
    assert!(dependency.peak() <= 3);
    assert_eq!(gate.stats().admitted, 4 * EACH);
    assert_idle(&gate);
}

#[test]
fn the_fast_path_keeps_exact_counts_and_the_peak() {
    let gate = Gate::new(10);
    make_busy(&gate);
    let held = hold(&gate, 7);
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.in_flight, stats.peak, stats.available), (2007, 7, 7, 3));
    let rest = hold(&gate, 3);
    assert_eq!(reason(gate.try_acquire()), Reason::Full);
    drop((held, rest));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_busy_gate_times_a_sample_of_holds_and_then_all_again() {
    let gate = Gate::new(1);
    for _ in 0..50 {
        make_busy(&gate);
    }
    let sampled = gate.stats().hold_time.count() + 1;
    assert!((1000..1200).contains(&sampled), "{sampled}");
    // This one is timed, and leaves the fast path open again.
    drop(gate.try_acquire());
    sleep(secs(1)).await;
    for _ in 0..100 {
        drop(gate.try_acquire());
    }
    assert_eq!(gate.stats().hold_time.count(), sampled + 100);
}

#[test]
fn what_can_never_fit_is_refused_at_once_and_blocks_nobody() {
    let gate = builder(4).policy(Policy::Block).max_bytes(100).build().unwrap();
    for request in
        [gate.request().weight(5), gate.request().weight(usize::MAX), gate.request().bytes(101)]
    {
        let rejected = request.acquire_blocking().unwrap_err();
        assert_eq!((rejected.reason(), rejected.retry_after()), (Reason::TooLarge, None));
    }
    let _held = gate.try_acquire().unwrap();
    let (mut heavy, mut light) = (queue(gate.request().weight(4)), queue(gate.request()));
    gate.set_limit(3);
    assert_eq!(reason(poll(&mut heavy).unwrap()), Reason::TooLarge);
    assert!(poll(&mut light).unwrap().is_ok());
}

#[test]
fn a_weight_of_zero_still_takes_a_slot() {
    let gate = Gate::new(1);
    let _held = gate.request().weight(0).try_acquire().unwrap();
    assert_eq!(reason(gate.request().weight(0).try_acquire()), Reason::Full);
}

#[test]
fn lowering_the_limit_forgets_no_running_work_and_raising_it_admits_at_once() {
    let gate = gate(10, Policy::Block);
    make_busy(&gate);
    let mut held = hold(&gate, 10);
    let mut waiters: Vec<_> = (0..5).map(|_| queue(gate.request())).collect();
    gate.set_limit(2);
    while held.len() > 1 {
        assert!(poll(&mut waiters[0]).is_none(), "entered beside {}", held.len());
        held.pop();
    }
    held.push(poll(&mut waiters.remove(0)).unwrap().unwrap());
    assert!(poll(&mut waiters[0]).is_none());
    gate.set_limit(6);
    held.extend(waiters.iter_mut().map(|waiter| poll(waiter).unwrap().unwrap()));
    gate.close();
    gate.set_limit(100);
    assert_eq!(reason(gate.try_acquire()), Reason::Closed);
}

#[test]
fn closing_refuses_waiters_and_newcomers_and_keeps_running_calls() {
    let gate = gate(1, Policy::Block);
    let held = gate.try_acquire().unwrap();
    let mut waiter = queue(gate.request());
    gate.close();
    assert_eq!(reason(poll(&mut waiter).unwrap()), Reason::Closed);
    assert_eq!(gate.acquire_blocking().unwrap_err().retry_after(), None);
    assert_eq!(gate.stats().in_flight, 1);
    drop(held);
    assert_idle(&gate);
}

#[test]
fn permits_outlive_their_gate_and_cross_threads() {
    let gate = Gate::new(2);
    make_busy(&gate);
    let mut permits = hold(&gate, 2);
    drop(gate);
    permits[0].label("still usable");
    assert_eq!(format!("{:?}", permits[1]), r#"Permit { gate: "default", weight: 1 }"#);
    std::thread::spawn(move || drop(permits)).join().unwrap();
}

#[tokio::test]
async fn a_loop_on_a_free_gate_lets_a_ticker_run_and_is_never_told_it_is_full() {
    let gate = gate(1, Policy::Shed);
    let ticker = tokio::spawn(async {
        let mut interval = tokio::time::interval(ms(10));
        for _ in 0..5 {
            interval.tick().await;
        }
    });
    let looping = tokio::spawn(async move {
        for _ in 0..100_000_000 {
            if ticker.is_finished() {
                return;
            }
            drop(gate.acquire().await.unwrap());
        }
        panic!("the ticker was starved");
    });
    looping.await.unwrap();
}

//! The queue: its order, its bounds, and waiters that leave.

use std::sync::{Arc, Barrier, Mutex};

use futures_util::future::join_all;
use tidegate::{Order, Policy, Reason};
use tokio::{task::yield_now, time::sleep};

use crate::fixtures::*;

#[test]
fn waiters_are_served_in_arrival_order() {
    let gate = gate(1, Policy::Block);
    let held = gate.try_acquire().unwrap();
    let waiters = (0..5).map(|serial| (serial, queue(gate.request()))).rev().collect();
    assert_eq!(served_order(held, waiters), [4, 3, 2, 1, 0]);
}

#[test]
fn a_heavy_waiter_is_passed_by_nobody() {
    let gate = gate(4, Policy::Block);
    make_busy(&gate);
    let mut held = hold(&gate, 4);
    let (mut heavy, mut light) = (queue(gate.request().weight(4)), queue(gate.request()));
    while held.pop().is_some() {
        assert_eq!(reason(gate.try_acquire()), Reason::Full);
        assert!(poll(&mut light).is_none());
    }
    assert!(poll(&mut heavy).unwrap().is_ok());
}

#[test]
fn a_release_that_races_a_cancel_always_reaches_the_next_waiter() {
    const ROUNDS: usize = 100_000;
    // Many gates in each race, so that two threads on a loaded machine still meet.
    const AT_ONCE: usize = 500;
    let gates: Vec<_> = (0..AT_ONCE).map(|_| gate(1, Policy::Block)).collect();
    for _ in 0..ROUNDS / AT_ONCE {
        let held: Vec<_> = gates.iter().map(|gate| gate.try_acquire().unwrap()).collect();
        let [cancelled, next] =
            [(); 2].map(|()| gates.iter().map(|gate| queue(gate.request())).collect::<Vec<_>>());
        let start = Barrier::new(2);
        std::thread::scope(|threads| {
            threads.spawn(|| (start.wait(), drop(held)));
            start.wait();
            drop(cancelled);
        });
        assert!(next.into_iter().all(|mut waiter| poll(&mut waiter).unwrap().is_ok()));
    }
    gates.iter().for_each(assert_idle);
}

#[tokio::test]
async fn turns_rotate() {
    let (gate, order) = (gate(1, Policy::Block), Mutex::new(String::new()));
    let take_turns = async |name| {
        for _ in 0..3 {
            let _permit = gate.acquire().await.unwrap();
            order.lock().unwrap().push(name);
            yield_now().await;
        }
    };
    join_all(['a', 'b', 'c'].map(take_turns)).await;
    assert_eq!(*order.lock().unwrap(), "abcabcabc");
}

#[tokio::test(start_paused = true)]
async fn timeouts_errors_panics_and_drops_leave_exactly_the_limit() {
    let gate = gate(3, Policy::Timeout(ms(10)));
    for _ in 0..100 {
        let holders = hold(&gate, 3).into_iter().enumerate().map(|(ending, permit)| {
            tokio::spawn(async move {
                let _permit = permit;
                sleep(ms(20)).await;
                match ending {
                    0 => Err("failed"),
                    1 => std::panic::resume_unwind(Box::new("panicked")),
                    _ => Ok(()),
                }
            })
        });
        let holders: Vec<_> = holders.collect();
        for result in join_all((0..4).map(|_| gate.acquire())).await {
            assert_eq!(reason(result), Reason::Timeout);
        }
        join_all(holders).await;
        assert_idle(&gate);
    }
}

#[test]
fn the_queue_is_bounded_by_count_and_by_bytes() {
    let gate = builder(1).policy(Policy::Block).queue(2).max_bytes(100).build().unwrap();
    let held = gate.request().bytes(40).try_acquire().unwrap();
    let first = queue(gate.request().bytes(40));
    assert_eq!(reason(gate.request().bytes(21).join()), Reason::Bytes);
    let second = queue(gate.request().bytes(20));
    assert_eq!(reason(gate.join()), Reason::QueueFull);
    assert_eq!(gate.stats().bytes, 100);
    drop((first, second, held));
    assert_eq!(gate.stats().left, 2);
    assert_idle(&gate);
}

#[tokio::test]
async fn the_default_queue_takes_1024_and_a_blocking_gates_has_no_bound() {
    for (policy, refused) in [(Policy::Timeout(secs(30)), 976), (Policy::Block, 0)] {
        let gate = gate(1, policy);
        let _held = gate.try_acquire().unwrap();
        let turns: Vec<_> = (0..2000).map(|_| gate.join()).collect();
        assert_eq!(turns.iter().filter(|turn| turn.is_err()).count(), refused);
    }
}

#[test]
fn higher_priority_goes_first_and_displaces_the_lowest_from_a_full_queue() {
    let gate = builder(1).policy(Policy::Block).queue(3).build().unwrap();
    let held = gate.try_acquire().unwrap();
    let with = |priority| queue(gate.request().priority(priority));
    let (older, mut newer, middle) = (with(-1), with(-1), with(0));
    assert_eq!(reason(gate.request().priority(-1).join()), Reason::QueueFull);
    let urgent = with(i32::MAX);
    assert_eq!(reason(poll(&mut newer).unwrap()), Reason::Displaced);
    let waiters = vec![("low", older), ("middle", middle), ("urgent", urgent)];
    assert_eq!(served_order(held, waiters), ["urgent", "middle", "low"]);
}

#[tokio::test(start_paused = true)]
async fn auto_order_turns_round_only_while_callers_give_up() {
    for patience in [ms(25), secs(300)] {
        let gate = builder(1).policy(Policy::Block).order(Order::Auto).build().unwrap();
        let order_after = async |leavers: usize, calm| {
            let held = gate.try_acquire().unwrap();
            let leaving: Vec<_> = (0..leavers).map(|_| queue(gate.request())).collect();
            sleep(patience).await;
            drop(leaving);
            sleep(calm).await;
            served_order(held, (1..=3).map(|serial| (serial, queue(gate.request()))).collect())
        };
        assert_eq!(order_after(1, ms(0)).await, [1, 2, 3], "one caller leaving is no overload");
        assert_eq!(order_after(10, ms(0)).await, [3, 2, 1]);
        assert_eq!(order_after(10, patience * 4).await, [1, 2, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn hints_follow_the_queue_and_are_spread_out() {
    let gate = builder(2).queue(20).build().unwrap();
    let timed = gate.try_acquire().unwrap();
    sleep(secs(1)).await;
    drop(timed);
    let _held = hold(&gate, 2);
    let hint = || gate.try_acquire().unwrap_err().retry_after().unwrap();
    assert!((ms(500)..=ms(750)).contains(&hint()));

    let _waiters: Arc<[_]> = (0..19).map(|_| queue(gate.request())).collect();
    let hints: std::collections::BTreeSet<_> = (0..100).map(|_| hint()).collect();
    assert!(hints.len() > 90);
    assert!(*hints.first().unwrap() >= secs(10) && *hints.last().unwrap() <= secs(15));
}

#[tokio::test(start_paused = true)]
async fn a_busy_gate_keeps_order_counts_and_timeouts_whenever_its_waiters_look() {
    let gate = gate(200, Policy::Timeout(ms(100)));
    make_busy(&gate);
    let held = hold(&gate, 200);
    let mut waiters: Vec<_> = (0..300).map(|_| queue(gate.request())).collect();
    assert!(waiters.iter_mut().all(|waiter| poll(waiter).is_none()));
    drop(held);

    // Fifty were granted a slot and never look. Newcomers then take their places in the engine.
    let (mut unserved, mut served) = (waiters.split_off(250), waiters.split_off(50));
    drop(waiters);
    unserved.extend((0..250).map(|_| queue(gate.request())));
    let permits: Vec<_> = served.iter_mut().map(|waiter| poll(waiter).unwrap().unwrap()).collect();
    assert!(join_all(unserved).await.into_iter().all(|answer| reason(answer) == Reason::Timeout));

    drop(permits);
    assert_idle(&gate);
    let stats = gate.stats();
    assert_eq!((stats.peak, stats.rejected, stats.admitted + stats.left), (200, 300, 2450));
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_sends_nobody_away_for_longer_than_it_can_last() {
    for (policy, most) in [(Policy::Timeout(secs(20)), secs(20)), (Policy::Block, secs(60))] {
        let gate = gate(1, policy);
        gate.call(sleep(secs(10))).await.unwrap();
        let _held = gate.try_acquire().unwrap();
        let _waiters: Vec<_> = (0..100).map(|_| queue(gate.request())).collect();
        let hint = gate.try_acquire().unwrap_err().retry_after().unwrap();
        assert!((most..=most + secs(10)).contains(&hint), "{hint:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_on_a_busy_gate_is_not_charged_to_the_next_call() {
    let gate = gate(1, Policy::Block);
    make_busy(&gate);
    let slow = gate.try_acquire().unwrap();
    let waiter = tokio::spawn(gate.request().timeout(secs(60)).acquire());
    tokio::time::sleep(secs(10)).await;
    drop(slow);
    drop(waiter.await.unwrap().unwrap());
    let stats = gate.stats();
    assert_eq!((stats.queue_delay.max(), stats.hold_time.max()), (secs(10), secs(0)));
}

//! Calls that do not end, and waits that the gate cannot see the cause of.

use std::{future::pending, sync::mpsc};

use tidegate::{Gate, Outcome, Reason};
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::*;

/// A gate that knows that its calls take a tenth of a second.
async fn taught(limit: usize) -> Gate {
    let gate = Gate::new(limit);
    gate.fan_out(0..10, |_| sleep(ms(100))).infallible().await.all().unwrap();
    gate
}

#[tokio::test(start_paused = true)]
async fn hung_calls_whose_callers_left_lose_their_slots_and_run_on() {
    for is_busy in [false, true] {
        let (gate, dependency) = (taught(4).await, Dependency::default());
        if is_busy {
            make_busy(&gate);
        }
        for _ in 0..4 {
            assert!(timeout(secs(1), gate.call(dependency.call(secs(500)))).await.is_err());
        }
        sleep(secs(50)).await;
        let hint = gate.try_acquire().unwrap_err().retry_after().unwrap();
        assert!(hint > secs(5), "{hint:?}");

        sleep(secs(10)).await;
        let (stats, holders) = (gate.stats(), gate.holders());
        assert_eq!((stats.available, stats.released_unseen, dependency.running()), (4, 4, 4));
        assert_eq!(Vec::from_iter(holders.iter().map(|holder| holder.weight)), [0; 4]);

        sleep(secs(500)).await;
        assert_idle(&gate);
        // They ended after all, so a call as long is not taken for hung again.
        drop(gate.spawn(dependency.call(secs(500))).await.unwrap());
        sleep(secs(499)).await;
        assert_eq!(gate.stats().in_flight, 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_waited_for_or_detached_is_never_taken_for_hung() {
    let gate = taught(2).await;
    let _awaited = gate.spawn(pending::<()>()).await.unwrap();
    gate.spawn(pending::<()>()).await.unwrap().detach();
    sleep(secs(100_000)).await;
    assert_eq!(gate.stats().in_flight, 2);
}

#[tokio::test(start_paused = true)]
async fn a_hung_blocking_closure_loses_its_slot_too() {
    let (gate, (latch, released)) = (taught(1).await, mpsc::channel::<()>());
    drop(gate.spawn_blocking(move || released.recv()).await.unwrap());
    tokio::time::advance(secs(61)).await;
    gate.idle().await;
    assert_eq!(gate.stats().released_unseen, 1);
    drop(latch);
}

#[tokio::test(start_paused = true)]
async fn a_batch_under_a_permit_held_by_hand_does_not_wait_for_ever() {
    let (gate, dependency) = (taught(1).await, Dependency::default());
    let (_held, start) = (gate.acquire().await.unwrap(), Instant::now());
    let report = gate.fan_out(0..100, |_| dependency.call(secs(1))).infallible().in_place().await;
    let timed_out = |it: &Outcome<_, _, _>| matches!(it, Outcome::Rejected(_, why) if why.reason() == Reason::Timeout);
    assert!(report.len() == 100 && report.iter().all(timed_out));
    let spawned = gate.scope(async |scope| scope.spawn(dependency.call(secs(1))).await).await;
    assert_eq!((reason(spawned), dependency.calls()), (Reason::Timeout, 0));
    assert!((secs(60)..secs(125)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

//! A call's own deadline.

use tidegate::{Gate, Policy, Reason};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// A gate that has seen its calls take a second.
async fn seasoned() -> Gate {
    let gate = gate(1, Policy::Block);
    for _ in 0..10 {
        let _permit = gate.try_acquire().unwrap();
        sleep(secs(1)).await;
    }
    gate
}

#[tokio::test(start_paused = true)]
async fn a_passed_deadline_is_refused_at_a_free_gate() {
    let (gate, dependency) = (Gate::new(1), Dependency::default());
    for _quiet_then_busy in 0..2 {
        for request in [gate.request().deadline(Instant::now()), gate.request().timeout(ms(0))] {
            assert_eq!(reason(request.clone().try_acquire()), Reason::Deadline);
            assert_eq!(reason(request.spawn(dependency.call(ms(1))).await), Reason::Deadline);
        }
        make_busy(&gate);
    }
    assert_eq!(dependency.calls(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_free_gate_never_refuses_on_a_guess() {
    assert!(seasoned().await.request().timeout(ms(1)).acquire().await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn behind_a_queue_a_call_that_cannot_finish_is_refused_on_arrival() {
    let gate = seasoned().await;
    let _held = gate.try_acquire().unwrap();
    let _ahead: Vec<_> = (0..5).map(|_| queue(gate.request())).collect();
    assert_eq!(reason(gate.request().timeout(secs(5)).join()), Reason::Deadline);
    drop(queue(gate.request().timeout(secs(7))));
    drop(queue(gate.request().timeout(secs(2)).priority(1)));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_not_started_only_to_be_thrown_away() {
    let gate = seasoned().await;
    let held = gate.try_acquire().unwrap();
    let (doomed, next) = (queue(gate.request().timeout(ms(1500))), queue(gate.request()));
    sleep(secs(1)).await;
    drop(held);
    assert_eq!(reason(doomed.await), Reason::Deadline);
    assert!(next.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_grant_that_is_collected_too_late_is_passed_on() {
    let gate = gate(1, Policy::Block);
    let held = gate.try_acquire().unwrap();
    let (slow, next) = (queue(gate.request().timeout(secs(1))), queue(gate.request()));
    drop(held);
    sleep(secs(2)).await;
    assert_eq!(reason(slow.await), Reason::Deadline);
    assert!(next.await.is_ok());
    assert_eq!(gate.stats().admitted, 2);
}

//! Pauses.

use futures_util::future::join_all;
use tidegate::{Gate, Policy, Reason};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

#[tokio::test(start_paused = true)]
async fn waiters_that_cannot_outlast_a_pause_are_refused_at_once() {
    let gate = Gate::new(1);
    make_busy(&gate);
    let (held, start) = (gate.try_acquire().unwrap(), Instant::now());
    let (hurried, patient) = (queue(gate.request().timeout(secs(5))), queue(gate.request()));
    gate.pause_for(secs(10));
    gate.pause_for(secs(1));
    drop(held);

    let rejected = hurried.await.unwrap_err();
    assert_eq!((rejected.reason(), start.elapsed()), (Reason::Paused, ms(0)));
    assert!((secs(10)..=secs(15)).contains(&rejected.retry_after().unwrap()));
    assert_eq!(reason(gate.request().max_wait(secs(9)).join()), Reason::Paused);
    assert_eq!(gate.stats().paused_for, Some(secs(10)));
    assert!(patient.await.is_ok());
    assert_eq!(start.elapsed(), secs(10));
}

#[tokio::test(start_paused = true)]
async fn calls_resume_one_by_one() {
    for by_key in [false, true] {
        let (gate, start) = (gate(4, Policy::Block), Instant::now());
        if by_key {
            gate.pause_key_for("a", secs(10))
        } else {
            gate.pause_for(secs(10))
        }
        let call = async || {
            let _permit = gate.request().key("a").acquire().await.unwrap();
            let started = start.elapsed().as_millis();
            sleep(secs(5)).await;
            started
        };
        assert_eq!(join_all((0..4).map(|_| call())).await, [10_000, 10_250, 10_500, 10_750]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_key_holds_up_no_other() {
    let gate = Gate::new(1);
    let permit = gate.request().key("a").try_acquire().unwrap();
    let (mut same, other) = (queue(gate.request().key("a")), queue(gate.request().key("b")));
    permit.pause_key_for(secs(10));
    drop(permit);
    drop(other.await.unwrap());
    assert!(poll(&mut same).is_none());
    assert!(gate.try_acquire().is_ok());
    assert_eq!(reason(gate.request().key("a").try_acquire()), Reason::Paused);
    assert!(same.await.is_ok());
}

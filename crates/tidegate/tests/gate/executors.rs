//! Time works with no tokio: under another executor, and on plain threads.
//!
//! These run on the real clock, so they check that waits end and are not cut short, and no more.

use std::time::Instant;

use futures_executor::block_on;
use tidegate::{Gate, Permit, Policy, Rate, Reason, Rejected};

use crate::fixtures::*;

type Acquire = fn(&Gate) -> Result<Permit, Rejected>;

const WAYS: [Acquire; 2] = [|gate| block_on(gate.acquire()), Gate::acquire_blocking];

#[test]
fn a_wait_times_out() {
    for acquire in WAYS {
        let gate = gate(1, Policy::Timeout(ms(20)));
        let (_held, start) = (gate.try_acquire().unwrap(), Instant::now());
        assert_eq!(reason(acquire(&gate)), Reason::Timeout);
        assert!(start.elapsed() >= ms(20));
    }
}

#[test]
fn a_rate_and_a_pause_let_calls_start_in_their_time() {
    for acquire in WAYS {
        let (gate, start) =
            (builder(9).rate(Rate::per_second(50)).build().unwrap(), Instant::now());
        gate.pause_for(ms(20));
        (0..3).for_each(|_| drop(acquire(&gate).unwrap()));
        assert!(start.elapsed() >= ms(20 + 2 * 20 - 10));
    }
}

#[test]
fn nobody_waits_for_a_waiter_that_is_never_polled() {
    for acquire in WAYS {
        let gate = builder(10).rate(Rate::per_second(50)).policy(Policy::Block).build().unwrap();
        let _first = gate.try_acquire().unwrap();
        let _never_polled = gate.join().unwrap();
        let _third = acquire(&gate).unwrap();
        assert_eq!(gate.stats().in_flight, 3);
    }
}

#[tokio::test(start_paused = true)]
async fn nor_on_a_paused_clock() {
    let gate = builder(10).rate(Rate::per_second(1)).policy(Policy::Block).build().unwrap();
    let (_first, start) = (gate.try_acquire().unwrap(), tokio::time::Instant::now());
    let _never_polled = gate.join().unwrap();
    drop(gate.acquire().await.unwrap());
    assert_eq!(start.elapsed(), secs(2));
}

//! The one rule for work that cannot be seen to end.

use std::time::Duration;

use tidegate::{Abandon, Gate, Policy, Request, Signal};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

async fn run(request: Request, length: Duration, signal: Signal) {
    let permit = request.acquire().await.unwrap();
    sleep(length).await;
    permit.report(signal);
}

/// How long a slot is held in all, if its call is lost from sight at `age`.
async fn held_for(gate: &Gate, request: Request, age: Duration) -> Duration {
    let (permit, start) = (request.acquire().await.unwrap(), Instant::now());
    sleep(age).await;
    permit.hold_unseen();
    gate.idle().await;
    start.elapsed()
}

#[tokio::test(start_paused = true)]
async fn with_no_evidence_the_guess_is_a_minute_and_grows_up_to_call_timeout() {
    let gate = builder(1).call_timeout(secs(200)).build().unwrap();
    for _ in 0..10 {
        run(gate.request(), ms(1), Signal::Failed).await;
    }
    for guess in [60, 120, 200] {
        assert_eq!(held_for(&gate, gate.request(), secs(0)).await, secs(guess));
    }
    assert_eq!(gate.stats().released_unseen, 3);
}

#[tokio::test(start_paused = true)]
async fn each_kind_is_held_a_little_longer_than_its_own_calls_last() {
    let gate = gate(1, Policy::Block);
    for _ in 0..5 {
        run(gate.request().kind("quick"), ms(100), Signal::Success).await;
        run(gate.request().kind("slow"), secs(40), Signal::Success).await;
    }
    for (kind, range) in
        [("quick", ms(100)..ms(150)), ("slow", secs(40)..secs(50)), ("new", secs(60)..secs(61))]
    {
        let held = held_for(&gate, gate.request().kind(kind), ms(10)).await;
        assert!(range.contains(&held), "{kind}: {held:?}");
    }
    let hung_in = |kind| gate.request().kind(kind).try_acquire().unwrap().hung_in().as_secs();
    assert_eq!((hung_in("quick"), hung_in("slow")), (60, 480));

    // One that was seen still running is evidence of at least that age.
    assert!(held_for(&gate, gate.request().kind("quick"), secs(7)).await > secs(7));
    assert!(held_for(&gate, gate.request().kind("quick"), ms(10)).await > secs(7));
}

#[tokio::test(start_paused = true)]
async fn unseen_work_counts_outside_a_gate_that_has_gone_unless_it_really_stops() {
    let outer = Gate::new(2);
    for abandon in [Abandon::Cancel, Abandon::Finish] {
        let inner = builder(1).on_abandon(abandon).within(&outer).build().unwrap();
        inner.try_acquire().unwrap().hold_unseen();
    }
    assert_eq!(outer.stats().in_flight, 1);
    sleep(secs(61)).await;
    assert_idle(&outer);
}

//! Tasks that their host polls in place.

use std::{
    future::{pending, poll_fn},
    pin::pin,
};

use tidegate::{Gate, HostedTask, Policy, Reason, Signal, current};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

async fn host<F: Future>(task: &mut HostedTask, work: F) -> Option<F::Output> {
    let mut work = pin!(work);
    poll_fn(|cx| task.poll(work.as_mut(), cx)).await
}

#[tokio::test(start_paused = true)]
async fn it_is_the_current_task_from_its_first_poll_and_gives_its_permit_back() {
    let (gate, deadline) = (gate(1, Policy::Block), Instant::now() + secs(9));
    let mut task = HostedTask::new(gate.try_acquire().unwrap(), Some(deadline));
    task.caller_left();
    let seen = host(&mut task, async {
        current().report(Signal::Overloaded);
        let first = (current().deadline(), current().has_caller_left());
        sleep(secs(1)).await;
        (first, gate.holders().len(), reason(gate.acquire().await))
    });
    assert_eq!(seen.await, Some(((Some(deadline), true), 1, Reason::Nested)));
    assert_eq!((task.signal(), current().deadline()), (Some(Signal::Overloaded), None));
    let permit = task.end().unwrap();
    assert_eq!((gate.stats().in_flight, gate.holders().len()), (1, 0));
    drop(permit);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_aborts_it() {
    let gate = Gate::new(1);
    let mut task = HostedTask::new(gate.try_acquire().unwrap(), None);
    let hosted = async move { host(&mut task, pending::<()>()).await };
    let (value, shutdown) = tokio::join!(hosted, gate.shutdown(secs(1)));
    assert_eq!((value, shutdown.aborted), (None, 1));
}

#[test]
fn one_that_ends_in_one_poll_allocates_nothing() {
    let gate = Gate::new(1);
    drop(gate.try_acquire());
    let allocated = allocation_counter::measure(|| {
        let mut task = HostedTask::new(gate.try_acquire().unwrap(), None);
        assert_eq!(poll(&mut pin!(host(&mut task, async { 7 }))), Some(Some(7)));
    });
    assert_eq!(allocated.count_total, 0);
}

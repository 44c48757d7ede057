//! The work owns its permit.

use std::{
    future::pending,
    sync::{Arc, Mutex, mpsc},
};

use tidegate::{Abandon, CallError, Gate, Policy, Reason, Signal, current};
use tokio::time::{Instant, sleep, timeout};

use crate::fixtures::*;

pub fn quiet_panic<T>(message: &'static str) -> T {
    std::panic::resume_unwind(Box::new(message))
}

/// Notes, when the work that holds it is dropped, whether its permit was still held.
struct Witness(Gate, Arc<Mutex<Vec<usize>>>);

impl Drop for Witness {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0.stats().in_flight);
    }
}

#[test]
fn every_ending_frees_the_permit_once_and_after_the_work_is_gone() {
    let (gate, held_at_exit) = (Gate::new(1), Arc::default());
    let work = |ending: &'static str| {
        let witness = Witness(gate.clone(), Arc::clone(&held_at_exit));
        async move {
            let _witness = witness;
            match ending {
                "result" => 7,
                "panic" => quiet_panic("boom"),
                _ => pending().await,
            }
        }
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    runtime.block_on(async {
        assert_eq!(gate.call(work("result")).await.unwrap(), 7);
        assert!(matches!(gate.call(work("panic")).await, Err(CallError::Panicked(panic)) if panic.message() == "boom"));
        for started in [false, true] {
            let task = gate.spawn(work("abort")).await.unwrap();
            if started {
                tokio::task::yield_now().await;
            }
            task.abort();
            assert!(matches!(task.await, Err(CallError::Cancelled)));
            assert_idle(&gate);
        }
        gate.try_acquire().unwrap().spawn(work("shutdown")).detach();
    });
    drop(runtime);
    assert_eq!(*held_at_exit.lock().unwrap(), [1; 5]);
    assert_eq!((gate.stats().admitted, gate.stats().abandoned), (5, 0));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_does_not_free_the_permit() {
    let (gate, dependency) = (gate(2, Policy::Block), Dependency::default());
    for _ in 0..50 {
        assert!(timeout(ms(50), gate.call(dependency.call(secs(1)))).await.is_err());
    }
    gate.idle().await;
    assert_eq!(dependency.peak(), 2);
    assert_eq!(gate.stats().abandoned, dependency.calls() as u64);
}

#[tokio::test]
async fn callers_that_give_up_on_blocked_threads_free_no_permit() {
    let (gate, dependency) = (gate(2, Policy::Block), Dependency::default());
    let mut latches = Vec::new();
    for _ in 0..4 {
        let ((latch, released), dependency) = (mpsc::channel::<()>(), dependency.clone());
        latches.push(latch);
        let job = move || {
            let _visit = dependency.enter();
            released.recv().unwrap_err();
        };
        assert!(
            timeout(ms(50), async { gate.spawn_blocking(job).await.unwrap().await }).await.is_err()
        );
    }
    let stats = gate.stats();
    assert_eq!((stats.in_flight, stats.abandoned, stats.left), (2, 2, 2));
    drop(latches);
    gate.idle().await;
    assert_eq!((dependency.calls(), dependency.running()), (2, 0));
}

#[tokio::test]
async fn blocking_jobs_keep_their_permits_and_a_refused_one_never_starts() {
    let (gate, dependency) = (gate(2, Policy::Shed), Dependency::default());
    let (entered, mut has_entered) = tokio::sync::mpsc::unbounded_channel();
    let mut latches = Vec::new();
    for call in 0..6 {
        let ((latch, released), dependency, entered) =
            (mpsc::channel::<()>(), dependency.clone(), entered.clone());
        latches.push(latch);
        let job = move || {
            let _visit = dependency.enter();
            entered.send(()).unwrap();
            released.recv().unwrap_err();
        };
        match gate.spawn_blocking(job).await {
            Ok(task) => {
                has_entered.recv().await;
                task.abort();
            }
            Err(rejected) => assert_eq!((rejected.reason(), call >= 2), (Reason::Full, true)),
        }
    }
    assert_eq!(gate.stats().in_flight, 2);
    drop(latches);
    gate.idle().await;
    assert_eq!((dependency.calls(), dependency.peak(), dependency.running()), (2, 2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_returns_at_its_deadline_and_on_abandon_decides_the_rest() {
    let cases = [
        (builder(1), 10, 0),
        (builder(1).on_abandon(Abandon::Cancel), 1, 0),
        (builder(1).call_timeout(secs(3)), 4, 1),
    ];
    for (builder, freed_at, unseen) in cases {
        let (gate, start) = (builder.build().unwrap(), Instant::now());
        let result = gate.request().timeout(secs(1)).call(sleep(secs(10))).await;
        assert!(matches!(result, Err(CallError::DeadlinePassed)));
        assert_eq!(start.elapsed(), secs(1));
        gate.idle().await;
        assert_eq!(start.elapsed(), secs(freed_at));
        assert_eq!((gate.stats().abandoned, gate.stats().released_unseen), (1, unseen));
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_uses_up_the_deadline_and_nested_calls_get_a_little_less() {
    let (outer, inner) = (Gate::new(1), Gate::new(1));
    outer.spawn(sleep(secs(1))).await.unwrap().detach();
    let work = async move {
        let own = current().time_left();
        let nested = inner.call(async { current().time_left() }).await.unwrap();
        let blocking = inner.spawn_blocking(|| current().deadline()).await.unwrap().await.unwrap();
        let _held = inner.try_acquire().unwrap();
        (own, nested, blocking.is_some(), reason(inner.acquire().await))
    };
    let seen = outer.request().timeout(secs(3)).call(work).await.unwrap();
    assert_eq!(seen, (Some(secs(2)), Some(ms(1900)), true, Reason::Deadline));
    assert_eq!(current().time_left(), None);
}

#[tokio::test(start_paused = true)]
async fn a_tasks_own_signal_reaches_an_adaptive_limit() {
    let gate = Gate::builder("test").adaptive(1..=64).build().unwrap();
    let before = gate.stats().limit;
    let overloaded = async |_| {
        sleep(ms(5)).await;
        current().report(Signal::Overloaded);
        Ok::<_, ()>(())
    };
    assert_eq!(gate.fan_out(0..500, overloaded).await.partial().len(), 500);
    assert!(gate.stats().limit < before);
}

#[tokio::test(start_paused = true)]
async fn shutdown_refuses_waits_aborts_and_counts() {
    let (gate, dependency) = (Gate::new(4), Dependency::default());
    let tool = builder(4).within(&gate).build().unwrap();
    let quick = gate.spawn(dependency.call(secs(1))).await.unwrap();
    let slow = gate.spawn(dependency.call(secs(60))).await.unwrap();
    let inner = tool.spawn(dependency.call(secs(60))).await.unwrap();
    let _outside_a_task = gate.try_acquire().unwrap();
    let waiter = queue(gate.request());

    let report = gate.shutdown(secs(5)).await;
    assert_eq!(
        (report.refused, report.finished, report.aborted, report.still_running),
        (1, 1, 2, 1)
    );
    assert_eq!(dependency.running(), 0);
    assert_eq!(reason(waiter.await), Reason::Closed);
    assert!(quick.await.is_ok());
    assert!(matches!(
        (slow.await, inner.await),
        (Err(CallError::Cancelled), Err(CallError::Cancelled))
    ));
}

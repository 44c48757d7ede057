//! Scopes.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tidegate::{Abandon, CallError, Gate, Policy, Reason, Rejected, TaskScope};
use tokio::time::{Instant, timeout};

use crate::{fixtures::*, tasks::quiet_panic};

async fn spawn_calls(
    scope: TaskScope,
    dependency: &Dependency,
    calls: usize,
) -> Result<(), Rejected> {
    for _ in 0..calls {
        scope.spawn(dependency.call(secs(1))).await?.detach();
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_one_second_tasks_take_a_second() {
    let (gate, dependency, start) = (Gate::new(10_000), Dependency::default(), Instant::now());
    gate.scope(|scope| spawn_calls(scope, &dependency, 10_000)).await.unwrap();
    assert_eq!((start.elapsed(), dependency.peak()), (secs(1), 10_000));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_quotes_wait_past_max_wait_and_never_put_an_eleventh_call_on_the_service() {
    let (gate, dependency) =
        (builder(10).max_wait(ms(1)).queue(0).build().unwrap(), Dependency::default());
    gate.scope(|scope| spawn_calls(scope, &dependency, 1000)).await.unwrap();
    assert_eq!((dependency.calls(), dependency.peak(), dependency.running()), (1000, 10, 0));
    assert_eq!(gate.stats().abandoned, 0);
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_returns_an_error_still_waits_for_its_tasks() {
    let (gate, dependency, start) = (gate(4, Policy::Shed), Dependency::default(), Instant::now());
    assert_eq!(reason(gate.scope(|scope| spawn_calls(scope, &dependency, 12)).await), Reason::Full);
    assert_eq!((start.elapsed(), dependency.calls()), (secs(1), 4));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn no_task_starts_after_the_scopes_deadline() {
    let (gate, dependency) = (Gate::new(2), Dependency::default());
    let scope =
        gate.request().timeout(ms(2500)).scope(|scope| spawn_calls(scope, &dependency, 100));
    assert_eq!((reason(scope.await), dependency.calls()), (Reason::Deadline, 6));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_scope_follows_on_abandon_and_starts_no_more() {
    for (abandon, freed_at) in [(Abandon::Finish, secs(1)), (Abandon::Cancel, ms(10))] {
        let gate = builder(4).on_abandon(abandon).build().unwrap();
        let (dependency, start, mut leaked) = (Dependency::default(), Instant::now(), None);
        let body = |scope: TaskScope| spawn_calls(leaked.insert(scope).clone(), &dependency, 12);
        assert!(timeout(ms(10), gate.scope(body)).await.is_err());
        gate.idle().await;
        let late = leaked.unwrap().spawn(dependency.call(secs(1))).await.unwrap();
        assert!(matches!(late.await, Err(CallError::Cancelled)));
        assert_eq!((start.elapsed(), dependency.calls(), dependency.running()), (freed_at, 4, 0));
        assert_eq!(gate.stats().abandoned, 4);
    }
}

#[tokio::test(start_paused = true)]
async fn timeouts_around_scopes_never_pass_the_limit_at_a_server() {
    let (gate, server) = (Gate::new(4), Dependency::default());
    for _ in 0..10 {
        let scope = gate.scope(async |scope| {
            for _ in 0..4 {
                let server = server.clone();
                scope
                    .spawn(async move { server.call_remotely(secs(5)).await })
                    .await
                    .unwrap()
                    .detach();
            }
        });
        assert!(timeout(ms(100), scope).await.is_err());
    }
    assert_eq!(server.peak(), 4);
}

#[tokio::test]
async fn a_panic_that_nobody_saw_reaches_the_scope() {
    let gate = Gate::new(4);
    for awaited in [true, false] {
        let scope = gate.scope(async |scope| {
            let task = scope.spawn(async { quiet_panic::<()>("boom") }).await.unwrap();
            if awaited {
                task.await.unwrap_err();
            }
        });
        assert_eq!(AssertUnwindSafe(scope).catch_unwind().await.is_ok(), awaited);
    }
}

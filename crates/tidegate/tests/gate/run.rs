//! `run`, and what an adaptive limit learns from tasks.

use std::{
    cell::Cell,
    error::Error,
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use futures_util::future::join_all;
use tidegate::{CallError, Gate, Policy, Reason, Rejected, current};
use tokio::time::{Instant, sleep, timeout};

use crate::{fixtures::*, tasks::quiet_panic};

/// A call that the dependency sees as soon as it is made, before it is ever polled.
fn eager(dependency: &Dependency) -> impl Future<Output = Result<(), ()>> + use<> {
    let visit = dependency.enter();
    async move {
        sleep(secs(1)).await;
        drop(visit);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_starts_when_it_is_made_is_made_only_once_admitted() {
    let (gate, dependency) = (Gate::new(2), Dependency::default());
    let results = join_all((0..12).map(|_| gate.run(|| eager(&dependency)))).await;
    assert!(results.iter().all(|result| matches!(result, Ok(Ok(())))));
    assert_eq!((dependency.calls(), dependency.peak()), (12, 2));
}

#[cfg(unix)]
#[tokio::test]
async fn twelve_processes_run_two_at_a_time() {
    let folder = std::env::temp_dir().join(format!("tidegate-run-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    let gate = Gate::new(2);
    let count_those_running = || {
        let script = "touch $$; sleep 0.05; ls | wc -l; rm $$";
        tokio::process::Command::new("sh").args(["-c", script]).current_dir(&folder).output()
    };
    for output in join_all((0..12).map(|_| gate.run(count_those_running))).await {
        let running = String::from_utf8(output.unwrap().unwrap().stdout).unwrap();
        assert!(matches!(running.trim(), "1" | "2"), "{running}");
    }
    std::fs::remove_dir(folder).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_gives_up_frees_no_slot_spawned_or_in_place() {
    for in_place in [false, true] {
        let (gate, server) = (gate(4, Policy::Block), Dependency::default());
        for _ in 0..40 {
            let call = gate.run(|| server.call_remotely(secs(10)));
            let gave_up = match in_place {
                true => timeout(ms(50), call.in_place()).await,
                false => timeout(ms(50), call).await,
            };
            assert!(gave_up.is_err());
        }
        gate.idle().await;
        let stats = gate.stats();
        assert_eq!((server.peak(), stats.abandoned), (4, 4));
        assert_eq!(stats.released_unseen, if in_place { 4 } else { 0 });
    }
}

#[tokio::test(start_paused = true)]
async fn in_place_it_borrows_is_not_send_and_is_still_a_gated_task() {
    let (gate, tries) = (Gate::new(1), Rc::new(Cell::new(0)));
    let call = gate.request().timeout(secs(5)).run(|| async {
        tries.set(tries.get() + 1);
        sleep(ms(1)).await;
        if tries.get() < 3 { Err("busy") } else { Ok((gate.holders().len(), current().deadline())) }
    });
    let deadline = Instant::now() + secs(5);
    assert_eq!(call.retry(5, |_| true).in_place().await.unwrap(), Ok((1, Some(deadline))));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_the_hint_without_a_slot_and_the_last_error_stands() {
    let (gate, start, tries) = (Gate::new(1), Instant::now(), Arc::new(AtomicUsize::new(0)));
    let fail = || {
        let attempt = tries.fetch_add(1, SeqCst);
        async move { Err::<(), _>(attempt) }
    };
    let hinted = |request: tidegate::Request| {
        request.run(fail).retry(2, |_| true).retry_after(|_| Some(secs(3)))
    };
    let meanwhile = async {
        sleep(secs(1)).await;
        assert_idle(&gate);
    };
    assert_eq!(tokio::join!(hinted(gate.request()), meanwhile).0.unwrap(), Err(2));
    assert!((ms(6150)..=ms(6310)).contains(&start.elapsed()), "{:?}", start.elapsed());

    let start = Instant::now();
    assert_eq!(hinted(gate.request().timeout(secs(2))).await.unwrap(), Err(3));
    assert_eq!(gate.run(fail).retry(2, |_| false).await.unwrap(), Err(4));
    assert_eq!(start.elapsed(), secs(0));

    let close = async {
        sleep(secs(1)).await;
        gate.close();
    };
    assert_eq!(tokio::join!(hinted(gate.request()), close).0.unwrap(), Err(5));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_its_retries_add_a_fifth() {
    let gate = Gate::new(10);
    for _ in 0..100 {
        let call = gate.run(async || Err::<(), _>("down")).retry(5, |_| true);
        assert_eq!(call.await.unwrap(), Err("down"));
    }
    assert_eq!(gate.stats().admitted, 100 + 20 + 10);
}

#[tokio::test(start_paused = true)]
async fn each_way_to_give_no_value_is_told_apart_and_has_its_source() {
    let gate = gate(1, Policy::Shed);
    let broken = gate.run(|| quiet_panic::<std::future::Ready<Result<(), ()>>>("in the closure"));
    let panicked = broken.await.unwrap_err();
    assert_eq!(panicked.source().unwrap().to_string(), "the call panicked: in the closure");

    let dependency = Dependency::default();
    let late = gate.request().timeout(ms(10)).run(|| eager(&dependency)).await;
    assert!(matches!(late, Err(CallError::DeadlinePassed)));
    let refused = gate.run(|| eager(&dependency)).await.unwrap_err();
    assert_eq!(
        refused.source().unwrap().downcast_ref::<Rejected>().unwrap().reason(),
        Reason::Full
    );
    assert_eq!(dependency.calls(), 1);
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn each_is_a_response_too() {
    use axum_core::response::IntoResponse;
    let gate = gate(1, Policy::Shed);
    let errors = [
        gate.call(async { quiet_panic("a secret") }).await,
        gate.request().timeout(ms(1)).call(sleep(secs(1))).await,
        gate.call(async {}).await,
    ];
    let responses = errors.map(|error| error.unwrap_err().into_response());
    assert_eq!(responses.each_ref().map(|it| it.status().as_u16()), [500, 504, 503]);
    assert_eq!(responses[2].headers()["tidegate-reason"], "full");
}

const CAPACITY: usize = 8;

/// Serves eight calls at once, and fails any more.
async fn limited(dependency: Dependency, served: Dependency) -> Result<(), &'static str> {
    let _visit = dependency.enter();
    let place = (served.running() < CAPACITY).then(|| served.enter());
    sleep(ms(if place.is_some() { 20 } else { 2 })).await;
    place.map(drop).ok_or("overloaded")
}

fn adaptive() -> Gate {
    Gate::builder("test").adaptive(1..=256).policy(Policy::Block).seed(1).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn under_run_and_fan_out_an_adaptive_limit_settles_near_capacity() {
    for fans_out in [false, true] {
        let (gate, served) = (adaptive(), Dependency::default());
        let round = async |dependency: &Dependency| {
            let (dependency, served) = (dependency.clone(), served.clone());
            let call = move || limited(dependency.clone(), served.clone());
            if fans_out {
                return gate.fan_out(0..3000, move |_| call()).await.partial().len();
            }
            let calls = join_all((0..3000).map(|_| gate.run(&call))).await;
            calls.iter().filter(|result| matches!(result, Ok(Ok(())))).count()
        };
        round(&Dependency::default()).await;
        let dependency = Dependency::default();
        let done = round(&dependency).await;
        let (limit, peak) = (gate.stats().limit, dependency.peak());
        println!("fan_out {fans_out}: limit {limit}, peak {peak}, {done} of 3000 done");
        assert!((CAPACITY / 2..=CAPACITY * 2).contains(&limit) && peak <= CAPACITY * 2);
        assert!(done > 1500);
    }
}

#[tokio::test(start_paused = true)]
async fn call_leaves_an_adaptive_limit_alone_and_says_so_once() {
    let (log, gate) = (Log::start(), adaptive());
    let (dependency, served, before) =
        (Dependency::default(), Dependency::default(), gate.stats().limit);
    join_all((0..500).map(|_| gate.call(limited(dependency.clone(), served.clone())))).await;
    Gate::new(1).call(async {}).await.unwrap();
    assert_eq!((gate.stats().limit, dependency.peak()), (before, before));
    assert_eq!(log.text().matches("use `run`").count(), 1, "{}", log.text());
}

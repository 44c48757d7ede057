//! Fan-outs.

use std::{
    cell::Cell,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use tidegate::{Abandon, Gate, Outcome, Policy, Reason, current};
use tokio::time::{Instant, sleep};

use crate::{fixtures::*, tasks::quiet_panic};

type Work = std::pin::Pin<Box<dyn Future<Output = Result<u64, &'static str>> + Send>>;

fn taking(length: Duration, dependency: &Dependency) -> impl Fn(u64) -> Work + Send + Sync + use<> {
    let dependency = dependency.clone();
    move |item| {
        let call = dependency.call(length);
        Box::pin(async move {
            call.await;
            Ok(item)
        })
    }
}

/// One letter for each outcome.
pub fn letters<T, O, E>(outcomes: &[Outcome<T, O, E>]) -> String {
    let letter = |outcome: &Outcome<T, O, E>| match outcome {
        Outcome::Done(_) => 'D',
        Outcome::Failed(_) => 'F',
        Outcome::Panicked(_) => 'P',
        Outcome::Rejected(..) => 'R',
        Outcome::NotStarted(_) => 'N',
        Outcome::Abandoned => 'A',
        _ => 'C',
    };
    outcomes.iter().map(letter).collect()
}

#[tokio::test(start_paused = true)]
async fn twelve_tool_calls_at_a_shedding_gate_make_four_tasks_and_eight_deferrals() {
    let (gate, tasks) = (gate(4, Policy::Shed), Arc::new(Mutex::new(Vec::new())));
    let seen = tasks.clone();
    let tool = move |call| {
        seen.lock().unwrap().push(tokio::runtime::Handle::current().metrics().num_alive_tasks());
        async move {
            sleep(ms(10)).await;
            Ok::<u64, ()>(call)
        }
    };
    let split = gate.fan_out(0..12, tool).await.split();
    assert_eq!(split.done, [0, 1, 2, 3]);
    assert_eq!(
        split.deferred.iter().map(|call| call.item).collect::<Vec<_>>(),
        Vec::from_iter(4..12)
    );
    assert!(split.deferred.iter().all(|call| call.retry_after().is_some()));
    assert_eq!(*tasks.lock().unwrap(), [4; 4]);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn errors_panics_aborts_deadlines_and_a_shutdown_never_pass_the_limit() {
    let (gate, dependency) = (Gate::new(4), Dependency::default());
    let (counted, watched) = (dependency.clone(), gate.clone());
    let tool = move |call: u64| {
        let (visit, dependency, gate) = (counted.enter(), counted.clone(), watched.clone());
        async move {
            let _visit = visit;
            assert!(dependency.running() <= gate.stats().in_flight, "a permit came back early");
            sleep(secs([1, 1, 1, 9, 60, 60, 60, 60, 60, 60][call as usize])).await;
            match call {
                1 => Err("tool error"),
                2 => quiet_panic("tool bug"),
                _ => Ok(call),
            }
        }
    };
    let aborted = gate.spawn(dependency.call(secs(60))).await.unwrap();
    let request = |call: &u64| gate.request().timeout(secs(if *call == 3 { 3 } else { 100 }));
    let faults = async {
        sleep(ms(500)).await;
        aborted.abort();
        sleep(secs(10)).await;
        gate.shutdown(secs(1)).await
    };
    let (report, shutdown) =
        tokio::join!(gate.fan_out(0..10, tool).request(request).into_future(), faults);
    assert_eq!(letters(&report), "DFPACCCCRR");
    assert_eq!((dependency.peak(), dependency.running(), shutdown.aborted), (4, 0, 4));
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn the_report_is_in_input_order_and_the_stream_in_order_of_finishing() {
    let (gate, lengths) = (Gate::new(3), vec![30, 10, 20]);
    let work = async |length| {
        sleep(ms(length)).await;
        Ok::<_, &str>(length)
    };
    assert_eq!(gate.fan_out(lengths.iter().copied(), work).await.all().unwrap(), lengths);
    let finished = gate.fan_out(stream::iter(lengths), work).stream().map(|(index, _)| index);
    assert_eq!(finished.collect::<Vec<_>>().await, [1, 2, 0]);
    assert!(gate.fan_out([], work).await.all().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn at_the_deadline_running_calls_are_abandoned_and_the_rest_are_given_back() {
    for (abandon, running, freed_at) in
        [(Abandon::Finish, "AA", 2000), (Abandon::Cancel, "CC", 1500)]
    {
        let (gate, dependency, start) = (Gate::new(2), Dependency::default(), Instant::now());
        let report = gate
            .fan_out(0..100, taking(secs(1), &dependency))
            .timeout(ms(1500))
            .on_abandon(abandon)
            .await;
        assert_eq!(letters(&report), format!("DD{running}{}", "N".repeat(96)));
        assert_eq!((start.elapsed(), gate.stats().queued, report.read_all()), (ms(1500), 0, true));
        assert_eq!(report.all().unwrap_err().to_string().split(':').next(), Some("item 2"));
        gate.idle().await;
        assert_eq!((start.elapsed(), dependency.calls()), (ms(freed_at), 4));
    }
}

#[tokio::test(start_paused = true)]
async fn a_deadline_ends_an_endless_input_and_a_silent_stream() {
    let (gate, dependency) = (Gate::new(2), Dependency::default());
    let endless = gate.fan_out(0.., taking(secs(1), &dependency)).timeout(ms(1500)).await;
    assert!(!endless.read_all() && endless.len() < 100);
    let silent = stream::iter([1]).chain(stream::pending());
    let report = gate.fan_out(silent, taking(secs(1), &dependency)).timeout(secs(5)).await;
    assert_eq!(letters(&report), "D");
    assert_eq!(report.all().unwrap_err().index, 1);
}

#[tokio::test(start_paused = true)]
async fn fail_fast_starts_nothing_after_the_first_failure() {
    let gate = Gate::new(2);
    let work = async |item| {
        sleep(secs(if item == 1 { 1 } else { 9 })).await;
        if item == 1 { Err("broken") } else { Ok(item) }
    };
    let report = gate.fan_out(0..6, work).fail_fast().await;
    assert_eq!(letters(&report), "AFNNNN");
    assert_eq!(report.all().unwrap_err().to_string(), "item 1: broken");
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_that_uses_the_same_gate_stalls_nothing() {
    let (gate, dependency) = (gate(2, Policy::Timeout(ms(100))), Dependency::default());
    let read = Cell::new(0);
    let input = (0..200).inspect(|_| read.set(read.get() + 1));
    let mut outcomes = gate.fan_out(input, taking(ms(10), &dependency)).stream().enumerate();
    while let Some((taken, (_, outcome))) = outcomes.next().await {
        assert!(outcome.is_done());
        assert!(read.get() <= taken + 1 + 32 + 2, "read {} after {taken}", read.get());
        sleep(ms(300)).await;
        assert_eq!(dependency.calls(), read.get(), "jobs go on meanwhile");
        drop(gate.acquire().await.unwrap());
    }
    assert_eq!((dependency.calls(), dependency.peak()), (200, 2));
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_loses_no_item() {
    let (gate, dependency) = (Gate::new(4), Dependency::default());
    let pause = async {
        sleep(secs(5)).await;
        gate.pause_for(secs(60));
    };
    let (report, ()) =
        tokio::join!(gate.fan_out(0..500, taking(secs(1), &dependency)).into_future(), pause);
    assert_eq!((report.all().unwrap().len(), gate.stats().rejected), (500, 0));
}

#[tokio::test(start_paused = true)]
async fn a_full_gate_or_key_does_not_hold_up_the_others() {
    let (slow, quick, start) =
        (Gate::new(1), builder(9).key_limit(1).build().unwrap(), Instant::now());
    let work = move |_| async move {
        let started = start.elapsed().as_secs();
        sleep(secs(1)).await;
        Ok::<_, &str>(started)
    };
    let route =
        |name: &&str| if *name == "slow" { slow.request() } else { quick.request().key(name) };
    let report = quick.fan_out(["slow", "slow", "slow", "a", "a", "b"], work).request(route).await;
    assert_eq!(report.all().unwrap(), [0, 1, 2, 0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_childs_partial_results_reach_its_parent_in_time() {
    let (agents, tools) = (Gate::new(1), Gate::new(4));
    let tool = async |length| {
        sleep(secs(length)).await;
        Ok::<_, ()>(length)
    };
    let sub_agent =
        async move { (tools.fan_out([1, 2, 99], tool).await.partial(), current().time_left()) };
    let (partial, left) = agents.request().timeout(secs(20)).call(sub_agent).await.unwrap();
    assert_eq!((partial, left), (vec![1, 2], Some(ms(250))));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_fan_out_starts_nothing_more() {
    let (gate, dependency) = (Gate::new(2), Dependency::default());
    let fan_out = gate.fan_out(0..100, taking(secs(1), &dependency)).into_future();
    assert!(tokio::time::timeout(ms(10), fan_out).await.is_err());
    sleep(secs(10)).await;
    assert_eq!((dependency.calls(), gate.stats().abandoned), (2, 2));
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_closed_gate_gives_every_item_back() {
    let gate = Gate::new(2);
    gate.close();
    let split = gate.fan_out(0..100, taking(secs(1), &Dependency::default())).await.split();
    let closed = split
        .deferred
        .iter()
        .filter(|item| item.rejected.as_ref().unwrap().reason() == Reason::Closed);
    assert_eq!(closed.count(), 100);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_item_has_one_outcome_when_the_end_races_the_workers() {
    let gate = Gate::new(8);
    for round in 0..200u64 {
        let dependency = Dependency::default();
        let counted = dependency.clone();
        let work = move |item| {
            let visit = counted.enter();
            async move {
                tokio::task::yield_now().await;
                drop(visit);
                if item == round { Err(()) } else { Ok(item) }
            }
        };
        let outcomes: Vec<_> = gate.fan_out(0..300, work).fail_fast().stream().collect().await;
        gate.idle().await;
        let mut indexes: Vec<_> = outcomes.iter().map(|(index, _)| *index).collect();
        indexes.sort_unstable();
        assert_eq!(indexes, Vec::from_iter(0..300));
        let given_back = outcomes
            .iter()
            .filter(|(_, outcome)| matches!(outcome, Outcome::NotStarted(_)))
            .count();
        assert_eq!((dependency.calls() + given_back, dependency.peak() <= 8), (300, true));
    }
}

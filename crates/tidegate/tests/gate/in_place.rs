//! Fan-outs whose calls borrow, and are polled by their parent.

use std::{cell::RefCell, rc::Rc};

use futures_util::StreamExt;
use tidegate::{Abandon, Gate, Policy, Reason};
use tokio::time::{Instant, sleep, timeout};

use crate::{fan_out::letters, fixtures::*, tasks::quiet_panic};

#[tokio::test(start_paused = true)]
async fn calls_borrow_need_not_be_send_and_have_no_task() {
    let (gate, dependency, seen) = (Gate::new(3), Dependency::default(), Rc::new(RefCell::new(0)));
    let words: Vec<String> = (0..100).map(|number| number.to_string()).collect();
    let start = Instant::now();
    let report = gate.fan_out(&words, async |word| {
        *seen.borrow_mut() += 1 + tokio::runtime::Handle::current().metrics().num_alive_tasks();
        dependency.call(secs(1)).await;
        word.as_str()
    });
    assert_eq!(report.infallible().in_place().await.all().unwrap(), words);
    assert_eq!((*seen.borrow(), dependency.peak(), start.elapsed()), (100, 3, secs(34)));
    assert_idle(&gate);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_is_send_when_its_calls_are() {
    let parent = tokio::spawn(async {
        let (gate, names) = (Gate::new(2), vec!["a".to_owned(), "bc".to_owned()]);
        let extra = &names[1];
        let lengths =
            gate.fan_out(names.iter(), |name| async move { Ok::<_, ()>(name.len() + extra.len()) });
        lengths.in_place().await.partial()
    });
    assert_eq!(parent.await.unwrap(), [3, 4]);
}

#[test]
fn it_needs_no_runtime() {
    let gate =
        Gate::builder("test").limit(2).rate(tidegate::Rate::per_second(1000)).build().unwrap();
    let doubled = gate.fan_out(0..20, async |item| item * 2).infallible().in_place();
    assert_eq!(futures_executor::block_on(doubled.into_future()).partial().len(), 20);
}

#[tokio::test(start_paused = true)]
async fn it_has_the_same_outcomes() {
    let (gate, tries) = (Gate::new(2), RefCell::new(0));
    let work = async |item| {
        sleep(secs([1, 1, 1, 1, 99, 99, 1][item])).await;
        match item {
            1 => Err("fatal"),
            2 => quiet_panic("bug"),
            3 if tries.replace(1) == 0 => Err("transient"),
            _ => Ok(item),
        }
    };
    let fan_out = gate.fan_out(0..7, work).in_place().timeout(secs(9));
    assert_eq!(letters(&fan_out.retry(1, |error| *error == "transient").await), "DFPFAAN");

    let shedding = self::gate(2, Policy::Shed);
    assert_eq!(letters(&shedding.fan_out([0; 4], work).in_place().await), "DDRR");
    assert_eq!(letters(&shedding.fan_out([1, 4], work).in_place().fail_fast().await), "FA");

    let gate = Gate::new(2);
    let own_deadline = |item: &usize| gate.request().timeout(secs(if *item == 4 { 2 } else { 50 }));
    let fan_out = gate.fan_out([4, 5, 0], work).request(own_deadline).in_place().into_future();
    let shutdown = async {
        sleep(secs(5)).await;
        gate.shutdown(secs(1)).await
    };
    let (report, shutdown) = tokio::join!(fan_out, shutdown);
    assert_eq!((letters(&report), shutdown.aborted, shutdown.still_running), ("ACR".into(), 1, 1));
}

#[tokio::test(start_paused = true)]
async fn dropped_calls_keep_their_slots_for_as_long_as_such_calls_last() {
    let (gate, server) = (Gate::new(4), Dependency::default());
    let batch = || gate.fan_out(0..40, |_| server.call_remotely(secs(1))).in_place();
    batch().await.all().unwrap();
    for _ in 0..50 {
        assert!(timeout(ms(100), batch()).await.is_err());
    }
    let start = Instant::now();
    gate.idle().await;
    let stats = gate.stats();
    assert!(start.elapsed() < secs(2) && stats.abandoned >= 12, "{stats:?}");
    assert_eq!((server.peak(), stats.released_unseen), (4, stats.abandoned));
}

#[tokio::test(start_paused = true)]
async fn calls_that_really_stop_free_their_slots_at_once() {
    let (gate, dependency) = (Gate::new(2), Dependency::default());
    let fan_out = gate.fan_out(0..3, |_| dependency.call(secs(9))).infallible().in_place();
    assert_eq!(letters(&fan_out.timeout(secs(1)).on_abandon(Abandon::Cancel).await), "CCN");
    assert_eq!(dependency.running(), 0);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_child_on_its_parents_slot_keeps_that_slot_taken() {
    let (gate, server) = (gate(1, Policy::Block), Dependency::default());
    let parent = gate.run(|| async {
        let children = gate.fan_out(0..2, |_| server.call_remotely(secs(10)));
        Ok::<_, ()>(letters(&children.share_slot().timeout(secs(1)).in_place().await))
    });
    assert_eq!(parent.in_place().await.unwrap().unwrap(), "AN");
    gate.run(|| server.call_remotely(secs(1))).await.unwrap().unwrap();
    assert_eq!(server.peak(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_nested_call_is_seen_to_wait_for_its_own_parent() {
    let gate = gate(1, Policy::Block);
    let mut outcomes = gate.fan_out([()], |()| gate.acquire()).in_place().stream();
    let (_, outcome) = outcomes.next().await.unwrap();
    assert!(matches!(outcome, tidegate::Outcome::Failed(why) if why.reason() == Reason::Nested));
}

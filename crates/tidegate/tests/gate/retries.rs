//! Retries in a fan-out.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU8, Ordering::Relaxed},
};

use futures_util::StreamExt;
use tidegate::{Gate, Outcome};
use tokio::time::{Instant, sleep};

use crate::{fan_out::letters, fixtures::*};

#[tokio::test(start_paused = true)]
async fn of_a_million_items_with_one_percent_failing_at_first_none_is_lost_or_done_twice() {
    const ITEMS: usize = 1_000_000;
    let attempts: Arc<[AtomicU8]> = (0..ITEMS).map(|_| AtomicU8::new(0)).collect();
    let counted = attempts.clone();
    let work = move |item: usize| {
        let first = counted[item].fetch_add(1, Relaxed) == 0;
        std::future::ready(if first && item.is_multiple_of(100) { Err(()) } else { Ok(item) })
    };
    let mut outcomes = Gate::new(64).fan_out(0..ITEMS, work).retry(2, |()| true).stream();
    let mut done = vec![0u8; ITEMS];
    while let Some((index, outcome)) = outcomes.next().await {
        assert!(matches!(outcome, Outcome::Done(item) if item == index));
        done[index] += 1;
    }
    assert!(done.iter().all(|times| *times == 1));
    assert!(
        attempts
            .iter()
            .enumerate()
            .all(|(item, tries)| tries.load(Relaxed) == 1 + u8::from(item % 100 == 0))
    );
}

#[tokio::test(start_paused = true)]
async fn a_retry_backs_off_without_a_slot_and_only_as_asked() {
    let (gate, start, tries) = (Gate::new(1), Instant::now(), Arc::new(Mutex::new(Vec::new())));
    let noted = tries.clone();
    let work = move |error: &'static str| {
        noted.lock().unwrap().push((error, start.elapsed()));
        async move { Err::<(), _>(error) }
    };
    let report = gate
        .fan_out(["transient", "fatal"], work.clone())
        .retry(2, |error| *error == "transient")
        .await;
    assert_eq!(letters(&report), "FF");
    let [(_, first), ("fatal", other), (_, second), (_, third)] = tries.lock().unwrap()[..] else {
        panic!("{tries:?}")
    };
    assert_eq!(first, other);
    assert!(
        (ms(50)..=ms(101)).contains(&second) && (ms(100)..=ms(201)).contains(&(third - second))
    );

    assert_eq!(letters(&gate.fan_out(["transient"], work).await), "F");
    assert_eq!(gate.stats().admitted, 5);
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_retries_add_a_fifth_however_the_calls_are_split_up() {
    let gate = Gate::new(10);
    for _ in 0..100 {
        let report = gate.fan_out(0..10, async |_| Err::<(), _>("down")).retry(5, |_| true).await;
        assert_eq!(letters(&report), "F".repeat(10));
    }
    assert_eq!(gate.stats().admitted, 1000 + 200 + 10);
}

#[tokio::test(start_paused = true)]
async fn an_item_that_has_run_is_never_given_back_as_not_started() {
    let gate = Gate::new(1);
    let work = async |length| {
        sleep(secs(length)).await;
        Err::<(), _>("failed")
    };
    assert_eq!(
        letters(&gate.fan_out([1, 60], work).retry(1, |_| true).timeout(secs(5)).await),
        "FA"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hundred_items_that_each_fail_once_are_all_done() {
    for (limit, length) in [(4, ms(0)), (4, secs(1)), (100, secs(5))] {
        let failed = Mutex::new(std::collections::HashSet::new());
        let work = async |item| {
            sleep(length).await;
            if failed.lock().unwrap().insert(item) { Err("blip") } else { Ok(item) }
        };
        let report = Gate::new(limit).fan_out(0..100, work).retry(5, |_| true).in_place().await;
        assert_eq!(letters(&report), "D".repeat(100));
    }
}

#[tokio::test(start_paused = true)]
async fn a_budget_that_runs_out_says_so() {
    let (log, gate, start) = (Log::start(), Gate::new(4), Instant::now());
    let report = gate.fan_out(0..100, async |_| Err::<(), _>("down")).retry(5, |_| true).await;
    assert_eq!((report.retries_denied(), gate.stats().admitted), (100, 130));
    assert!(start.elapsed() < secs(1));
    assert_eq!(
        report.all().unwrap_err().to_string(),
        "item 0: down (not retried: the gate's retry budget ran out)"
    );
    assert_eq!(log.text().matches("budget ran out").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_retry_waits_for_as_long_as_its_error_asks_within_reason() {
    let (gate, start) = (Gate::new(1), Instant::now());
    let fan_out = gate.fan_out([secs(30), secs(3600)], async |wait| Err::<(), _>(wait));
    let report = fan_out.retry(1, |_| true).retry_after(|wait| Some(*wait)).await;
    assert_eq!(
        (letters(&report), gate.stats().admitted, start.elapsed().as_secs()),
        ("FF".into(), 3, 30)
    );
}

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

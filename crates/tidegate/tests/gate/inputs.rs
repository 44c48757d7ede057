//! What a fan-out reads, and what it gives back.

use std::{cell::Cell, collections::BTreeSet, error::Error, fmt};

use futures_util::{StreamExt, stream};
use tidegate::{Gate, Outcome};
use tokio::time::{Instant, sleep};

use crate::{fan_out::letters, fixtures::*};

async fn slowly(item: u64) -> Result<u64, &'static str> {
    sleep(ms(30)).await;
    Ok(item)
}

#[tokio::test(start_paused = true)]
async fn an_input_of_unknown_length_comes_back_unread_and_no_item_is_lost() {
    let gate = Gate::new(2);
    let evens = (0u64..).filter(|number| number % 2 == 0);
    let (report, unread) = gate.fan_out(evens, slowly).timeout(ms(100)).await.take_unread();
    assert!(report.len() < 50 && !report.read_all());
    assert_eq!(unread.unwrap().next(), Some(2 * report.len() as u64));

    let too_long = gate.fan_out(0..u64::MAX, slowly).timeout(ms(100)).await.split();
    let read = too_long.done.len() + too_long.failed.len() + too_long.deferred.len();
    assert_eq!(too_long.unread, Some(read as u64..u64::MAX));
}

#[tokio::test(start_paused = true)]
async fn an_endless_input_is_not_drained_into_a_gate_that_will_refuse_it_all() {
    let gate = Gate::new(2);
    // Once the gate knows how long calls take, it refuses those that cannot end by the deadline.
    let too_late = gate.fan_out(0.., slowly).timeout(ms(1000)).await;
    assert!(too_late.len() < 200 && !too_late.read_all());
    gate.close();
    let closed = gate.fan_out(0.., slowly).await;
    assert_eq!((letters(&closed), closed.read_all()), ("R".repeat(32), false));
}

#[tokio::test(start_paused = true)]
async fn failing_fast_leaves_a_cursor_where_it_was_and_it_can_be_resumed() {
    let (gate, fetched) = (Gate::new(2), Cell::new(0));
    let rows = || std::iter::from_fn(|| Some(fetched.replace(fetched.get() + 1))).take(1_000_000);
    let work = async |row| if row == 0 { Err("bad row") } else { slowly(row).await };
    let split = gate.fan_out(stream::iter(rows()), work).fail_fast().await.split();
    let stopped_at = fetched.get();
    assert!(stopped_at < 100);

    let mut resumed = gate.fan_out(split.unread.unwrap(), work).in_order().stream();
    assert!(matches!(resumed.next().await, Some((0, Outcome::Done(row))) if row == stopped_at));
    assert_eq!(resumed.into_unread().unwrap().next().await, Some(fetched.get() - 1));
}

#[tokio::test(start_paused = true)]
async fn outcomes_stream_in_input_order_and_a_slow_first_item_bounds_the_rest() {
    let (gate, dependency) = (Gate::new(4), Dependency::default());
    let counted = dependency.clone();
    let work = move |item: u64| counted.call(if item == 0 { secs(60) } else { ms(item % 7) });
    let mut outcomes = gate.fan_out(0..500, work).infallible().in_order().read_ahead(50).stream();
    assert_eq!(outcomes.next().await.unwrap().0, 0);
    assert!((50..=54).contains(&dependency.calls()), "{}", dependency.calls());
    assert_eq!(outcomes.map(|(index, _)| index).collect::<Vec<_>>().await, Vec::from_iter(1..500));
}

#[tokio::test(start_paused = true)]
async fn items_add_items_and_at_a_signal_each_is_done_or_given_back() {
    for stop_after in [secs(60), ms(200)] {
        let fan_out = Gate::new(4).fan_out([1], slowly).until(sleep(stop_after));
        let (mut pages, mut added, mut seen) = (fan_out.stream_with_items(), 1, BTreeSet::new());
        while let Some((page, outcome)) = pages.next().await {
            assert!(seen.insert(page));
            if outcome.is_done() && page < 64 {
                pages.extend([2 * page, 2 * page + 1]);
                added += 2;
            }
        }
        assert_eq!((seen.len(), added == 127), (added, stop_after == secs(60)));
    }
}

#[tokio::test(start_paused = true)]
async fn items_that_failed_or_were_abandoned_come_back_if_they_are_kept() {
    let work = async |name: &'static str| {
        sleep(secs(if name == "hangs" { 60 } else { 1 })).await;
        if name == "fails" { Err(fmt::Error) } else { Ok(()) }
    };
    let fan_out = Gate::new(3).fan_out(["works", "fails", "hangs"], work);
    let report = fan_out.keep_items().timeout(secs(5)).await;
    assert_eq!(letters(&report), "DFA");
    let failed = report.split().failed;
    assert_eq!(Vec::from_iter(failed.iter().map(|it| it.item)), [Some("fails"), Some("hangs")]);
    assert!(failed[0].clone().with_source().source().unwrap().is::<fmt::Error>());
}

/// The calls that twenty hosts serve in 20 s, and how many items were read for that.
async fn crawl(paused: Option<u64>) -> (usize, usize) {
    let (gate, read) = (builder(10).key_limit(2).build().unwrap(), Cell::new(0));
    paused.into_iter().for_each(|host| gate.pause_key_for(host, secs(3600)));
    let pages = (0u64..).inspect(|_| read.set(read.get() + 1));
    let fetch = |_| sleep(ms(5));
    let fan_out =
        gate.fan_out(pages, fetch).infallible().request(|page| gate.request().key(page % 20));
    let outcomes = fan_out.until(sleep(secs(20))).stream();
    let done = outcomes.filter(|(_, outcome)| std::future::ready(outcome.is_done())).count().await;
    (done, read.get())
}

#[tokio::test(start_paused = true)]
async fn one_paused_key_in_twenty_holds_up_no_other() {
    let ((free, _), (done, read)) = (crawl(None).await, crawl(Some(7)).await);
    println!("{done} of {free} calls, {read} items read");
    assert!(free > 30_000 && done * 100 >= free * 99);
    assert!(read - done <= 65_536 + 1024 + 10);
}

#[tokio::test(start_paused = true)]
async fn what_is_set_aside_is_bounded_and_one_key_alone_sets_nothing_aside() {
    for (keys, most) in [(2, 65_536 + 1024), (1, 1024)] {
        let (gate, read) = (Gate::new(64), Cell::new(0));
        gate.pause_key_for(0, secs(3600));
        let items = (0u64..).inspect(|_| read.set(read.get() + 1));
        // Ninety-nine items in a hundred have the paused key.
        let key = |item: &u64| gate.request().key(u64::from(item.is_multiple_of(100)) % keys);
        let mut outcomes = gate.fan_out(items, slowly).request(key).stream();
        let done = outcomes.by_ref().take_until(sleep(secs(60))).count().await;
        assert_eq!(read.get() - done, most);
    }
}

#[tokio::test(start_paused = true)]
async fn the_fan_outs_own_limit_holds_over_items_at_other_gates() {
    let (all, tools) = (Gate::new(3), [Gate::new(2), Gate::new(2), Gate::new(2)]);
    let (total, each) = (Dependency::default(), [(); 3].map(|()| Dependency::default()));
    let start = Instant::now();
    let work = async |item: usize| tokio::join!(total.call(secs(1)), each[item / 10].call(secs(1)));
    let batch = || all.fan_out(0..30, work).infallible().request(|item| tools[item / 10].request());
    let (first, second) =
        tokio::join!(batch().in_place().into_future(), batch().in_place().into_future());
    assert_eq!([first.partial().len(), second.partial().len(), total.peak()], [30, 30, 3]);
    assert!(each.iter().all(|tool| tool.peak() <= 2) && start.elapsed() <= secs(22));
    tools.iter().chain([&all]).for_each(assert_idle);
}

#[tokio::test(start_paused = true)]
async fn an_item_counts_once_at_a_gate_that_its_own_is_within_or_beside() {
    let (log, server) = (Log::start(), Gate::new(1));
    let [a, b] = [(); 2].map(|()| builder(1).within(&server).build().unwrap());
    assert_eq!(letters(&server.fan_out(0..3, slowly).request(|_| a.request()).await), "DDD");
    assert!(!log.text().contains("WARN"));
    assert_eq!(letters(&b.fan_out(0..3, slowly).request(|_| a.request()).await), "DDD");
    assert_eq!((server.stats().admitted, log.text().matches("does not hold").count()), (6, 1));
}

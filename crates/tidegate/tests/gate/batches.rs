//! A long fan-out runs item after item in the same tasks. Nothing of that may show.

use std::{
    collections::HashSet,
    convert::Infallible,
    future::{Ready, ready},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures_util::StreamExt;
use tidegate::{Gate, Policy, Rate};
use tokio::time::{Instant, sleep};

use crate::fixtures::*;

/// Starts a batch of 10 ms calls, which must all get done.
fn batch(gate: &Gate, items: usize, dependency: &Dependency) -> tokio::task::JoinHandle<()> {
    let dependency = dependency.clone();
    let fan_out = gate.fan_out(0..items, move |_| {
        let call = dependency.call(ms(10));
        async move {
            call.await;
            Ok::<_, Infallible>(())
        }
    });
    tokio::spawn(async move { assert_eq!(fan_out.await.all().unwrap().len(), items) })
}

#[tokio::test(start_paused = true)]
async fn another_caller_waits_behind_one_item_and_not_behind_the_batch() {
    let (gate, dependency) = (gate(1, Policy::Block), Dependency::default());
    let batch = batch(&gate, 100, &dependency);
    sleep(ms(55)).await;
    drop(gate.acquire().await.unwrap());
    assert_eq!(dependency.calls(), 7);

    batch.await.unwrap();
    let stats = gate.stats();
    assert_eq!((stats.admitted, stats.left, stats.hold_time.count()), (101, 0, 101));
    assert!(stats.queue_delay.max() <= ms(15) && stats.hold_time.max() == ms(10), "{stats:?}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_follows_the_limit_down_and_up_and_stops_for_a_pause() {
    let (gate, dependency) = (gate(8, Policy::Block), Dependency::default());
    let batch = batch(&gate, 1000, &dependency);
    sleep(ms(25)).await;
    for limit in [2, 20] {
        gate.set_limit(limit);
        sleep(ms(10)).await;
        assert_eq!(dependency.running(), limit);
    }
    gate.pause_for(secs(1));
    sleep(ms(10)).await;
    assert_eq!(dependency.running(), 0);
    batch.await.unwrap();
    assert_eq!(dependency.peak(), 20);
    assert_idle(&gate);
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_to_the_rate() {
    let gate = builder(1).rate(Rate::per_second(50)).build().unwrap();
    let start = Instant::now();
    batch(&gate, 101, &Dependency::default()).await.unwrap();
    assert!((ms(2000)..ms(2030)).contains(&start.elapsed()), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_holders_age_is_that_of_its_item() {
    let gate = gate(1, Policy::Block);
    let _batch = batch(&gate, 100, &Dependency::default());
    sleep(ms(57)).await;
    assert_eq!(gate.holders().iter().map(|holder| holder.age).collect::<Vec<_>>(), [ms(7)]);
}

#[tokio::test(start_paused = true)]
async fn what_an_item_keeps_of_itself_does_not_reach_the_next() {
    let gate = builder(1).cost_rate(Rate::per_second(10)).build().unwrap();
    let (earlier, start) = (Arc::new(Mutex::new(None)), Instant::now());
    let work = move |_| {
        let earlier: Option<tidegate::Current> =
            earlier.lock().unwrap().replace(tidegate::current());
        earlier.inspect(|ended| ended.settle(1000));
        async {
            sleep(ms(1)).await;
            Ok::<_, Infallible>(())
        }
    };
    gate.fan_out(0..10, work).await.all().unwrap();
    drop(gate.request().cost(1).acquire().await.unwrap());
    assert_eq!(start.elapsed(), ms(10));
}

#[tokio::test(start_paused = true)]
async fn a_busy_gate_with_room_starts_every_item_at_once() {
    let (gate, dependency) = (gate(5000, Policy::Block), Dependency::default());
    drop(hold(&gate, 5000));
    let start = Instant::now();
    batch(&gate, 5000, &dependency).await.unwrap();
    assert_eq!((start.elapsed(), dependency.peak()), (ms(10), 5000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn batches_and_single_calls_on_real_threads_never_pass_the_limit() {
    const ITEMS: usize = 30_000;
    let (gate, dependency) = (gate(3, Policy::Block), Dependency::default());
    let visit = async |dependency: Dependency, item: usize| {
        let _visit = dependency.enter();
        if !item.is_multiple_of(3) {
            tokio::task::yield_now().await;
        }
        Ok::<_, Infallible>(item)
    };
    let batch = || {
        let dependency = dependency.clone();
        let outcomes = gate.fan_out(0..ITEMS, move |item| visit(dependency.clone(), item)).stream();
        outcomes.fold(0, async |sum, (index, outcome)| {
            assert!(matches!(outcome, tidegate::Outcome::Done(item) if item == index));
            sum + index
        })
    };
    let singles = async {
        for item in 0..1000 {
            gate.call(visit(dependency.clone(), item)).await.unwrap().unwrap();
        }
    };
    let (first, second, ()) = tokio::join!(batch(), batch(), singles);
    assert_eq!([first, second, batch().await], [ITEMS * (ITEMS - 1) / 2; 3]);
    assert!(dependency.peak() <= 3);
    assert_eq!([gate.stats().admitted as usize, dependency.calls()], [3 * ITEMS + 1000; 2]);
    assert_idle(&gate);
}

/// Counts its calls, each of which blocks its thread for `length`.
fn counted(
    length: Duration,
) -> (Arc<AtomicUsize>, impl Fn(usize) -> Ready<Result<(), Infallible>> + Send + Sync) {
    let calls = Arc::new(AtomicUsize::new(0));
    let count = calls.clone();
    (calls, move |_| {
        count.fetch_add(1, SeqCst);
        std::thread::sleep(length);
        ready(Ok(()))
    })
}

#[tokio::test]
async fn items_that_compute_do_not_run_back_to_back_in_one_poll() {
    let (calls, work) = counted(ms(2));
    let batch = tokio::spawn(Gate::new(1).fan_out(0..20, work).into_future());
    let mut seen = HashSet::new();
    // It wakes itself, which unlike `yield_now` puts it straight at the back of the runtime's queue.
    let other = tokio::spawn(std::future::poll_fn(move |cx| {
        seen.insert(calls.load(SeqCst));
        cx.waker().wake_by_ref();
        if seen.contains(&20) { Poll::Ready(seen.len()) } else { Poll::Pending }
    }));
    assert_eq!((batch.await.unwrap().partial().len(), other.await.unwrap()), (20, 21));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_batch_of_quick_items_calls_no_more_work() {
    let (calls, work) = counted(Duration::ZERO);
    let mut outcomes = Gate::new(2).fan_out(0..10_000, work).read_ahead(1000).stream();
    outcomes.next().await;
    drop(outcomes);
    let before = calls.load(SeqCst);
    sleep(ms(5)).await;
    assert_eq!(calls.load(SeqCst), before);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_dropping_the_copy_for_a_retry_loses_no_other_item() {
    #[derive(Clone)]
    struct Item(usize);
    impl Drop for Item {
        fn drop(&mut self) {
            assert!(self.0 != 3 || std::thread::panicking());
        }
    }
    let work = async |_| {
        sleep(ms(1)).await;
        Ok::<_, Infallible>(())
    };
    let batch = Gate::new(1).fan_out((0..10).map(Item), work).retry(1, |_| true).timeout(secs(60));
    assert_eq!(batch.await.partial().len(), 9);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn children_that_share_a_slot_are_each_counted_once() {
    let gate = gate(3, Policy::Block);
    for round in 1..=10 {
        let parent = || {
            let inner = gate.clone();
            let work = async |_| {
                tokio::task::yield_now().await;
                Ok::<_, Infallible>(())
            };
            gate.call(async move { inner.fan_out(0..5000, work).share_slot().await.all().is_ok() })
        };
        assert!(matches!(tokio::join!(parent(), parent()), (Ok(true), Ok(true))));
        assert_eq!(gate.stats().admitted, round * 10_002);
    }
}

//! Tasks and fan-outs, each beside what one writes by hand on a tokio semaphore.

#[path = "admission/table.rs"]
#[allow(dead_code)]
mod table;

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use table::{Table, per_operation};
use tidegate::Gate;
use tokio::{
    runtime::Runtime,
    sync::Semaphore,
    task::{JoinSet, yield_now},
    time::timeout,
};

const LIMIT: usize = 64;
const MILLION: usize = 1_000_000;

async fn work(item: usize, yields: bool) -> Result<usize, ()> {
    if yields {
        yield_now().await;
    }
    Ok(black_box(item))
}

async fn fan_out(items: usize, limit: usize, yields: bool) {
    let outcomes = Gate::new(limit).fan_out(0..items, move |item| work(item, yields)).stream();
    assert_eq!(
        outcomes.fold(0, async |done, (_, outcome)| done + usize::from(outcome.is_done())).await,
        items
    );
}

async fn scope(items: usize, limit: usize, yields: bool) {
    let spawn_all = async |scope: tidegate::TaskScope| {
        for item in 0..items {
            scope.spawn(work(item, yields)).await.unwrap().detach();
        }
    };
    Gate::new(limit).scope(spawn_all).await;
}

async fn join_set(items: usize, limit: usize, yields: bool) {
    let (semaphore, mut tasks, mut done) = (Arc::new(Semaphore::new(limit)), JoinSet::new(), 0);
    for item in 0..items {
        let permit = semaphore.clone().acquire_owned().await.unwrap();
        tasks.spawn(async move {
            let _permit = permit;
            work(item, yields).await
        });
        while let Some(result) = tasks.try_join_next() {
            done += usize::from(result.unwrap().is_ok());
        }
    }
    assert_eq!(done + tasks.join_all().await.len(), items);
}

async fn call(items: usize) {
    let gate = Gate::new(LIMIT);
    for item in 0..items {
        gate.call(work(item, false)).await.unwrap().unwrap();
    }
}

async fn run(items: usize) {
    let gate = Gate::new(LIMIT);
    for item in 0..items {
        gate.run(|| work(item, false)).await.unwrap().unwrap();
    }
}

/// A million items in batches of `items`, all through one gate.
async fn in_place(items: usize, yields: bool) {
    let gate = Gate::new(LIMIT);
    for _ in 0..MILLION / items {
        let outcomes = gate.fan_out(0..items, |item| work(item, yields)).in_place().stream();
        let done = outcomes.fold(0, async |done, (_, it)| done + usize::from(it.is_done()));
        assert_eq!(done.await, items);
    }
}

async fn buffer_unordered(items: usize, yields: bool) {
    let semaphore = &Semaphore::new(LIMIT);
    for _ in 0..MILLION / items {
        let calls = stream::iter(0..items).map(|item| async move {
            let _permit = semaphore.acquire().await.unwrap();
            work(item, yields).await
        });
        let results = calls.buffer_unordered(LIMIT);
        assert_eq!(results.fold(0, async |done, it| done + usize::from(it.is_ok())).await, items);
    }
}

async fn spawn(items: usize) {
    let semaphore = Arc::new(Semaphore::new(LIMIT));
    for item in 0..items {
        let wait = timeout(Duration::from_secs(30), semaphore.clone().acquire_owned());
        let permit = wait.await.unwrap().unwrap();
        let task = tokio::spawn(async move {
            let _permit = permit;
            work(item, false).await
        });
        task.await.unwrap().unwrap();
    }
}

fn time(runtime: &Runtime, items: usize, run: impl Future<Output = ()> + Send + 'static) -> f64 {
    let start = Instant::now();
    runtime.block_on(runtime.spawn(run)).unwrap();
    per_operation(start.elapsed(), items)
}

/// The most memory that this process has had resident, in KiB. Linux only.
fn peak_resident() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok())
}

fn main() {
    let table = Table::new(5);
    let runtime = table::runtime(2);
    time(&runtime, 1, async {});
    if let Some(idle) = peak_resident().filter(|_| table.wants("memory")) {
        for items in [1_000_000, 10_000_000] {
            time(&runtime, items, fan_out(items, LIMIT, true));
            println!(
                "memory, {items} items: {} KiB over an idle process",
                peak_resident().unwrap_or(idle) - idle
            );
        }
    }

    for (items, limit, yields) in [
        (1_000_000, LIMIT, false),
        (1_000_000, LIMIT, true),
        (200_000, 4, true),
        (200_000, 5000, true),
    ] {
        for workers in [1, 2] {
            let runtime = table::runtime(workers);
            let kind = if yields { "yielding" } else { "ready" };
            table.row(
                &format!("fan_out, {items} {kind} at {limit}, {workers} worker(s)"),
                &[
                    ("tidegate", &|| time(&runtime, items, fan_out(items, limit, yields))),
                    ("semaphore + JoinSet", &|| {
                        time(&runtime, items, join_set(items, limit, yields))
                    }),
                ],
            );
        }
    }
    for (items, yields) in [(1000, false), (1000, true), (MILLION, false), (MILLION, true)] {
        let runtime = table::runtime(1);
        table.row(
            &format!("in_place, batches of {items} {}", if yields { "yielding" } else { "ready" }),
            &[
                ("tidegate", &|| time(&runtime, MILLION, in_place(items, yields))),
                ("semaphore + buffer_unordered", &|| {
                    time(&runtime, MILLION, buffer_unordered(items, yields))
                }),
            ],
        );
    }
    let items = 200_000;
    for workers in [1, 2] {
        let runtime = table::runtime(workers);
        table.row(
            &format!("scope.spawn, {workers} worker(s)"),
            &[
                ("tidegate", &|| time(&runtime, items, scope(items, LIMIT, true))),
                ("semaphore + JoinSet", &|| time(&runtime, items, join_set(items, LIMIT, true))),
            ],
        );
        table.row(
            &format!("call, one at a time, {workers} worker(s)"),
            &[
                ("tidegate", &|| time(&runtime, items, call(items))),
                ("semaphore + spawn", &|| time(&runtime, items, spawn(items))),
            ],
        );
        table.row(
            &format!("run, one at a time, {workers} worker(s)"),
            &[
                ("tidegate", &|| time(&runtime, items, run(items))),
                ("semaphore + spawn", &|| time(&runtime, items, spawn(items))),
            ],
        );
    }
}

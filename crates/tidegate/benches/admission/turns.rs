//! Many callers taking turns at a few permits.

use std::{sync::Arc, time::Duration};

use tidegate::Gate;
use tokio::{sync::Semaphore, task::yield_now, time::timeout};

use crate::table::{Table, on_tasks, on_threads, runtime};

pub fn run(table: &Table) {
    for (tasks, permits) in [(1000, 8), (20, 3), (50_000, 200)] {
        for workers in [1, 2] {
            let runtime = runtime(workers);
            let size = (tasks, 200_000 / tasks);
            let gate = Gate::builder("turns").limit(permits).queue(tasks).build().unwrap();
            let semaphore = Arc::new(Semaphore::new(permits));
            let ours = || {
                on_tasks(&runtime, size, &gate, |gate, count| async move {
                    for _ in 0..count {
                        let _permit = gate.acquire().await.unwrap();
                        yield_now().await;
                    }
                })
            };
            let peer = || {
                on_tasks(&runtime, size, &semaphore, |semaphore, count| async move {
                    for _ in 0..count {
                        let acquire = semaphore.clone().acquire_owned();
                        let _permit =
                            timeout(Duration::from_secs(30), acquire).await.unwrap().unwrap();
                        yield_now().await;
                    }
                })
            };
            table.row(
                &format!("turns, {tasks} tasks at {permits}, {workers} worker(s)"),
                &[("tidegate", &ours), ("tokio timeout", &peer)],
            );
        }
    }

    let (gate, semaphore) = (Gate::new(2), Arc::new(async_lock::Semaphore::new(2)));
    let ours = || {
        let _permit = gate.acquire_blocking().unwrap();
        std::thread::yield_now();
    };
    let peer = || {
        let _permit = semaphore.acquire_arc_blocking();
        std::thread::yield_now();
    };
    let (runtime, in_order) = (runtime(1), Semaphore::new(2));
    let fair_peer = || {
        let _permit = runtime.block_on(in_order.acquire()).unwrap();
        std::thread::yield_now();
    };
    let ours = || on_threads(16, 1000, ours);
    table.row(
        "blocking turns, 16 threads at 2, in order",
        &[("tidegate", &ours), ("tokio", &|| on_threads(16, 1000, fair_peer))],
    );
    table.row(
        "blocking turns, 16 threads at 2, against no order",
        &[("tidegate", &ours), ("async-lock", &|| on_threads(16, 1000, peer))],
    );
}

//! Acquire plus release on a gate with room.

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tidegate::Gate;
use tokio::{sync::Semaphore, time::timeout};

use crate::table::{Table, on_tasks, on_threads, runtime};

const COUNT: usize = 1_000_000;
const WAIT: Duration = Duration::from_secs(30);

pub fn run(table: &Table) {
    let gate = Gate::new(8);
    let tokio = Arc::new(Semaphore::new(8));
    let async_lock = Arc::new(async_lock::Semaphore::new(8));

    for threads in [1, 2] {
        let ours = || on_threads(threads, COUNT, || drop(black_box(gate.try_acquire().unwrap())));
        table.row(
            &format!("try_acquire, {threads} thread(s)"),
            &[
                ("tidegate", &ours),
                ("tokio", &|| {
                    on_threads(threads, COUNT, || {
                        drop(black_box(tokio.clone().try_acquire_owned().unwrap()))
                    })
                }),
                ("async-lock", &|| {
                    on_threads(threads, COUNT, || {
                        drop(black_box(async_lock.try_acquire_arc().unwrap()))
                    })
                }),
            ],
        );
        let word = AtomicU64::new(8);
        let floor = || {
            black_box(word.fetch_sub(1, Ordering::Acquire));
            black_box(word.fetch_add(1, Ordering::Release));
        };
        table.row(
            &format!("try_acquire against the floor, {threads} thread(s)"),
            &[("tidegate", &ours), ("two atomic adds", &|| on_threads(threads, COUNT, floor))],
        );
    }

    table.row(
        "acquire_blocking, free gate",
        &[
            ("tidegate", &|| {
                on_threads(1, COUNT, || drop(black_box(gate.acquire_blocking().unwrap())))
            }),
            ("async-lock", &|| {
                on_threads(1, COUNT, || drop(black_box(async_lock.acquire_arc_blocking())))
            }),
        ],
    );

    let runtime = runtime(1);
    let size = (1, COUNT / 4);
    let peer = || {
        on_tasks(&runtime, size, &tokio, |semaphore, count| async move {
            for _ in 0..count {
                drop(black_box(
                    timeout(WAIT, semaphore.clone().acquire_owned()).await.unwrap().unwrap(),
                ));
            }
        })
    };
    let plain = || {
        on_tasks(&runtime, size, &gate, |gate, count| async move {
            for _ in 0..count {
                drop(black_box(gate.acquire().await.unwrap()));
            }
        })
    };
    let described = || {
        on_tasks(&runtime, size, &gate, |gate, count| async move {
            for _ in 0..count {
                drop(black_box(gate.request().timeout(WAIT).acquire().await.unwrap()));
            }
        })
    };
    table.row("acquire, free gate", &[("tidegate", &plain), ("tokio timeout", &peer)]);
    table.row(
        "request().timeout().acquire(), free gate",
        &[("tidegate", &described), ("tokio timeout", &peer)],
    );
}

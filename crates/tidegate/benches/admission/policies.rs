//! A rate, and a refusal.

use std::{hint::black_box, num::NonZeroU32, sync::Arc};

use governor::{Quota, RateLimiter};
use tidegate::{Gate, Rate};
use tokio::sync::Semaphore;

use crate::table::{Table, on_threads};

const COUNT: usize = 200_000;

pub fn run(table: &Table) {
    let gate =
        Gate::builder("rate").limit(8).rate(Rate::per_second(1_000_000_000)).build().unwrap();
    let governor = RateLimiter::direct(Quota::per_second(NonZeroU32::new(1_000_000_000).unwrap()));
    let semaphore = Arc::new(Semaphore::new(8));
    for threads in [1, 2] {
        let ours = || on_threads(threads, COUNT, || drop(black_box(gate.try_acquire().unwrap())));
        let chained = || {
            governor.check().unwrap();
            drop(black_box(semaphore.clone().try_acquire_owned().unwrap()));
        };
        table.row(
            &format!("rate and limit, {threads} thread(s)"),
            &[("tidegate", &ours), ("governor + tokio", &|| on_threads(threads, COUNT, chained))],
        );
    }

    let (full, none) = (Gate::new(1), Arc::new(Semaphore::new(0)));
    let _held = full.try_acquire().unwrap();
    table.row(
        "refusal",
        &[
            ("tidegate", &|| {
                on_threads(1, COUNT, || drop(black_box(full.try_acquire().unwrap_err())))
            }),
            ("tokio (no reason or hint)", &|| {
                on_threads(1, COUNT, || {
                    black_box(none.clone().try_acquire_owned().unwrap_err());
                })
            }),
        ],
    );
}

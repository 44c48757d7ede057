//! Gates that have something to decide.

use std::{
    collections::VecDeque,
    hint::black_box,
    num::NonZeroU32,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Instant,
};

use governor::{Quota, RateLimiter};
use tidegate::{Gate, Key, Permit, Policy, Rate, Turn, Waiter};
use tokio::sync::Semaphore;

use crate::table::{Table, on_threads, per_operation};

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

    for keyed in [false, true] {
        table.row(
            if keyed { "growth with keys, one waiter each" } else { "growth with waiters" },
            &[("1,000", &|| behind(1000, keyed)), ("100,000", &|| behind(100_000, keyed))],
        );
    }
}

/// One release, hand-off and new arrival, with `waiters` in the queue throughout.
fn behind(waiters: usize, keyed: bool) -> f64 {
    let gate = Gate::builder("growth").limit(1).key_limit(1).policy(Policy::Block).build().unwrap();
    let mut serial = 0usize;
    let mut join = || -> Waiter {
        serial += 1;
        let request = if keyed {
            gate.request().key(Key::from(serial.to_le_bytes()))
        } else {
            gate.request()
        };
        let Ok(Turn::Later(waiter)) = request.join() else { unreachable!("the gate is full") };
        waiter
    };
    let mut held: Permit = gate.try_acquire().unwrap();
    let mut queue: VecDeque<_> = (0..waiters).map(|_| join()).collect();
    let start = Instant::now();
    for _ in 0..COUNT {
        drop(held);
        let next =
            Pin::new(&mut queue.pop_front().unwrap()).poll(&mut Context::from_waker(Waker::noop()));
        let Poll::Ready(Ok(permit)) = next else { unreachable!("it was its turn") };
        held = permit;
        queue.push_back(join());
    }
    per_operation(start.elapsed(), COUNT)
}

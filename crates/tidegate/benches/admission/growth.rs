//! Whether an operation costs more in a large tree or behind a long queue. A ratio of 1 is flat.

use std::{
    collections::VecDeque,
    hint::black_box,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use tidegate::{Gate, Pool, Request, Turn, Waiter};

use crate::table::{Table, per_operation};

const COUNT: usize = 50_000;

pub fn run(table: &Table) {
    let row = |name: &str, round: &dyn Fn(usize) -> f64| {
        table.row(name, &[("10", &|| round(10)), ("10,000", &|| round(10_000))]);
    };
    row("growth of a turn with waiters", &|size| turns(size, false));
    row("growth of a turn with keys", &|size| turns(size, true));
    row("growth of a turn with gates", &turns_in_a_tree);
    let members = |size| move || turns_in_a_pool(size);
    table.row("growth of a turn with members", &[("3", &members(3)), ("300", &members(300))]);
    row("growth of a key's pause with waiters", &|size| pauses(&[gate(1, None)], size));
    row("growth of a key's pause with gates", &|size| {
        let outer = gate(1, None);
        let inner = (0..size).map(|_| gate(1, Some(&outer)));
        pauses(&[outer.clone()].into_iter().chain(inner).collect::<Vec<_>>(), size)
    });
}

fn gate(limit: usize, outer: Option<&Gate>) -> Gate {
    let builder = Gate::builder("growth").limit(limit).key_limit(1).queue(1_000_000);
    outer.into_iter().fold(builder, tidegate::Builder::within).build().unwrap()
}

fn join(request: Request) -> Waiter {
    let Ok(Turn::Later(waiter)) = request.join() else { unreachable!("the gate is full") };
    waiter
}

/// Times one release, grant and new arrival, with `waiters` in the queue throughout.
fn time_turns(gate: &Gate, waiters: usize, mut request: impl FnMut() -> Request) -> f64 {
    let mut held = gate.try_acquire().unwrap();
    let mut queue: VecDeque<_> = (0..waiters).map(|_| join(request())).collect();
    let (start, mut context) = (Instant::now(), Context::from_waker(Waker::noop()));
    for _ in 0..COUNT {
        drop(held);
        let next = Pin::new(&mut queue.pop_front().unwrap()).poll(&mut context);
        let Poll::Ready(Ok(permit)) = next else { unreachable!("it was its turn") };
        held = permit;
        queue.push_back(join(request()));
    }
    per_operation(start.elapsed(), COUNT)
}

fn turns(waiters: usize, keyed: bool) -> f64 {
    let (gate, mut keys) = (gate(1, None), 0_u64..);
    time_turns(&gate, waiters, || match keys.next().filter(|_| keyed) {
        Some(key) => gate.request().key(key),
        None => gate.request(),
    })
}

/// Turns at one inner gate, while each of the others is full and has a waiter.
fn turns_in_a_tree(gates: usize) -> f64 {
    let outer = gate(gates, None);
    let others: Vec<_> = (1..gates).map(|_| gate(1, Some(&outer))).collect();
    let _full: Vec<_> = others.iter().map(|it| (it.try_acquire(), join(it.request()))).collect();
    let gate = gate(1, Some(&outer));
    time_turns(&gate, 10, || gate.request())
}

/// Turns at a pool whose other members are full.
fn turns_in_a_pool(members: usize) -> f64 {
    let total = gate(2 * members, None);
    let member = |_| Gate::builder("member").limit(1).beside(&total).build().unwrap();
    let pool = Pool::new(&total);
    pool.set_members(&(0..members).map(member).collect::<Vec<_>>(), &[]).unwrap();
    let _full: Vec<_> = (1..members).map(|_| pool.try_acquire().unwrap()).collect();
    time_turns(&pool, 10, || pool.request())
}

/// Pauses, at the first gate, a key that has half of the waiters. The rest have a key each, and are
/// spread over all the gates.
fn pauses(gates: &[Gate], waiters: usize) -> f64 {
    let _held = gates[0].try_acquire().unwrap();
    let request = |n: usize| match n % 2 {
        0 => gates[gates.len() - 1].request().key("paused"),
        _ => gates[n % gates.len()].request().key(n),
    };
    let _waiters: Vec<_> = (0..waiters).map(|n| join(request(n))).collect();
    let start = Instant::now();
    for _ in 0..COUNT {
        gates[0].pause_key_for(black_box("paused"), Duration::from_secs(1));
    }
    per_operation(start.elapsed(), COUNT)
}

//! Rates and pauses.

use std::{
    thread,
    time::{Duration, Instant},
};

use tidegate::{Gate, Rate, Reason};

use crate::{Machine, until};

const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn a_burst_is_shared_and_outlasts_those_who_used_it() {
    let machine = Machine::new();
    let gate = || machine.share(Gate::builder("db").rate(Rate::new(1, HOUR)).burst(3));
    let answers = [(); 5].map(|()| gate().try_acquire().map(drop));
    assert_eq!(answers.each_ref().map(Result::is_ok), [true, true, true, false, false]);
    let rejected = answers[4].as_ref().unwrap_err();
    assert_eq!(rejected.reason(), Reason::RateLimited);
    assert!(rejected.retry_after().unwrap() > HOUR / 2);
}

#[test]
fn racing_gates_keep_to_one_rate() {
    let (machine, rate) = (Machine::new(), Rate::new(100, Duration::from_secs(1)));
    let gates = [(); 4].map(|()| machine.share(Gate::builder("db").rate(rate).burst(1)));
    let began = Instant::now();
    thread::scope(|scope| {
        for gate in &gates {
            scope.spawn(|| (0..10).for_each(|_| drop(gate.acquire_blocking().unwrap())));
        }
    });
    assert!(began.elapsed() >= Duration::from_millis(380), "{:?}", began.elapsed());
}

#[test]
fn a_refund_of_cost_reaches_the_others() {
    let machine = Machine::new();
    let gate =
        || machine.share(Gate::builder("db").cost_rate(Rate::new(1000, HOUR)).cost_burst(100));
    let (a, b) = (gate(), gate());
    let mut permit = a.request().cost(500).try_acquire().unwrap();
    assert_eq!(b.request().cost(10).try_acquire().unwrap_err().reason(), Reason::RateLimited);
    permit.settle(20);
    assert!(b.request().cost(10).try_acquire().is_ok());
}

#[test]
fn a_pause_binds_the_others_at_once_and_outlasts_its_maker() {
    let machine = Machine::new();
    let present = machine.gate(2);
    machine.gate(2).pause_for(HOUR);
    for gate in [present, machine.gate(2)] {
        let rejected = gate.try_acquire().unwrap_err();
        assert_eq!(rejected.reason(), Reason::Paused);
        assert!(rejected.retry_after().unwrap() > HOUR / 2);
    }
}

#[test]
fn a_keys_pause_binds_that_key_alone() {
    let machine = Machine::new();
    let present = machine.gate(2);
    machine.gate(2).pause_key_for("noisy", HOUR);
    let refusal =
        |gate: &Gate, key| gate.request().key(key).try_acquire().err().map(|it| it.reason());
    until(|| refusal(&present, "noisy") == Some(Reason::Paused));
    let newcomer = machine.gate(2);
    assert_eq!(
        [refusal(&newcomer, "noisy"), refusal(&newcomer, "quiet")],
        [Some(Reason::Paused), None]
    );
}

//! The limit, and whose turn it is.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use tidegate::{Gate, Reason, Scope};

use crate::Machine;

#[test]
fn a_first_use_has_slots_at_once_and_keeps_none_that_are_idle() {
    let machine = Machine::new();
    let (a, b) = (machine.gate(2), machine.gate(2));
    let (first, _second) = (a.try_acquire().unwrap(), a.try_acquire().unwrap());
    let rejected = b.try_acquire().unwrap_err();
    assert_eq!((rejected.reason(), rejected.scope()), (Reason::Full, Scope::Host));
    assert_eq!((b.stats().available, b.stats().in_flight), (0, 0));
    drop(first);
    assert!(b.try_acquire().is_ok());
}

#[test]
fn racing_gates_never_pass_the_limit_and_all_get_through() {
    let (machine, running, peak) = (Machine::new(), AtomicUsize::new(0), AtomicUsize::new(0));
    let call = |gate: &Gate, weight| {
        let _permit = gate.request().weight(weight).acquire_blocking().unwrap();
        peak.fetch_max(running.fetch_add(weight, SeqCst) + weight, SeqCst);
        thread::yield_now();
        running.fetch_sub(weight, SeqCst);
    };
    let gates = [(); 4].map(|()| machine.gate(3));
    thread::scope(|scope| {
        for (index, gate) in gates.iter().chain(&gates).enumerate() {
            scope.spawn(move || (0..150).for_each(|round| call(gate, 1 + (index + round) % 3)));
        }
    });
    assert_eq!(peak.into_inner(), 3);
    assert_eq!(gates[0].stats().available, 3);
}

#[test]
fn processes_take_turns_however_many_calls_each_has_waiting() {
    let (machine, order) = (Machine::new(), Mutex::new(String::new()));
    let held = machine.gate(1).try_acquire().unwrap();
    let (greedy, modest, mut queued) = (machine.gate(1), machine.gate(1), 0);
    thread::scope(|scope| {
        for (gate, name) in [(&greedy, 'g'); 4].into_iter().chain([(&modest, 'm'); 2]) {
            let order = &order;
            scope.spawn(move || {
                let _permit = gate.acquire_blocking().unwrap();
                order.lock().unwrap().push(name);
            });
            queued += 1;
            machine.until(|gate| gate.queued == queued);
        }
        assert!(machine.gate(1).try_acquire().is_err());
        drop(held);
    });
    assert_eq!(order.into_inner().unwrap(), "gmgmgg");
}

#[test]
fn a_heavy_waiter_is_not_passed_by_light_calls() {
    let machine = Machine::new();
    let (light, heavy) = (machine.gate(2), machine.gate(2));
    let held = light.try_acquire().unwrap();
    let turn = heavy.request().weight(2).join().unwrap();
    assert!(light.try_acquire().is_err());
    drop(turn);
    assert!(light.try_acquire().is_ok(), "a waiter that has left holds up nobody");
    drop(held);
}

#[test]
fn the_lowest_limit_holds_for_as_long_as_its_gate_is_open() {
    let machine = Machine::new();
    let (high, low) = (machine.gate(5), machine.gate(1));
    let _held = high.try_acquire().unwrap();
    assert_eq!((high.try_acquire().unwrap_err().limit(), high.stats().limit), (1, 1));
    low.set_limit(2);
    let _second = high.try_acquire().unwrap();
    assert!(high.try_acquire().is_err());
    drop(low);
    assert!(high.try_acquire().is_ok());
}

#[test]
fn a_call_that_waits_at_an_outer_gate_keeps_no_slot_of_the_inner() {
    let machine = Machine::new();
    let outer = machine.share(Gate::builder("outer").limit(1));
    let inner = machine.share(Gate::builder("db").limit(1).within(&outer));
    let held = machine.share(Gate::builder("outer").limit(1)).try_acquire().unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| inner.acquire_blocking().unwrap());
        crate::until(|| outer.queued() == 1);
        let elsewhere = machine.gate(1).acquire_blocking().unwrap();
        drop((held, elsewhere));
        let _permit = call.join().unwrap();
        assert!(machine.gate(1).try_acquire().is_err());
    });
}

#[test]
fn a_name_is_text_and_never_a_path() {
    let machine = Machine::new();
    let names = ["../../escape", "/", "A", "a", "two\nlines \u{1b}[31m"];
    let gates = names.map(|name| machine.share(Gate::builder(name).limit(1)));
    let _permits = gates.each_ref().map(|gate| gate.try_acquire().unwrap());
    let listed = machine.host.gates().unwrap();
    assert_eq!(listed.iter().map(|gate| &*gate.name).collect::<Vec<_>>(), names);
    assert!(!listed[4].to_string().contains('\u{1b}'));
    assert_eq!(machine.host.directory().parent().unwrap().read_dir().unwrap().count(), 1);
}

#[test]
fn a_gate_is_shared_only_once() {
    let machine = Machine::new();
    let gate = machine.gate(1);
    let error = machine.host.share(&gate).unwrap_err();
    assert_eq!(error.to_string(), "gate \"db\" is already shared");
    assert!(gate.try_acquire().is_ok());
}

#[test]
fn the_file_shrinks_again_after_a_crowd() {
    let machine = Machine::new();
    let _gate = machine.gate(1);
    let size = || machine.file().metadata().unwrap().len();
    let (alone, crowd) = (size(), [(); 40].map(|()| machine.gate(1)));
    let crowded = size();
    drop(crowd);
    // Up to 16 empty seats may stay.
    crate::until(|| size() < alone + (crowded - alone) / 2);
}

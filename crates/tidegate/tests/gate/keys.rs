//! Keys.

use tidegate::{Policy, Reason};

use crate::fixtures::*;

#[test]
fn keys_take_turns() {
    let gate = gate(1, Policy::Block);
    let held = gate.try_acquire().unwrap();
    let waiters =
        "aaaabbc".chars().map(|key| (key, queue(gate.request().key(key.to_string())))).collect();
    assert_eq!(String::from_iter(served_order(held, waiters)), "abcabaa");
}

#[test]
fn a_capped_key_with_a_long_queue_does_not_delay_another() {
    let gate = builder(20).policy(Policy::Block).key_limit(8).build().unwrap();
    let mut running: Vec<_> =
        (0..8).map(|_| gate.request().key("a").try_acquire().unwrap()).collect();
    let mut waiting: Vec<_> = (0..1000).map(|_| queue(gate.request().key("a"))).collect();
    assert!(gate.request().key("b").try_acquire().is_ok());
    assert_eq!(reason(gate.request().key("a").try_acquire()), Reason::KeyLimit);
    running.pop();
    let _next = poll(&mut waiting[0]).unwrap().unwrap();
    assert!(poll(&mut waiting[1]).is_none());
}

#[test]
fn one_key_cannot_fill_the_queue_against_the_others() {
    let gate = builder(1).policy(Policy::Block).queue(10).build().unwrap();
    let _held = gate.try_acquire().unwrap();
    let mut heavy: Vec<_> = (0..10).map(|_| queue(gate.request().key("heavy"))).collect();
    let light: Vec<_> = (0..20).filter_map(|_| gate.request().key("light").join().ok()).collect();
    assert_eq!(light.len(), 5);
    assert_eq!(reason(gate.request().key("heavy").join()), Reason::QueueFull);
    let displaced: Vec<_> = heavy.iter_mut().map(|waiter| poll(waiter).map(reason)).collect();
    assert_eq!(displaced, [[None; 5], [Some(Reason::Displaced); 5]].concat());
}

#[test]
fn raising_the_key_limit_admits_at_once() {
    let gate = builder(4).policy(Policy::Block).key_limit(1).build().unwrap();
    let _held = gate.request().key("a").try_acquire().unwrap();
    let mut waiter = queue(gate.request().key("a"));
    let mut settings = gate.settings();
    settings.key_limit = Some(2);
    gate.apply(&settings).unwrap();
    assert!(poll(&mut waiter).unwrap().is_ok());
}

#[test]
fn a_number_is_the_same_key_as_its_digits() {
    let gate = builder(9).key_limit(1).build().unwrap();
    let _held = gate.request().key(42_u64).try_acquire().unwrap();
    for same in [gate.request().key(42_i32), gate.request().key("42")] {
        assert_eq!(reason(same.try_acquire()), tidegate::Reason::KeyLimit);
    }
    assert!(gate.request().key(-42).try_acquire().is_ok());
}

//! loom models of the real fast path and lock, each named for its race.
//!
//! They are built only with `--cfg tidegate_loom`, as `scripts/test` does.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use loom::{cell::UnsafeCell, future::block_on, sync::Arc, thread};

use crate::{Gate, Permit, Policy, Reason, Turn, Waiter};

/// A gate whose free slots are all lent to the fast path.
fn gate(limit: usize) -> Gate {
    let gate = Gate::builder("model").limit(limit).policy(Policy::Block).build().unwrap();
    drop(gate.request().weight(limit).try_acquire().unwrap());
    gate
}

fn fast_permit(gate: &Gate) -> Permit {
    let permit = gate.try_acquire().unwrap();
    assert!(!permit.is_timed(), "the model must exercise the fast path");
    permit
}

fn waiter(gate: &Gate) -> Waiter {
    let Ok(Turn::Later(mut waiter)) = gate.join() else { panic!("the gate should be full") };
    assert!(poll(&mut waiter).is_pending());
    waiter
}

fn poll(waiter: &mut Waiter) -> Poll<Result<Permit, crate::Rejected>> {
    Pin::new(waiter).poll(&mut Context::from_waker(Waker::noop()))
}

fn assert_idle(gate: &Gate, admitted: u64) {
    let stats = gate.stats();
    assert_eq!((stats.in_flight, stats.queued, stats.available), (0, 0, stats.limit));
    assert_eq!(stats.admitted, admitted + 1);
}

/// Stands for the dependency: loom fails if two uses are not ordered one after the other.
struct Exclusive(UnsafeCell<()>);

impl Exclusive {
    fn new() -> Arc<Self> {
        Arc::new(Self(UnsafeCell::new(())))
    }

    fn use_under(&self, permit: Permit) {
        self.0.with_mut(|_| ());
        drop(permit);
    }
}

#[test]
fn cancel_against_grant() {
    loom::model(|| {
        let gate = gate(1);
        let (held, cancelled, next) = (fast_permit(&gate), waiter(&gate), waiter(&gate));
        let release = thread::spawn(move || drop(held));
        let cancel = thread::spawn(move || drop(cancelled));
        drop(block_on(next).unwrap());
        release.join().unwrap();
        cancel.join().unwrap();
        // The cancelled call has one outcome: it left.
        assert_eq!(gate.stats().left, 1);
        assert_idle(&gate, 2);
    });
}

#[test]
fn release_against_enqueue() {
    loom::model(|| {
        let (gate, dependency) = (gate(1), Exclusive::new());
        let (held, used) = (fast_permit(&gate), dependency.clone());
        let release = thread::spawn(move || used.use_under(held));
        dependency.use_under(block_on(gate.acquire()).unwrap());
        release.join().unwrap();
        assert_idle(&gate, 2);
    });
}

#[test]
fn grant_against_a_look() {
    loom::model(|| {
        let (gate, dependency) = (gate(1), Exclusive::new());
        let (held, mut next, used) = (fast_permit(&gate), waiter(&gate), dependency.clone());
        let release = thread::spawn(move || used.use_under(held));
        let permit = match poll(&mut next) {
            Poll::Ready(answer) => answer.unwrap(),
            Poll::Pending => block_on(next).unwrap(),
        };
        dependency.use_under(permit);
        release.join().unwrap();
        assert_idle(&gate, 2);
    });
}

#[test]
fn acquire_against_acquire() {
    loom::model(|| {
        let (gate, dependency) = (gate(1), Exclusive::new());
        let (other, used) = (gate.clone(), dependency.clone());
        let rival = thread::spawn(move || used.use_under(block_on(other.acquire()).unwrap()));
        dependency.use_under(block_on(gate.acquire()).unwrap());
        rival.join().unwrap();
        assert_idle(&gate, 2);
    });
}

#[test]
fn release_against_a_newcomer_with_someone_waiting() {
    loom::model(|| {
        let gate = gate(1);
        let (held, mut first) = (fast_permit(&gate), waiter(&gate));
        let release = thread::spawn(move || drop(held));
        assert_eq!(gate.try_acquire().unwrap_err().reason(), Reason::Full);
        release.join().unwrap();
        assert!(matches!(poll(&mut first), Poll::Ready(Ok(_))));
        assert_idle(&gate, 2);
    });
}

#[test]
fn shrink_against_release() {
    loom::model(|| {
        let gate = gate(2);
        let (released, kept) = (fast_permit(&gate), fast_permit(&gate));
        let release = thread::spawn(move || drop(released));
        gate.set_limit(1);
        assert!(gate.try_acquire().is_err());
        release.join().unwrap();
        assert!(gate.try_acquire().is_err());
        drop(kept);
        let only = gate.try_acquire().unwrap();
        assert!(gate.try_acquire().is_err());
        drop(only);
        assert_idle(&gate, 3);
    });
}

#[test]
fn last_permit_against_last_handle() {
    loom::model(|| {
        let gate = gate(2);
        let permits = [fast_permit(&gate), fast_permit(&gate)];
        let tree = gate.core().tree.clone();
        let releases = permits.map(|permit| thread::spawn(move || drop(permit)));
        drop(gate);
        for release in releases {
            release.join().unwrap();
        }
        assert_eq!(std::sync::Arc::strong_count(&tree), 1, "the gate was not freed");
    });
}

#[test]
fn last_inner_permit_against_the_outer_handle() {
    loom::model(|| {
        let outer = gate(2);
        let held = fast_permit(&outer);
        let inner = Gate::builder("inner").limit(1).within(&outer).build().unwrap();
        let (permit, tree) = (inner.try_acquire().unwrap(), outer.core().tree.clone());
        let release = thread::spawn(move || drop((inner, permit)));
        drop((outer, held));
        release.join().unwrap();
        assert_eq!(std::sync::Arc::strong_count(&tree), 1, "a gate was not freed");
    });
}

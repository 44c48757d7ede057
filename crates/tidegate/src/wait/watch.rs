//! One timer that a gate's waiters share.
//!
//! Nearly every waiter is admitted long before its wait would end, and setting and cancelling a
//! timer is a third of its cost. So the first waiter's timer is put where others can use it. A
//! waiter on the same runtime, whose own time is no earlier, takes a seat instead of setting one.
//! If the timer does fire, it wakes those still seated and they set their own.
//!
//! The timer wakes the gate, not a task, so it does not matter whether the waiter that set it is
//! ever polled again. It is dropped with its last seat.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
};

use tokio::{
    runtime::{Handle, Id},
    time::{Instant, Sleep},
};

use crate::{
    engine::{Nanos, Ticket},
    shared::{Core, Family},
    sync,
};

/// Kept under the gate's lock.
pub(crate) struct Watch {
    at: Nanos,
    /// Another runtime's timers may be paused, or not be driven at all.
    runtime: Id,

    rung: bool,
    bell: Arc<Bell>,
    timer: Pin<Box<Sleep>>,
}

struct Bell {
    family: sync::Arc<Family>,
    /// For a timer that fires before its watch is in place.
    rung: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        self.family.with_watch(|watch, engine| {
            if let Some(watch) = watch.as_mut().filter(|watch| Arc::ptr_eq(&watch.bell, &self)) {
                watch.rung = true;
                engine.nudge_seated();
            }
        });
    }
}

impl Watch {
    /// Makes `timer` the gate's watch and seats the waiter, or gives it back.
    pub(super) fn start(
        core: &Core,
        ticket: Ticket,
        at: Nanos,
        mut timer: Pin<Box<Sleep>>,
    ) -> Result<(), Pin<Box<Sleep>>> {
        let bell = Arc::new(Bell { family: core.family.clone(), rung: AtomicBool::new(false) });
        // Unlocked, since it takes the runtime's lock and may ring the bell.
        if timer.as_mut().poll(&mut Context::from_waker(&Waker::from(bell.clone()))).is_ready() {
            return Err(timer);
        }
        let runtime = Handle::current().id();
        core.family.with_watch(|watch, engine| {
            if watch.is_some() || bell.rung.load(SeqCst) || !engine.seat(ticket) {
                return Err(timer);
            }
            *watch = Some(Box::new(Self { at, runtime, rung: false, bell, timer }));
            Ok(())
        })
    }

    /// The time for which it has rung, or 0. A runtime that shuts down rings it early.
    pub(super) fn rang(&self) -> Nanos {
        if self.rung && self.timer.deadline() <= Instant::now() { self.at } else { 0 }
    }

    /// Whether the calling task can rely on it to be woken by `at`.
    #[inline]
    pub(super) fn suits(&self, at: Nanos) -> bool {
        !self.rung
            && self.at <= at
            && Handle::try_current().is_ok_and(|handle| handle.id() == self.runtime)
    }
}

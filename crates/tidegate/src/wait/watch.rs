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

use slab::Slab;
use tokio::{
    runtime::{Handle, Id},
    time::{Instant, Sleep},
};

use crate::{
    engine::{Nanos, WaiterId},
    shared::{Core, Family},
    sync,
};

/// Kept under the gate's lock.
pub(crate) struct Watch {
    at: Nanos,
    /// Another runtime's timers may be paused, or not be driven at all.
    runtime: Id,
    seats: Slab<WaiterId>,
    rung: bool,
    bell: Arc<Bell>,
    timer: Pin<Box<Sleep>>,
}

/// While a seat is taken, its watch is the gate's.
#[derive(Clone, Copy)]
pub(super) struct Seat(usize);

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
                watch.seats.iter().for_each(|(_, waiter)| engine.nudge(*waiter));
            }
        });
    }
}

impl Watch {
    /// Makes `timer` the gate's watch, or gives it back if the gate has one.
    pub(super) fn start(
        core: &Core,
        id: WaiterId,
        at: Nanos,
        mut timer: Pin<Box<Sleep>>,
    ) -> Result<Seat, Pin<Box<Sleep>>> {
        let bell = Arc::new(Bell { family: core.family.clone(), rung: AtomicBool::new(false) });
        // Unlocked, since it takes the runtime's lock and may ring the bell.
        if timer.as_mut().poll(&mut Context::from_waker(&Waker::from(bell.clone()))).is_ready() {
            return Err(timer);
        }
        let runtime = Handle::current().id();
        core.family.with_watch(|watch, _| {
            if watch.is_some() || bell.rung.load(SeqCst) {
                return Err(timer);
            }
            let mut seats = Slab::new();
            let seat = Seat(seats.insert(id));
            *watch = Some(Self { at, runtime, seats, rung: false, bell, timer });
            Ok(seat)
        })
    }

    pub(super) fn board(watch: &mut Option<Self>, id: WaiterId, at: Nanos) -> Option<Seat> {
        let watch = watch.as_mut().filter(|watch| watch.suits(at))?;
        Some(Seat(watch.seats.insert(id)))
    }

    pub(super) fn covers(watch: &Option<Self>, at: Nanos) -> bool {
        watch.as_ref().is_some_and(|watch| watch.suits(at))
    }

    /// The time for which the watch has rung, or 0. A runtime that shuts down rings it early.
    pub(super) fn rang(watch: &Option<Self>) -> Nanos {
        let due = |watch: &&Self| watch.rung && watch.timer.deadline() <= Instant::now();
        watch.as_ref().filter(due).map_or(0, |watch| watch.at)
    }

    fn suits(&self, at: Nanos) -> bool {
        !self.rung
            && self.at <= at
            && Handle::try_current().is_ok_and(|handle| handle.id() == self.runtime)
    }

    /// Returns the watch if that was its last seat, to be dropped unlocked.
    pub(super) fn alight(watch: &mut Option<Self>, seat: Seat) -> Option<Self> {
        watch.take_if(|watch| {
            watch.seats.remove(seat.0);
            watch.seats.is_empty()
        })
    }
}

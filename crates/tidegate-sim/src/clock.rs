//! Moves tokio's paused clock from one event to the next.
//!
//! Tokio's timers have a grain of a millisecond, which would stretch a 5 ms call by a tenth. So the
//! simulation keeps its own events and sets the clock to each exactly. Only the gate's waiters use
//! timers, and the runtime is turned only to let those fire.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use tokio::{
    runtime::Runtime,
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::{Instant, advance, timeout_at},
};

use crate::{Nanos, nanos};

const TICK: Nanos = 1_000_000;

pub(crate) struct Clock<'a> {
    runtime: &'a Runtime,
    /// The runtime's timers tick from this instant too.
    epoch: Instant,
    now: Nanos,
    wake: UnboundedSender<usize>,
    woken: UnboundedReceiver<usize>,
}

/// Tells the simulation which call has been woken.
struct CallWaker {
    call: usize,
    wake: UnboundedSender<usize>,
}

impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        // Nobody listens once the run is over.
        let _ = self.wake.send(self.call);
    }
}

impl<'a> Clock<'a> {
    pub fn new(runtime: &'a Runtime) -> Self {
        let (wake, woken) = unbounded_channel();
        Self { runtime, epoch: Instant::now(), now: 0, wake, woken }
    }

    pub fn now(&self) -> Nanos {
        self.now
    }

    pub fn waker(&self, call: usize) -> Waker {
        Waker::from(Arc::new(CallWaker { call, wake: self.wake.clone() }))
    }

    /// A call whose waker has been woken.
    pub fn woken(&mut self) -> Option<usize> {
        self.woken.try_recv().ok()
    }

    /// Goes to `time` without firing any timer.
    pub fn jump(&mut self, time: Nanos) {
        if time > self.now {
            // The first poll moves the clock. All that is left after it is a yield.
            let step = pin!(advance(Duration::from_nanos(time - self.now)));
            let _ = step.poll(&mut Context::from_waker(Waker::noop()));
            self.now = time;
        }
    }

    /// Goes toward `time`, but stops at the first timer that wakes a call, and returns that call.
    pub fn run_timers(&mut self, time: Nanos) -> Option<usize> {
        let last_tick = time - time % TICK;
        if last_tick <= self.now {
            return None;
        }
        // An idle runtime advances by whole ticks. From between two, it would overshoot.
        self.jump(self.now.next_multiple_of(TICK));
        let until = self.epoch + Duration::from_nanos(last_tick);
        let woken = self.runtime.block_on(timeout_at(until, self.woken.recv()));
        self.now = nanos(self.epoch.elapsed());
        woken.ok().flatten()
    }
}

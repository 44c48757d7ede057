//! The one thread that rings every gate's alarm on the real clock. It sleeps while none is set.

use std::{
    cmp::Reverse,
    sync::{Condvar, LazyLock, Mutex, MutexGuard},
    task::Waker,
    time::{Duration, Instant},
};

use slab::Slab;
use tidegate_core::Ranking;

use crate::sync::unpoisoned;

static ALARMS: LazyLock<Mutex<Alarms>> = LazyLock::new(Mutex::default);
/// Notified when the first alarm to ring has changed.
static SOONER: Condvar = Condvar::new();

#[derive(Default)]
struct Alarms {
    entries: Slab<(Option<Instant>, Waker)>,
    /// Every entry, so that setting one allocates nothing. Those that are not set come last.
    order: Ranking<(Reverse<bool>, Option<Instant>)>,
    /// The process in which the thread runs. A forked child starts its own.
    process: Option<u32>,
}

impl Alarms {
    fn lock() -> MutexGuard<'static, Self> {
        unpoisoned(ALARMS.lock())
    }

    fn set(&mut self, id: usize, at: Option<Instant>) {
        self.entries[id].0 = at;
        self.order.set(id, (Reverse(at.is_some()), at));
    }

    fn start_thread(&mut self) {
        let process = Some(std::process::id());
        if self.process != process {
            match std::thread::Builder::new().name("tidegate-timer".into()).spawn(ring_alarms) {
                Ok(_) => self.process = process,
                Err(error) => tracing::error!(%error, "cannot start the timer; waits may end late"),
            }
        }
    }
}

fn ring_alarms() {
    let mut alarms = Alarms::lock();
    loop {
        let first = alarms.order.first().and_then(|id| Some((id, alarms.entries[id].0?)));
        alarms = match first.map(|(id, at)| (id, at.saturating_duration_since(Instant::now()))) {
            None => unpoisoned(SOONER.wait(alarms)),
            Some((id, Duration::ZERO)) => {
                alarms.set(id, None);
                let ring = alarms.entries[id].1.clone();
                drop(alarms);
                // Ringing wakes anyone's tasks, and one that panics must not stop every other timer.
                let _ = std::panic::catch_unwind(|| ring.wake());
                Alarms::lock()
            }
            Some((_, wait)) => unpoisoned(SOONER.wait_timeout(alarms, wait)).0,
        };
    }
}

/// Keeps the timer thread out of its lock, which a child made by `fork` could never take otherwise.
///
/// Make one just before the fork, and use no gate on this thread until it is gone. The parent drops
/// it, and the child calls [`in_child`](Self::in_child).
#[must_use = "the timer goes on as soon as it is dropped"]
pub struct ForkGuard(MutexGuard<'static, Alarms>);

impl ForkGuard {
    /// Waits until the timer thread is outside its lock.
    pub fn before_fork() -> Self {
        Self(Alarms::lock())
    }

    /// Cancels the alarms of the parent's gates, whose locks other threads may have held at the
    /// fork. The child must build its own gates, and neither use nor drop the parent's.
    pub fn in_child(mut self) {
        let ids: Vec<_> = self.0.entries.iter().map(|(id, _)| id).collect();
        ids.into_iter().for_each(|id| self.0.set(id, None));
    }
}

/// Wakes a waker at a time, once for each time that it is set.
pub(super) struct Alarm(usize);

impl Alarm {
    pub fn new(ring: Waker) -> Self {
        let mut alarms = Alarms::lock();
        let id = alarms.entries.insert((None, ring));
        alarms.set(id, None);
        alarms.start_thread();
        Self(id)
    }

    pub fn set(&self, wait: Duration) {
        // loom cannot see this thread, and its models have no time.
        if cfg!(tidegate_loom) {
            return;
        }
        let mut alarms = Alarms::lock();
        alarms.set(self.0, Some(Instant::now() + wait));
        alarms.start_thread();
        if alarms.order.first() == Some(self.0) {
            SOONER.notify_one();
        }
    }

    pub fn is_set(&self) -> bool {
        Alarms::lock().entries[self.0].0.is_some()
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let mut alarms = Alarms::lock();
        alarms.order.remove(self.0);
        alarms.entries.remove(self.0);
    }
}

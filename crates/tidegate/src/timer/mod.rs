//! The timer of a tree of gates. It belongs to the gates, so no waiter depends on another being
//! polled, and it needs no runtime.
//!
//! On the real clock, one thread rings for every gate in the process (`thread`). That thread cannot
//! follow a paused tokio clock, so for each paused runtime that uses the gates, a timer of that
//! runtime rings as well. Whichever rings first tells the engine that its time has come.

mod thread;

use std::{
    pin::Pin,
    task::{Context, Waker},
    time::Duration,
};

use tidegate_core::{NEVER, Nanos};
use tokio::{
    runtime::Handle,
    task::coop::unconstrained,
    time::{Instant, Sleep},
};

use self::thread::Alarm;
pub use self::thread::ForkGuard;

/// A timer is set at most a year ahead, and then again: no clock overflows on that.
const LONGEST_WAIT: Nanos = 365 * 24 * 3600 * 1_000_000_000;
/// Callers this soon after one on the real clock are not asked which clock they are on.
const SAME_CLOCK: Duration = Duration::from_millis(1);

/// All times are the engine's.
pub(crate) struct GateTimer {
    ring: Waker,
    real: Alarm,
    /// When the real alarm rings.
    real_at: Nanos,
    /// When a caller was last found to be on the real clock, and `SAME_CLOCK` after that.
    real_caller: Option<(Instant, Instant)>,
    paused: Vec<PausedAlarm>,
}

struct PausedAlarm {
    runtime: Handle,
    set: Option<(Nanos, Pin<Box<Sleep>>)>,
}

impl GateTimer {
    /// `ring` is woken when a time has come, and must then call `take_rung_time`.
    pub fn new(ring: Waker) -> Self {
        let real = Alarm::new(ring.clone());
        Self { ring, real, real_at: NEVER, real_caller: None, paused: Vec::new() }
    }

    /// From now on the timer rings by the clock of this thread too, which has just read `instant`.
    #[inline]
    pub fn follow_clock(&mut self, instant: Instant) {
        if self.real_caller.is_none_or(|(from, to)| instant <= from || instant > to) {
            self.identify_clock();
        }
    }

    #[cold]
    fn identify_clock(&mut self) {
        let (before, instant) = (std::time::Instant::now(), Instant::now());
        let is_real = (before..=std::time::Instant::now()).contains(&instant.into_std());
        match Handle::try_current().ok().filter(|_| !is_real) {
            None => self.real_caller = Some((instant, instant + SAME_CLOCK)),
            Some(runtime) if self.paused.iter().any(|it| it.runtime.id() == runtime.id()) => {}
            Some(runtime) => self.paused.push(PausedAlarm { runtime, set: None }),
        }
    }

    /// Whether `set` has anything to do. An alarm that is too early is left to ring for nothing.
    #[inline]
    pub fn must_be_set(&self, deadline: Nanos) -> bool {
        deadline < self.real_at || !self.paused.is_empty()
    }

    /// Sees that the timer rings by `deadline`, which is after `now`.
    pub fn set(&mut self, now: Nanos, deadline: Nanos) {
        if deadline == NEVER {
            // A paused clock would jump to any timer that was left.
            return self.paused.clear();
        }
        self.identify_clock();
        let at = deadline.min(now.saturating_add(LONGEST_WAIT));
        let wait = Duration::from_nanos(at - now);
        self.paused.retain_mut(|alarm| alarm.ring_by(at, wait, &self.ring));
        if at < self.real_at && (self.real_caller.is_some() || self.paused.is_empty()) {
            self.real_at = at;
            self.real.set(wait);
        }
    }

    /// The latest time that an alarm has rung for, or zero. Those alarms are no longer set.
    ///
    /// The engine takes their word for it, so that a wait ends even where another runtime's paused
    /// clock has taken the engine's time ahead of this one.
    pub fn take_rung_time(&mut self) -> Nanos {
        let mut rung = 0;
        if self.real_at != NEVER && !self.real.is_set() {
            rung = std::mem::replace(&mut self.real_at, NEVER);
        }
        self.paused.retain_mut(|alarm| {
            let Some((at, sleep)) = alarm.set.take_if(|(_, sleep)| sleep.is_elapsed()) else {
                return true;
            };
            // A runtime that shuts down rings all its timers early.
            let _entered = alarm.runtime.enter();
            let is_due = Instant::now() >= sleep.deadline();
            rung = rung.max(if is_due { at } else { 0 });
            is_due
        });
        rung
    }
}

impl PausedAlarm {
    /// Returns false if its runtime has shut down.
    fn ring_by(&mut self, at: Nanos, wait: Duration, ring: &Waker) -> bool {
        if self.set.as_ref().is_some_and(|(set_for, _)| *set_for <= at) {
            return true;
        }
        let _entered = self.runtime.enter();
        let mut sleep = Box::pin(tokio::time::sleep(wait));
        // Resetting registers it, which on a runtime that has shut down ends it. A poll would panic.
        let deadline = sleep.deadline();
        sleep.as_mut().reset(deadline);
        let is_set = !sleep.is_elapsed()
            && Pin::new(&mut unconstrained(&mut sleep))
                .poll(&mut Context::from_waker(ring))
                .is_pending();
        self.set = Some((at, sleep));
        is_set
    }
}

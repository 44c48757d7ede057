//! One running call, as its task, its handle and its children all see it.
//!
//! Nothing is woken, and the engine is never locked, under a job's lock: each method takes what it
//! needs out of the state, unlocks, and then acts.

mod abandonment;
mod children;
mod context;
mod hosting;
mod slot;

use std::{
    borrow::Cow,
    panic::Location,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Waker,
};

use tidegate_core::{Incident, Key, Limit, Signal};
use tokio::time::Instant;

use self::{abandonment::Watchdog, children::Children, slot::Release};
pub(crate) use self::{
    context::{current, enter, enter_hosted},
    hosting::Hosting,
    slot::Slot,
};
use crate::{
    holders::{Entry, Holder, HolderId, ListedTask},
    permit::Permit,
    shared::GateRef,
    sync::unpoisoned,
    warnings::Warning,
};

/// What a job is told when its call starts.
#[derive(Clone)]
pub(crate) struct Origin {
    pub location: &'static Location<'static>,
    pub label: Option<Cow<'static, str>>,
    pub deadline: Option<Instant>,
    /// With the key, what its children have unless they are given their own.
    pub priority: i32,
    pub key: Option<Key>,
    /// The job that is waiting for this one, until either stops.
    pub parent: Option<Arc<Job>>,
}

impl Origin {
    /// For a call that already has its permit, whose label it takes over.
    pub fn of(
        permit: &mut Permit,
        location: &'static Location<'static>,
        deadline: Option<Instant>,
        parent: Option<Arc<Job>>,
    ) -> Self {
        let key = permit.hold().key.or_else(|| parent.as_ref()?.key_and_priority().0);
        let priority = i32::try_from(permit.hold().priority).unwrap_or_default();
        Self { location, label: permit.unlist(), deadline, priority, key, parent }
    }
}

/// How a job's work came to an end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum End {
    /// It returned or panicked. The signal counts unless the work reported its own.
    Seen(Option<Signal>),
    /// It was aborted, or its runtime shut down.
    Aborted,
    /// Its caller, which polled it in place, dropped it. The dependency may still be at work.
    Dropped,
}

/// A fan-out's worker uses one for call after call, for as long as nobody else refers to it.
pub(crate) struct Job {
    pub(crate) gate: GateRef,
    /// It is on the list from first to last, and shown while it runs a call.
    holder: HolderId,
    /// Outside the lock, so that a poll need not take that to find out. It is never cleared.
    is_aborted: AtomicBool,
    state: Mutex<State>,
}

struct State {
    origin: Origin,
    since: Instant,
    is_running: bool,
    /// Given up when the work has ended and no child is running on it, or when the work is hung.
    slot: Option<Slot>,
    signal: Option<Signal>,
    /// Never cleared: such a job starts no other call.
    has_caller_left: bool,
    ran_into_call_timeout: bool,
    /// Whom to wake when the job is aborted.
    task: Option<Waker>,
    children: Option<Box<Children>>,
    watchdog: Option<Box<Watchdog>>,
}

impl Job {
    /// A job whose call starts now.
    #[inline(always)]
    pub(crate) fn start(gate: GateRef, slot: Slot, origin: Origin) -> Arc<Self> {
        let since = slot.granted_at().unwrap_or_else(Instant::now);
        Self::new(gate, Some(slot), origin, since)
    }

    /// A job that runs nothing until `start_next`.
    pub(crate) fn idle(gate: GateRef, location: &'static Location<'static>) -> Arc<Self> {
        let origin =
            Origin { location, label: None, deadline: None, priority: 0, key: None, parent: None };
        let unused = gate.tree.instant_of(1);
        Self::new(gate, None, origin, unused)
    }

    #[inline(always)]
    fn new(gate: GateRef, slot: Option<Slot>, origin: Origin, since: Instant) -> Arc<Self> {
        Arc::new_cyclic(|job: &Weak<Self>| Self {
            holder: gate.holders.insert(Entry::Task(job.clone())),
            gate,
            is_aborted: AtomicBool::new(false),
            state: Mutex::new(State {
                origin,
                since,
                is_running: slot.is_some(),
                slot,
                signal: None,
                has_caller_left: false,
                ran_into_call_timeout: false,
                task: None,
                children: None,
                watchdog: None,
            }),
        })
    }

    /// Starts a call on a job that is running none. Returns false, and gives the slot back to the
    /// gate, if the job has been aborted or its caller has left.
    #[inline(always)]
    pub(crate) fn start_next(&self, slot: Slot, origin: &Origin, since: Instant) -> bool {
        let mut state = self.lock();
        if state.has_caller_left || self.is_aborted() {
            drop(state);
            return false;
        }
        let _earlier = std::mem::replace(&mut state.origin, origin.clone());
        (state.slot, state.signal, state.children) = (Some(slot), None, None);
        (state.since, state.is_running) = (since, true);
        drop(state);
        true
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        unpoisoned(self.state.lock())
    }

    /// The work is over, and has been dropped. Returns whether its caller was still waiting.
    #[inline]
    pub(crate) fn end(&self, end: End) -> bool {
        let mut state = self.lock();
        let (signal, was_awaited) = (state.signal, !state.has_caller_left);
        let release = match end {
            End::Seen(own) => Release::Report(signal.or(own)),
            End::Dropped if !self.is_aborted() => Release::HoldUnseen,
            _ if state.ran_into_call_timeout => Release::AssumeEnded,
            _ => Release::Report(signal.or(Some(Signal::Failed))),
        };
        let hung_since = state.slot.is_none().then_some(state.since);
        let slot = state.take_slot(release);
        let watchdog = Self::stop_running(state);

        if end == End::Dropped && was_awaited {
            self.gate.count(Incident::Abandoned);
        }
        if let Some((slot, release)) = slot {
            if release == Release::Report(None) && slot.is_timed() {
                self.warn_if_adaptive();
            }
            slot.release(release);
        } else if let Some((since, watchdog)) = hung_since.zip(watchdog)
            && matches!(release, Release::Report(None | Some(Signal::Success)))
        {
            watchdog.note_late_end(&self.gate, since);
        }
        was_awaited
    }

    #[inline]
    fn stop_running(mut state: MutexGuard<'_, State>) -> Option<Box<Watchdog>> {
        state.is_running = false;
        let (_parent, watchdog) = (state.origin.parent.take(), state.watchdog.take());
        drop(state);
        watchdog
    }

    fn warn_if_adaptive(&self) {
        let is_adaptive = |gate: &&GateRef| {
            gate.rules(|rules| matches!(rules.settings().limit, Some(Limit::Adaptive { .. })))
        };
        if self.gate.warnings.is_first(Warning::Unreported)
            && let Some(gate) = self.gate.and_outer_gates().find(is_adaptive)
        {
            tracing::warn!(
                gate = ?gate.name, started_at = %self.location(),
                "an adaptive limit learns nothing from a task that does not say how it went; \
                 use `run`, or `current().report(..)`"
            );
        }
    }

    pub(crate) fn location(&self) -> &'static Location<'static> {
        self.lock().origin.location
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.lock().origin.deadline
    }

    pub(crate) fn signal(&self) -> Option<Signal> {
        self.lock().signal
    }

    pub(crate) fn report(&self, signal: Signal) {
        self.lock().signal = Some(signal);
    }

    pub(crate) fn settle(&self, actual: u64) {
        let mut state = self.lock();
        let Some(hold) = state.slot.as_mut().map(Slot::hold_mut) else { return };
        let mut charged = *hold;
        hold.cost = actual;
        drop(state);
        self.gate.lock().settle(self.gate.level, &mut charged, actual);
    }

    pub(crate) fn lease_lost(&self) -> bool {
        let slot = self.lock().slot.as_ref().map(|slot| (*slot.hold(), slot.lender().cloned()));
        slot.is_some_and(|(hold, lender)| match lender {
            Some(lender) => lender.lease_lost(),
            None => self.gate.lock().is_lease_lost(self.gate.level, &hold),
        })
    }

    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        self.is_aborted.load(SeqCst)
    }

    /// Says whom to wake when the job is aborted. Look at `is_aborted` again afterwards.
    pub(crate) fn set_task(&self, task: Option<Waker>) {
        let _replaced = std::mem::replace(&mut self.lock().task, task);
    }
}

impl ListedTask for Job {
    fn describe(&self, now: Instant) -> Option<Holder> {
        let state = self.lock();
        let own = state.slot.as_ref().filter(|slot| slot.lender().is_none());
        state.is_running.then(|| Holder {
            label: state.origin.label.clone(),
            age: now.saturating_duration_since(state.since),
            weight: own.map_or(0, |slot| slot.hold().weight),
            location: state.origin.location,
        })
    }

    fn abort(&self) -> bool {
        self.is_aborted.store(true, SeqCst);
        let state = self.lock();
        let (task, is_running) = (state.task.clone(), state.is_running);
        drop(state);
        task.into_iter().for_each(Waker::wake);
        is_running
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.gate.holders.remove(self.holder);
    }
}

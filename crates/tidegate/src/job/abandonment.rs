//! A job whose caller has left. It is aborted, at once or at `call_timeout`, or else it runs on.
//! If it then comes to count as hung, it loses its slot, so that a few hung calls cannot shut a gate.

use std::{
    num::NonZeroU64,
    sync::{Arc, Weak},
    task::{Wake, Waker},
};

use tidegate_core::{Abandon, Hold, Incident, Key, NEVER, Nanos, nanos};
use tokio::time::Instant;

use super::{Job, Release};
use crate::{holders::ListedTask, shared::GateRef, timer::GateTimer};

/// Times an abandoned job. It needs no task, since the work may be a closure on a blocking thread.
/// Its times are ages of the job's call.
pub(super) struct Watchdog {
    timer: GateTimer,
    abort_at: Nanos,
    kind: Option<Key>,
}

impl Watchdog {
    /// A call that was taken for hung has ended properly, so calls of its kind can last that long.
    pub fn note_late_end(&self, gate: &GateRef, since: Instant) {
        gate.lock().note_length(gate.level, self.kind, nanos(since.elapsed()));
    }
}

/// What a watchdog's timer wakes.
struct Ring(Weak<Job>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().iter().for_each(|job| job.review());
    }
}

impl Job {
    pub(crate) fn has_caller_left(&self) -> bool {
        self.lock().has_caller_left
    }

    /// Its parent no longer waits for it.
    pub(crate) fn detach(&self) {
        let _parent = self.lock().origin.parent.take();
    }

    /// Notes that its caller has left. Returns whether that is news to a call that is running.
    pub(crate) fn note_caller_left(&self) -> bool {
        let mut state = self.lock();
        let is_news = !std::mem::replace(&mut state.has_caller_left, true) && state.is_running;
        let _parent = state.origin.parent.take();
        drop(state);
        is_news
    }

    /// Its caller has left. If a call is running, counts that, applies `choice` or else the gate's
    /// `on_abandon`, and says which way it went.
    pub(crate) fn abandon(self: &Arc<Self>, choice: Option<Abandon>) -> Option<Abandon> {
        if !self.note_caller_left() {
            return None;
        }
        self.gate.count(Incident::Abandoned);
        let (on_abandon, call_timeout) =
            self.gate.rules(|rules| (rules.settings().on_abandon, rules.settings().call_timeout));
        let abandon = choice.or(on_abandon).unwrap_or(Abandon::Finish);
        tracing::debug!(
            gate = ?self.gate.name, started_at = %self.location(), ?abandon,
            "the caller left a running task"
        );
        if abandon == Abandon::Cancel {
            self.abort();
        }

        let timer = GateTimer::new(Waker::from(Arc::new(Ring(Arc::downgrade(self)))));
        let mut state = self.lock();
        if let Some(kind) =
            state.slot.as_ref().filter(|_| state.is_running).map(|it| it.hold().kind)
        {
            let age = nanos(state.since.elapsed());
            let abort_at = call_timeout.map_or(NEVER, |cap| age.saturating_add(nanos(cap)));
            state.watchdog = Some(Box::new(Watchdog { timer, abort_at, kind }));
        }
        drop(state);
        self.review();
        Some(abandon)
    }

    /// Does what is due for an abandoned job, and sets its timer for what is not.
    fn review(&self) {
        let mut state = self.lock();
        let (hold, elapsed) = (state.slot.as_ref().map(|it| *it.hold()), state.since.elapsed());
        let Some(watchdog) = &mut state.watchdog else { return };
        let age = watchdog.timer.take_rung_time().max(nanos(elapsed));
        let is_timed_out = watchdog.abort_at <= age;
        if is_timed_out {
            watchdog.abort_at = NEVER;
            state.ran_into_call_timeout = true;
        }
        let (gate, started_at) = (&self.gate.name, state.origin.location);
        drop(state);

        let hung_in = hold.map_or(NEVER, |hold| self.hung_in(hold, age));
        if is_timed_out {
            tracing::warn!(?gate, %started_at, "an abandoned task ran into call_timeout");
            self.abort();
        }
        let mut state = self.lock();
        let Some(watchdog) = &mut state.watchdog else { return };
        let hung_at = if hung_in == 0 { NEVER } else { age.saturating_add(hung_in) };
        watchdog.timer.set(age, watchdog.abort_at.min(hung_at));
        let slot = (hung_in == 0).then(|| state.take_slot(Release::AssumeEnded)).flatten();
        drop(state);
        if let Some((slot, release)) = slot {
            tracing::warn!(?gate, %started_at, "an abandoned task is hung, and loses its slot");
            slot.release(release);
        }
    }

    fn hung_in(&self, hold: Hold, age: Nanos) -> Nanos {
        let engine = self.gate.lock();
        // The job knows the call's age even where the fast path did not time it.
        let just_begun = Hold { since: NonZeroU64::new(engine.now()), ..hold };
        engine.unseen(self.gate.level, &just_begun).hung_in.saturating_sub(age)
    }
}

//! One running call, as its task, its handle and its children all see it.

use std::{
    borrow::Cow,
    panic::Location,
    sync::{
        Arc, Mutex, MutexGuard, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Waker,
    time::Duration,
};

use tidegate_core::{Abandon, Call, Hold, Holding, Incident, Signal};
use tokio::time::Instant;

use crate::{
    holders::{Entry, HolderId},
    permit::Permit,
    shared::GateRef,
    sync,
};

tokio::task_local! {
    /// The job on whose behalf this code runs.
    pub(crate) static JOB: Option<Arc<Job>>;
}

/// The job that a call made from here is nested in.
pub(crate) fn current() -> Option<Arc<Job>> {
    JOB.try_with(Clone::clone).ok().flatten()
}

/// What a job runs on.
pub(crate) enum Slot {
    Own(Permit),
    /// A permit that its host keeps.
    Hosted(GateRef, Hold),
    /// Its parent's, by `share_slot`.
    Borrowed(Borrowed),
}

/// Goes back to the lender on drop.
pub(crate) struct Borrowed {
    lender: Arc<Job>,
    hold: Hold,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let mut state = self.lender.lock();
        state.lent = false;
        let borrowers = std::mem::take(&mut state.borrowers);
        Job::release_if_unused(state);
        borrowers.into_iter().for_each(Waker::wake);
    }
}

/// What a job is told when it starts.
#[derive(Clone)]
pub(crate) struct Origin {
    pub location: &'static Location<'static>,
    pub label: Option<Cow<'static, str>>,
    pub deadline: Option<Instant>,
    pub parent: Option<Arc<Job>>,
}

pub(crate) struct Job {
    pub(crate) core: GateRef,
    pub(crate) location: &'static Location<'static>,
    pub(crate) deadline: Option<Instant>,
    weight: usize,
    holder: HolderId,
    /// Set when `State::stop` changes, so that a poll need not take the lock to find out.
    pub(crate) alerted: AtomicBool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Given up when the work has ended and no child is running on it.
    slot: Option<Slot>,
    ended: bool,
    caller_left: bool,
    lent: bool,
    borrowers: Vec<Waker>,
    signal: Option<Signal>,
    /// The job that is waiting for this one, until either stops.
    parent: Option<Arc<Job>>,
    holding: Option<Arc<Holding>>,
    stop: Stop,
    task: Option<Waker>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Stop {
    #[default]
    No,
    /// Its caller has left, and `call_timeout` runs out then.
    At(Instant),
    Now,
}

impl Job {
    pub(crate) fn start(mut slot: Slot, origin: Origin) -> Arc<Self> {
        let Origin { location, mut label, deadline, parent } = origin;
        let (core, weight, held) = match &mut slot {
            Slot::Own(permit) => {
                // The job's entry among the holders replaces that of a labelled permit.
                label = label.or(permit.unlist());
                (permit.gate().clone(), permit.weight(), permit.weight())
            }
            Slot::Hosted(gate, hold) => (gate.clone(), hold.weight, hold.weight),
            Slot::Borrowed(slot) => (slot.lender.core.clone(), slot.lender.weight, 0),
        };
        Arc::new_cyclic(|job: &Weak<Self>| {
            let (since, job) = (Instant::now(), Some(job.clone() as _));
            let entry = Entry { label, location, weight: held, since, job };
            let holder = core.holders.insert(entry);
            let state = Mutex::new(State { slot: Some(slot), parent, ..State::default() });
            Self {
                core,
                location,
                deadline,
                weight,
                holder,
                alerted: AtomicBool::new(false),
                state,
            }
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        sync::unpoisoned(self.state.lock())
    }

    /// The work is over, and has been dropped. `signal` is reported unless it reported its own.
    pub(crate) fn end(&self, signal: Signal) {
        self.core.holders.remove(self.holder);
        let mut state = self.lock();
        state.ended = true;
        state.signal.get_or_insert(signal);
        let _dropped_unlocked = (state.parent.take(), state.task.take());
        Self::release_if_unused(state);
    }

    /// Ends a job whose host kept `permit`. It is given back unless a child is running on it.
    pub(crate) fn end_hosted(&self, mut permit: Permit) -> Option<Permit> {
        // A labelled permit stays listed while the host goes on to use it.
        if let Some(label) = self.core.holders.remove(self.holder) {
            permit.list(label, self.location);
        }
        let mut state = self.lock();
        state.ended = true;
        if let Some(Slot::Hosted(_, hold)) = state.slot.take() {
            permit.hold_mut().cost = hold.cost;
        }
        let _dropped_unlocked = (state.parent.take(), state.task.take());
        let kept =
            if state.lent { state.slot.replace(Slot::Own(permit)).and(None) } else { Some(permit) };
        Self::release_if_unused(state);
        kept
    }

    pub(crate) fn signal(&self) -> Option<Signal> {
        self.lock().signal
    }

    pub(crate) fn note_caller_left(&self) {
        self.lock().caller_left = true;
        self.detach();
    }

    pub(crate) fn has_caller_left(&self) -> bool {
        self.lock().caller_left
    }

    fn release_if_unused(mut state: MutexGuard<'_, State>) {
        if !state.ended || state.lent {
            return;
        }
        if let Some(holding) = &state.holding {
            holding.release();
        }
        let (slot, signal) = (state.slot.take(), state.signal);
        drop(state);
        if let (Some(Slot::Own(permit)), Some(signal)) = (slot, signal) {
            permit.report(signal);
        }
    }

    pub(crate) fn report(&self, signal: Signal) {
        self.lock().signal = Some(signal);
    }

    pub(crate) fn settle(&self, actual: u64) {
        match &mut self.lock().slot {
            Some(Slot::Own(permit)) => permit.settle(actual),
            Some(Slot::Borrowed(Borrowed { hold, .. }) | Slot::Hosted(_, hold)) => {
                self.core.lock().settle(self.core.level, hold, actual);
            }
            None => {}
        }
    }

    pub(crate) fn lease_lost(&self) -> bool {
        let lender = match &self.lock().slot {
            Some(Slot::Own(permit)) => return permit.lease_lost(),
            Some(Slot::Hosted(gate, hold)) => return gate.lock().is_lease_lost(gate.level, hold),
            Some(Slot::Borrowed(slot)) => slot.lender.clone(),
            None => return false,
        };
        lender.lease_lost()
    }

    /// Says whom to wake when the job is to stop, and whether it is.
    pub(crate) fn watch(&self, task: &Waker) -> Stop {
        let mut state = self.lock();
        let is_known = state.task.as_ref().is_some_and(|known| known.will_wake(task));
        let (_replaced, stop) = ((!is_known).then(|| state.task.replace(task.clone())), state.stop);
        drop(state);
        stop
    }

    fn set_stop(&self, stop: Stop) {
        let mut state = self.lock();
        if state.stop != Stop::Now {
            state.stop = stop;
        }
        self.alerted.store(true, SeqCst);
        let task = state.task.clone();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn abort(&self) {
        self.set_stop(Stop::Now);
    }

    /// Its parent no longer waits for it. Returns whether it is still running.
    pub(crate) fn detach(&self) -> bool {
        let mut state = self.lock();
        let (_parent, running) = (state.parent.take(), !state.ended);
        drop(state);
        running
    }

    /// Its caller has left. Returns whether it is being stopped for that.
    pub(crate) fn abandon(&self, choice: Option<Abandon>) -> bool {
        if !self.detach() {
            return false;
        }
        self.note_caller_left();
        self.core.count(Incident::Abandoned);
        let settings = self.core.settings();
        let cancel = choice.or(settings.on_abandon) == Some(Abandon::Cancel);
        tracing::debug!(gate = ?self.core.name, started_at = %self.location, cancel, "the caller left a running task");
        if cancel {
            self.abort();
        } else if let Some(at) =
            settings.call_timeout.and_then(|cap| Instant::now().checked_add(cap))
        {
            self.set_stop(Stop::At(at));
        }
        cancel
    }

    /// The deadline of a call that it makes: a little before its own, so that it has time to use
    /// what the call brings back. The margin is a twentieth of the time left, and at least a few
    /// ticks of the timer.
    pub(crate) fn deadline_for_child(&self) -> Option<Instant> {
        let deadline = self.deadline?;
        let left = deadline.saturating_duration_since(Instant::now());
        Some(
            deadline
                - (left / 20)
                    .clamp(Duration::from_millis(5), Duration::from_millis(250))
                    .min(left / 2),
        )
    }

    /// The slots in `core`'s tree of gates that are held by this job and by those waiting for it.
    pub(crate) fn holdings(self: &Arc<Self>, core: &GateRef) -> Vec<Arc<Holding>> {
        let (mut holdings, mut next) = (Vec::new(), Some(self.clone()));
        while let Some(job) = next {
            let mut state = job.lock();
            if matches!(state.slot, Some(Slot::Own(_) | Slot::Hosted(..)))
                && Arc::ptr_eq(&job.core.tree, &core.tree)
            {
                let holding = state
                    .holding
                    .get_or_insert_with(|| Arc::new(Holding::new(job.core.level, job.weight)));
                holdings.push(holding.clone());
            }
            next = state.parent.clone();
        }
        holdings
    }

    /// Whether this call could run on the job's slot.
    pub(crate) fn could_lend(&self, core: &GateRef, call: &Call) -> bool {
        self.core.is(core) && call.weight <= self.weight && !self.lock().ended
    }

    /// Lends its slot if no other child has it. Otherwise `borrower` is woken when it is back, or
    /// the error says how soon a pause or a rate will allow the call.
    pub(crate) fn lend(
        self: &Arc<Self>,
        call: &Call,
        borrower: Option<&Waker>,
    ) -> Result<Slot, Option<Duration>> {
        let mut state = self.lock();
        if state.lent || state.ended {
            let new =
                borrower.filter(|new| !state.borrowers.iter().any(|known| known.will_wake(new)));
            state.borrowers.extend(new.cloned());
            return Err(None);
        }
        let mut engine = self.core.lock();
        let hold = (engine.start_on_parents_slot(self.core.level, call))
            .map_err(|at| at.map(|at| Duration::from_nanos(at - engine.now())))?;
        state.lent = true;
        Ok(Slot::Borrowed(Borrowed { lender: self.clone(), hold }))
    }
}

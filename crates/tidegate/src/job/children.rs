//! A job as a parent: what the calls that it makes inherit, and lending them its slot.

use std::{
    sync::{Arc, MutexGuard},
    task::Waker,
    time::Duration,
};

use tidegate_core::{Abandon, Call, Hold, Holding, Key};
use tokio::time::Instant;

use super::{Job, Release, Slot, State};
use crate::shared::GateRef;

/// What a job needs only once a child has had to wait or has borrowed its slot.
#[derive(Default)]
pub(super) struct Children {
    is_lent: bool,
    /// A child on its slot was dropped. The dependency may still be at work on that child's call.
    is_unseen: bool,
    /// Those that wait for the slot to come back.
    borrowers: Vec<Waker>,
    /// How the slot is to go back when the child on it ends, if the job has ended first.
    release: Option<Release>,
    /// Its slots, as each gate's search for deadlocks knows them.
    holdings: Vec<(GateRef, Arc<Holding>)>,
}

/// A parent's slot, which goes back to it on drop.
pub(crate) struct Borrowed {
    pub(super) lender: Arc<Job>,
    pub(super) hold: Hold,
}

impl Borrowed {
    /// The slot is not lent again, and follows the rule for unseen work when its owner ends.
    pub(super) fn lose_from_sight(self) {
        if self.lender.gate.rules(|rules| rules.settings().on_abandon) != Some(Abandon::Cancel) {
            self.lender.lock().children.get_or_insert_default().is_unseen = true;
        }
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        Job::take_back(self.lender.lock());
    }
}

impl State {
    /// Takes out the slot, to be released as it says. If a child is running on it, that child's
    /// end does so instead.
    #[inline]
    pub(super) fn take_slot(&mut self, mut release: Release) -> Option<(Slot, Release)> {
        if let Some(children) = &mut self.children {
            if children.is_lent {
                children.release = Some(release);
                return None;
            }
            children.holdings.iter().for_each(|(_, holding)| holding.release());
            if children.is_unseen && release != Release::AssumeEnded {
                release = Release::HoldUnseen;
            }
        }
        Some((self.slot.take()?, release))
    }
}

impl Job {
    pub(crate) fn key_and_priority(&self) -> (Option<Key>, i32) {
        let state = self.lock();
        (state.origin.key, state.origin.priority)
    }

    /// The deadline of a call that it makes: a little before its own, so that it has time to use
    /// what the call brings back. The margin is a twentieth of the time left, and at least a few
    /// ticks of the timer.
    pub(crate) fn deadline_for_child(&self) -> Option<Instant> {
        let deadline = self.deadline()?;
        let left = deadline.saturating_duration_since(Instant::now());
        let margin = (left / 20).clamp(Duration::from_millis(5), Duration::from_millis(250));
        Some(deadline - margin.min(left / 2))
    }

    /// The slots in `gate`'s tree that are held by this job and by those waiting for it.
    pub(crate) fn holdings(self: &Arc<Self>, gate: &GateRef) -> Vec<Arc<Holding>> {
        let (mut found, mut next) = (Vec::new(), Some(self.clone()));
        while let Some(job) = next {
            let State { slot, children, origin, .. } = &mut *job.lock();
            if let Some(slot) = slot {
                let holdings = &mut children.get_or_insert_default().holdings;
                if holdings.is_empty() {
                    holdings.extend(slot.weights(&job.gate).into_iter().map(|(at, weight)| {
                        (at.clone(), Arc::new(Holding::new(at.level, weight)))
                    }));
                }
                let in_tree = holdings.iter().filter(|(at, _)| Arc::ptr_eq(&at.tree, &gate.tree));
                found.extend(in_tree.map(|(_, holding)| holding.clone()));
            }
            next = origin.parent.clone();
        }
        found
    }

    /// Whether this call could run on the job's slot.
    pub(crate) fn could_lend(&self, gate: &GateRef, call: &Call) -> bool {
        let state = self.lock();
        let is_unseen = state.children.as_ref().is_some_and(|children| children.is_unseen);
        self.gate.is(gate)
            && state.is_running
            && !is_unseen
            && state.slot.as_ref().is_some_and(|slot| call.weight <= slot.hold().weight)
    }

    /// Lends its slot if no other child has it. Otherwise `borrower` is woken when it is back, or
    /// the error says how soon a pause or a rate will allow the call.
    pub(crate) fn lend(
        self: &Arc<Self>,
        call: &Call,
        borrower: Option<Waker>,
    ) -> Result<Slot, Option<Duration>> {
        let mut state = self.lock();
        let weight = state.slot.as_ref().filter(|_| state.is_running).map(|it| it.hold().weight);
        let children = state.children.get_or_insert_default();
        let Some(weight) = weight.filter(|_| !children.is_lent && !children.is_unseen) else {
            let is_known = |new: &Waker| children.borrowers.iter().any(|it| it.will_wake(new));
            if borrower.as_ref().is_some_and(|new| !is_known(new)) {
                children.borrowers.extend(borrower);
            }
            return Err(None);
        };
        children.is_lent = true;
        drop(state);

        let mut engine = self.gate.lock();
        let started = (engine.start_on_parents_slot(self.gate.level, call))
            .map_err(|at| at.map(|at| Duration::from_nanos(at - engine.now())));
        drop(engine);
        // It has the whole of its parent's weight to lend in turn.
        let borrow = |hold| Borrowed { lender: self.clone(), hold: Hold { weight, ..hold } };
        started.map(borrow).map(Slot::Borrowed).inspect_err(|_| Self::take_back(self.lock()))
    }

    fn take_back(mut state: MutexGuard<'_, State>) {
        let children = state.children.get_or_insert_default();
        children.is_lent = false;
        let (borrowers, release) = (std::mem::take(&mut children.borrowers), children.release);
        let slot = release.and_then(|release| state.take_slot(release));
        drop(state);
        slot.into_iter().for_each(|(slot, release)| slot.release(release));
        borrowers.into_iter().for_each(Waker::wake);
    }
}

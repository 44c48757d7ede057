//! Where every item is between being read and being collected.
//!
//! An item is in a line, with a worker, backing off or finished, or for a moment in the hands of
//! whoever is moving it. Whoever takes it from one place owes it its next, so it has exactly one
//! outcome. A running call's job decides a race for it: if the call ends before its caller has
//! left, its worker gives the outcome, and otherwise whoever abandoned it does.
//!
//! No gate is asked, nobody is woken and no item is dropped under the state's lock.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
};

use slab::Slab;
use tidegate_core::NEVER;
use tokio::time::Instant;
use tracing::Span;

use super::{
    lines::{Claim, LineId, Lines, Pending, WokenLines},
    outcome::{Finished, Outcome},
};
use crate::{
    Abandon, Reason, Rejected,
    job::{Job, Slot},
    sync::unpoisoned,
    task::{
        admission::{Admission, Applicant, Reply},
        retry::RetryPolicy,
    },
};

/// What a fan-out's parent, workers and driver share.
pub(super) struct Shared<T, F, O, E> {
    pub work: F,
    /// The request of an item that has none of its own.
    pub whole: Applicant,
    pub on_abandon: Option<Abandon>,
    pub retry: RetryPolicy<E>,
    pub copy_for_retry: Option<fn(&T) -> T>,
    pub is_in_place: bool,
    /// In place, the time of the fan-out's gate when this round of polls first needed it, or zero.
    pub round_began: AtomicU64,
    pub span: Span,
    pub woken: Arc<WokenLines>,
    pub state: std::sync::Mutex<FanOutState<T, O, E>>,
}

pub(super) struct FanOutState<T, O, E> {
    pub lines: Lines<T, E>,
    /// Each worker's item and job.
    pub workers: Slab<(usize, Arc<Job>)>,
    /// By the time at which each is next to ask for budget, and its index.
    pub backing_off: BTreeMap<(Instant, usize), Pending<T, E>>,
    pub finished: VecDeque<Finished<T, O, E>>,
    /// One past the latest item in the input that has had its turn.
    pub reached: usize,
    /// An item was refused for a reason that holds for all those to come.
    pub is_futile: bool,
    pub phase: Phase,
    pub parent: Option<Waker>,
    fail_fast: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Running,
    /// Nothing more starts, and whoever has the lock is about to give the rest their outcomes.
    Ending,
    Ended,
}

impl<T, O, E> FanOutState<T, O, E> {
    pub fn new(woken: Arc<WokenLines>, fail_fast: bool) -> Self {
        Self {
            lines: Lines::new(woken),
            workers: Slab::new(),
            backing_off: BTreeMap::new(),
            finished: VecDeque::new(),
            reached: 0,
            is_futile: false,
            phase: Phase::Running,
            parent: None,
            fail_fast,
        }
    }

    #[inline]
    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running
    }

    #[inline]
    pub fn reach(&mut self, index: usize) {
        self.reached = self.reached.max(index + 1);
    }

    #[inline]
    pub fn finish(&mut self, finished: Finished<T, O, E>) {
        if self.fail_fast && self.is_running() && !finished.outcome.is_done() {
            self.phase = Phase::Ending;
        }
        self.reach(finished.index);
        self.finished.push_back(finished);
    }
}

/// Who asks the gate for an item.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Asker {
    /// It alone answers a line's waker, so a wake that comes while it has the line's wait is not lost.
    Driver,
    /// The parent or a worker, which must leave the line woken.
    Other,
}

/// What came of asking the gate for an item.
pub(super) enum Asked<T, E> {
    Admitted(Pending<T, E>, Slot),
    /// It is back in its line, with a place in the gate's queue.
    Waiting,
    /// It has its outcome.
    Refused,
}

impl<T, F, O, E> Shared<T, F, O, E> {
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, FanOutState<T, O, E>> {
        unpoisoned(self.state.lock())
    }

    /// The time for the list of holders. Workers that one parent polls together share a reading.
    #[inline]
    pub fn recent_time(&self) -> Instant {
        let tree = &self.whole.gate().tree;
        match self.round_began.load(Relaxed) {
            0 => {
                let now = Instant::now();
                if self.is_in_place {
                    self.round_began.store(tree.time_of(now), Relaxed);
                }
                now
            }
            began => tree.instant_of(began),
        }
    }

    pub fn has_lines(&self) -> bool {
        !self.lock().lines.is_empty()
    }

    /// Unlocks after a change that the parent is to see, and ends the fan-out if that is due.
    #[inline]
    pub fn publish(&self, mut state: MutexGuard<'_, FanOutState<T, O, E>>) {
        if state.phase == Phase::Ending {
            return self.give_up_the_rest(state);
        }
        let parent = state.parent.take();
        drop(state);
        parent.into_iter().for_each(Waker::wake);
    }

    pub fn finish(&self, finished: Finished<T, O, E>) {
        let mut state = self.lock();
        state.finish(finished);
        self.publish(state);
    }

    /// Starts nothing more, and sees that every item that has been read gets its outcome.
    pub fn end(&self) {
        let state = self.lock();
        if state.is_running() {
            self.give_up_the_rest(state);
        }
    }

    #[cold]
    fn give_up_the_rest(&self, mut state: MutexGuard<'_, FanOutState<T, O, E>>) {
        state.phase = Phase::Ended;
        let ((waits, items), backing_off) =
            (state.lines.drain(), std::mem::take(&mut state.backing_off));
        let workers: Vec<_> = state.workers.iter().map(|(_, worker)| worker.clone()).collect();
        drop(state);
        drop(waits);
        self.woken.wake_driver();
        let mut finished: VecDeque<_> =
            workers.iter().filter_map(|(index, job)| self.abandon(*index, job)).collect();
        finished.extend(backing_off.into_values().chain(items).map(|it| it.give_up(None)));
        let mut state = self.lock();
        state.finished.append(&mut finished);
        self.publish(state);
    }

    /// Gives up waiting for a worker's call, and returns its outcome if it was running.
    pub fn abandon(&self, index: usize, job: &Arc<Job>) -> Option<Finished<T, O, E>> {
        let is_cancelled = job.abandon(self.on_abandon)? == Abandon::Cancel;
        Some(Finished::new(
            index,
            if is_cancelled { Outcome::Cancelled } else { Outcome::Abandoned },
        ))
    }

    #[inline]
    pub fn applicant<'a>(&'a self, own: &'a Option<Box<Applicant>>) -> &'a Applicant {
        own.as_deref().unwrap_or(&self.whole)
    }

    /// Asks the gate for a line's first item, or sees whether its wait is over.
    #[inline(always)]
    pub fn ask(&self, line: LineId, claim: Claim<T, E>, asker: Asker) -> Asked<T, E> {
        let Claim { mut pending, asked } = claim;
        let answer = match asked {
            None => {
                pending.own.iter_mut().for_each(|own| own.start_clock());
                match self.applicant(&pending.own).ask() {
                    Ok(Reply::Now(slot)) => Ok(slot),
                    // The wait has yet to be polled, to learn its line's waker.
                    Ok(Reply::Later(wait)) => {
                        return self.put_back(line, pending, Some(wait), true);
                    }
                    Err(rejected) => Err(rejected),
                }
            }
            Some((mut wait, waker)) => {
                let (waker, must_wake) = (Waker::from(waker), asker == Asker::Other);
                let applicant = self.applicant(&pending.own);
                let Poll::Ready(answer) = wait.poll(applicant, &mut Context::from_waker(&waker))
                else {
                    return self.put_back(line, pending, Some(wait), must_wake);
                };
                if must_wake {
                    waker.wake();
                }
                answer
            }
        };
        match answer {
            Ok(slot) => Asked::Admitted(pending, slot),
            Err(rejected) => self.refuse(pending, rejected),
        }
    }

    #[cold]
    fn refuse(&self, pending: Pending<T, E>, rejected: Rejected) -> Asked<T, E> {
        let (whole, reason) = (&self.whole, rejected.reason());
        let deadline = whole.origin.deadline.filter(|_| reason == Reason::Deadline);
        let is_futile = match reason {
            Reason::Deadline => {
                deadline.is_some() && self.applicant(&pending.own).origin.deadline == deadline
            }
            Reason::Closed => pending.own.is_none(),
            // With no `max_wait` of its own, a batch times out only at a gate that stands still.
            Reason::Timeout => {
                pending.own.is_none() && whole.request.options.patience.max_wait == NEVER
            }
            _ => false,
        };
        // The gate may notice the fan-out's deadline a moment before the parent does.
        let is_over = deadline.is_some_and(|deadline| deadline <= Instant::now());
        let finished = pending.give_up(Some(rejected).filter(|_| !is_over));
        let mut state = self.lock();
        state.is_futile |= is_futile;
        state.finish(finished);
        self.publish(state);
        Asked::Refused
    }

    /// Puts an item at the front of its line.
    pub fn put_back(
        &self,
        line: LineId,
        pending: Pending<T, E>,
        wait: Option<Box<Admission>>,
        must_wake: bool,
    ) -> Asked<T, E> {
        let mut state = self.lock();
        if !state.is_running() {
            drop(state);
            drop(wait);
            self.finish(pending.give_up(None));
            return Asked::Refused;
        }
        let (waker, second_wait) = state.lines.put_first(line, pending, wait);
        drop(state);
        second_wait.into_iter().for_each(|wait| wait.withdraw());
        if must_wake {
            waker.wake();
        }
        Asked::Waiting
    }
}

//! What a fan-out's parent and tasks share, and how an item gets its outcome.

use std::{
    sync::{Arc, OnceLock},
    task::Waker,
};

use tokio::time::Instant;
use tracing::Span;

use super::{
    Outcome,
    board::{Board, LineId, Pending},
    driver::Driver,
    retry::Retry,
};
use crate::{
    Abandon, Reason, Rejected,
    job::Job,
    sync::{self, Mutex, MutexGuard},
    task::admission::Applicant,
};

pub(super) struct Shared<T, O, E, F> {
    pub work: F,
    /// The request of an item that has none of its own.
    pub whole: Applicant,
    pub fail_fast: bool,
    pub on_abandon: Option<Abandon>,
    pub retry: Option<Retry<T, E>>,
    pub span: Span,
    pub board: Mutex<Board<T, O, E>>,
    pub driver: OnceLock<Driver>,
}

impl<T, O, E, F> Shared<T, O, E, F> {
    pub fn board(&self) -> MutexGuard<'_, Board<T, O, E>> {
        sync::lock(&self.board)
    }

    /// Starts nothing more, and gives every item that has been read its outcome.
    pub fn end(&self) {
        let running = self.board().end();
        self.driver.get().into_iter().for_each(Driver::abort);
        for (_, (index, job)) in running {
            self.publish(self.board(), index, self.abandon(&job), true);
        }
        self.wake_parent();
    }

    pub fn wake_parent(&self) {
        let parent = self.board().parent.take();
        parent.into_iter().for_each(Waker::wake);
    }

    pub fn abandon(&self, job: &Job) -> Outcome<T, O, E> {
        if job.abandon(self.on_abandon) { Outcome::Cancelled } else { Outcome::Abandoned }
    }

    pub fn is_ended_by(&self, outcome: &Outcome<T, O, E>) -> bool {
        self.fail_fast && !outcome.is_done()
    }

    pub fn publish(
        &self,
        mut board: MutexGuard<'_, Board<T, O, E>>,
        index: usize,
        outcome: Outcome<T, O, E>,
        started: bool,
    ) {
        let ends = self.is_ended_by(&outcome) && !std::mem::replace(&mut board.ended, true);
        board.started -= usize::from(started);
        board.finished.push_back((index, outcome));
        let parent = board.parent.take();
        drop(board);
        parent.into_iter().for_each(Waker::wake);
        if ends {
            self.end();
        }
    }

    pub fn give_up(&self, pending: Pending<T, E>, rejected: Option<Rejected>) {
        // The gate may notice the fan-out's deadline a moment before the parent does.
        let over = || self.whole.origin.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let (index, outcome) =
            pending.give_up(rejected.filter(|why| why.reason() != Reason::Deadline || !over()));
        self.publish(self.board(), index, outcome, false);
    }

    /// Takes a job off the board, unless the fan-out has ended and given it its outcome.
    pub fn reclaim(&self, entry: usize, job: &Arc<Job>) -> Option<MutexGuard<'_, Board<T, O, E>>> {
        let mut board = self.board();
        board.running.get(entry).filter(|(_, listed)| Arc::ptr_eq(listed, job))?;
        board.running.remove(entry);
        Some(board)
    }

    pub fn applicant<'a>(&'a self, pending: &'a Pending<T, E>) -> &'a Applicant {
        pending.own.as_deref().unwrap_or(&self.whole)
    }

    pub fn line_of(&self, pending: &Pending<T, E>) -> LineId {
        let request = &self.applicant(pending).request;
        (
            Arc::as_ptr(&request.gate.0).addr(),
            request.options.call.key,
            request.options.call.priority,
        )
    }
}

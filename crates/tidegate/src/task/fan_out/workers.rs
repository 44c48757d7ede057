//! The tasks that admit and run a fan-out's items.
//!
//! An admitted item runs in a *worker*. When it ends, the worker runs the next item of its line if
//! the gate has a slot free for it, which saves a spawn. Items that must wait have no task: one
//! *driver* for the whole fan-out, started when first needed, does all waiting and backing off.

use std::{
    collections::VecDeque,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    task::Poll,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::mpsc,
    task::{JoinHandle, coop},
    time::Instant,
};
use tracing::{Instrument, Span};

use super::{
    Outcome,
    board::{Board, Line, LineId, Pending},
    retry::{Retry, backoff},
};
use crate::{
    Abandon, CallError, Reason, Rejected, Signal,
    engine::NEVER,
    sync::{self, unpoisoned},
    task::{
        Job,
        admission::{Admission, Applicant, Reply},
        job::Slot,
        run::Run,
    },
    wait,
};

type Chore = Pin<Box<dyn Future<Output = ()> + Send>>;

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

pub(super) struct Driver {
    chores: mpsc::UnboundedSender<Chore>,
    pub task: Mutex<Option<JoinHandle<()>>>,
}

/// An admitted item, on the board as running.
struct Started<T, E> {
    pending: Pending<T, E>,
    entry: Entry,
}

struct Entry {
    job: Arc<Job>,
    id: usize,
}

impl<T, O, E, F> Shared<T, O, E, F> {
    pub fn board(&self) -> MutexGuard<'_, Board<T, O, E>> {
        unpoisoned(self.board.lock())
    }

    /// Starts nothing more, and gives every item that has been read its outcome.
    pub fn end(&self) {
        let running = self.board().end();
        if let Some(task) = self.driver.get().map(|driver| unpoisoned(driver.task.lock())) {
            task.iter().for_each(JoinHandle::abort);
        }
        for (_, (index, job)) in running {
            self.publish(index, self.abandon(&job), true);
        }
        self.wake_parent();
    }

    fn wake_parent(&self) {
        let parent = self.board().parent.take();
        parent.into_iter().for_each(std::task::Waker::wake);
    }

    fn abandon(&self, job: &Job) -> Outcome<T, O, E> {
        if job.abandon(self.on_abandon) { Outcome::Cancelled } else { Outcome::Abandoned }
    }

    fn publish(&self, index: usize, outcome: Outcome<T, O, E>, started: bool) {
        self.publish_on(self.board(), index, outcome, started);
    }

    fn publish_on(
        &self,
        mut board: MutexGuard<'_, Board<T, O, E>>,
        index: usize,
        outcome: Outcome<T, O, E>,
        started: bool,
    ) {
        let ends =
            self.fail_fast && !outcome.is_done() && !std::mem::replace(&mut board.ended, true);
        board.started -= usize::from(started);
        board.finished.push_back((index, outcome));
        let parent = board.parent.take();
        drop(board);
        parent.into_iter().for_each(std::task::Waker::wake);
        if ends {
            self.end();
        }
    }

    fn give_up(&self, pending: Pending<T, E>, rejected: Option<Rejected>) {
        // The gate may notice the fan-out's deadline a moment before the parent does.
        let over = || self.whole.origin.deadline.is_some_and(|deadline| deadline <= Instant::now());
        let (index, outcome) =
            pending.give_up(rejected.filter(|why| why.reason() != Reason::Deadline || !over()));
        self.publish(index, outcome, false);
    }

    /// Takes a job off the board, unless the fan-out has ended and given it its outcome.
    fn reclaim(&self, entry: &Entry) -> Option<MutexGuard<'_, Board<T, O, E>>> {
        let mut board = self.board();
        let listed =
            board.running.get(entry.id).is_some_and(|(_, job)| Arc::ptr_eq(job, &entry.job));
        listed.then(|| {
            board.running.remove(entry.id);
            board
        })
    }

    fn applicant<'a>(&'a self, pending: &'a Pending<T, E>) -> &'a Applicant {
        pending.own.as_deref().unwrap_or(&self.whole)
    }

    fn line_of(&self, pending: &Pending<T, E>) -> LineId {
        let request = &self.applicant(pending).request;
        (
            sync::Arc::as_ptr(request.gate.core()).addr(),
            request.terms.call.key,
            request.terms.call.priority,
        )
    }

    fn begin(&self, pending: Pending<T, E>, slot: Slot) -> Option<Started<T, E>> {
        let job = Job::start(slot, self.applicant(&pending).origin.clone());
        let mut board = self.board();
        if board.ended {
            drop(board);
            job.end(Signal::Failed);
            self.give_up(pending, None);
            return None;
        }
        board.started += 1;
        let id = board.running.insert((pending.index, job.clone()));
        Some(Started { pending, entry: Entry { job, id } })
    }
}

impl<T, O, E, F, Fut> Shared<T, O, E, F>
where
    T: Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
{
    /// Starts an item, refuses it, or puts it in its line.
    pub fn offer(self: &Arc<Self>, mut pending: Pending<T, E>) {
        let id = self.line_of(&pending);
        if let Some(line) = self.board().lines.get_mut(&id) {
            return line.behind.push_back(pending);
        }
        pending.own.iter_mut().for_each(|own| own.start_clock());
        let admission = match self.applicant(&pending).ask() {
            Ok(Reply::Now(slot)) => return self.spawn_worker(pending, slot),
            Err(rejected) => return self.give_up(pending, Some(rejected)),
            Ok(Reply::Later(admission)) => admission,
        };
        let mut board = self.board();
        if board.ended {
            drop(board);
            self.give_up(pending, None);
        } else if let Some(line) = board.lines.get_mut(&id) {
            // A retry got there first.
            line.behind.push_back(pending);
            drop(board);
            admission.withdraw();
        } else {
            board.lines.insert(id, Line { asking: Some(pending), behind: VecDeque::new() });
            drop(board);
            self.in_driver(self.clone().feed(id, admission));
        }
    }

    fn in_driver(&self, chore: impl Future<Output = ()> + Send + 'static) {
        let driver = self.driver.get_or_init(|| {
            let (chores, inbox) = mpsc::unbounded_channel();
            Driver {
                chores,
                task: Mutex::new(Some(tokio::spawn(drive(inbox).instrument(self.span.clone())))),
            }
        });
        // It fails only when the driver is gone, and then the items are no longer its concern.
        let _ = driver.chores.send(Box::pin(chore));
    }

    /// Gets a line's items admitted one after another.
    async fn feed(self: Arc<Self>, id: LineId, first: Admission) {
        let mut reply = Ok(Reply::Later(first));
        loop {
            let waited = matches!(reply, Ok(Reply::Later(_)));
            let answer = match reply {
                Ok(Reply::Later(admission)) => admission.slot().await,
                Ok(Reply::Now(slot)) => Ok(slot),
                Err(rejected) => Err(rejected),
            };
            let Some(pending) = self.board().lines.get_mut(&id).and_then(|line| line.asking.take())
            else {
                return;
            };
            match answer {
                Ok(slot) => self.spawn_worker(pending, slot),
                Err(rejected) => self.give_up(pending, Some(rejected)),
            }
            // The read-ahead has room again.
            self.wake_parent();
            // While no item is in the gate's queue, workers that finish can help themselves.
            if waited {
                tokio::task::yield_now().await
            } else {
                coop::consume_budget().await
            }
            let Some(applicant) = self.advance(id) else { return };
            reply = applicant.ask();
        }
    }

    /// Moves a line's next item to its front, or removes the line.
    fn advance(&self, id: LineId) -> Option<Applicant> {
        let mut board = self.board();
        let line = board.lines.get_mut(&id)?;
        let Some(next) = line.behind.pop_front() else {
            board.lines.remove(&id);
            return None;
        };
        let next = line.asking.insert(next);
        next.own.iter_mut().for_each(|own| own.start_clock());
        Some(self.applicant(next).clone())
    }

    fn spawn_worker(self: &Arc<Self>, pending: Pending<T, E>, slot: Slot) {
        let id = self.line_of(&pending);
        let Some(first) = self.begin(pending, slot) else { return };
        let (shared, mut next) = (self.clone(), Some(self.prepare(first)));
        let worker = async move {
            while let Some(item) = next {
                item.await;
                coop::consume_budget().await;
                next = shared.help_self(id).map(|started| shared.prepare(started));
            }
        };
        tokio::spawn(worker.instrument(self.span.clone()));
    }

    /// The line's next item, if the gate has a slot for it now.
    fn help_self(&self, id: LineId) -> Option<Started<T, E>> {
        let mut board = self.board();
        let line = board.lines.get_mut(&id)?;
        let next = line.behind.front_mut()?;
        if let Some(own) = &mut next.own {
            // Its timeout must not start before it can be admitted or queued.
            (own.request.terms.timeout == NEVER).then(|| own.start_clock())?;
        }
        let request = &self.applicant(next).request;
        let permit = wait::take_if_lent(&request.gate, &request.terms)?;
        let pending = line.behind.pop_front()?;
        drop(board);
        self.begin(pending, Slot::Own(permit))
    }

    /// The future that runs an item and gives it its next place. Dropping it ends the job.
    fn prepare(
        self: &Arc<Self>,
        started: Started<T, E>,
    ) -> impl Future<Output = ()> + use<T, O, E, F, Fut> {
        let Started { pending: Pending { index, item, own, retries, .. }, entry } = started;
        let spare = self
            .retry
            .as_ref()
            .filter(|retry| retries < retry.times)
            .map(|retry| (retry.copy)(&item));
        if self.retry.is_some() && retries == 0 {
            entry.job.core.retry_budget.earn();
        }
        let shared = self.clone();
        let judge =
            |result: &Result<O, E>| if result.is_ok() { Signal::Success } else { Signal::Failed };
        let run = Run::new(entry.job.clone(), async move { (shared.work)(item).await }, judge);
        let shared = self.clone();
        async move {
            let mut run = pin!(run);
            let result =
                match entry.job.deadline.filter(|at| Some(*at) != shared.whole.origin.deadline) {
                    None => run.await,
                    Some(at) => match Box::pin(tokio::time::timeout_at(at, &mut run)).await {
                        Ok(result) => result,
                        Err(_) => {
                            if shared.reclaim(&entry).is_some() {
                                shared.publish(index, shared.abandon(&entry.job), true);
                            }
                            return drop(run.await);
                        }
                    },
                };
            let outcome = match result {
                Ok(Ok(value)) => Outcome::Done(value),
                Ok(Err(error)) => match spare.zip(shared.retry_at(&entry.job, retries, &error)) {
                    Some((item, at)) => {
                        let again =
                            Pending { index, item, own, retries: retries + 1, error: Some(error) };
                        return shared.back_off(&entry, again, at);
                    }
                    None => Outcome::Failed(error),
                },
                Err(CallError::Panicked(panic)) => Outcome::Panicked(panic),
                Err(_) => Outcome::Cancelled,
            };
            if let Some(board) = shared.reclaim(&entry) {
                shared.publish_on(board, index, outcome, true);
            }
        }
    }

    fn retry_at(&self, job: &Job, retries: u32, error: &E) -> Option<Instant> {
        let retry = self.retry.as_ref().filter(|retry| retries < retry.times)?;
        let at = Instant::now() + backoff(retries);
        let wanted =
            catch_unwind(AssertUnwindSafe(|| (retry.is_transient)(error))).unwrap_or(false);
        (wanted
            && job.deadline.is_none_or(|deadline| at < deadline)
            && job.core.retry_budget.spend())
        .then_some(at)
    }

    fn back_off(self: &Arc<Self>, entry: &Entry, pending: Pending<T, E>, until: Instant) {
        let (index, retry) = (pending.index, pending.retries);
        let Some(id) = self.reclaim(entry).map(|mut board| {
            board.started -= 1;
            board.backing_off.insert(pending)
        }) else {
            return;
        };
        tracing::debug!(gate = ?entry.job.core.name, index, retry, "retrying an item");
        let shared = self.clone();
        self.in_driver(async move {
            tokio::time::sleep_until(until).await;
            let pending = shared.board().backing_off.try_remove(id);
            pending.into_iter().for_each(|pending| shared.offer(pending));
        });
    }
}

/// Runs chores until it is aborted, or until the fan-out and its workers are all gone.
async fn drive(mut inbox: mpsc::UnboundedReceiver<Chore>) {
    let mut chores = FuturesUnordered::new();
    poll_fn(|cx| {
        while let Poll::Ready(chore) = inbox.poll_recv(cx) {
            let Some(chore) = chore else { return Poll::Ready(()) };
            chores.push(chore);
        }
        while let Poll::Ready(Some(())) = chores.poll_next_unpin(cx) {}
        Poll::Pending
    })
    .await;
}

//! The tasks that run a fan-out's items.
//!
//! An admitted item runs in a *worker*. When it ends, the slot would often go straight to the next
//! item of the same line. The worker then runs that item itself, as the same job, which saves a
//! spawn and nearly all the bookkeeping.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tokio::{task::coop, time::Instant};
use tracing::Instrument;

use super::{
    Outcome,
    board::{Board, LineId, Pending},
    retry::backoff,
    shared::Shared,
};
use crate::{
    CallError, Signal,
    task::{
        Job,
        job::Slot,
        run::{Ending, Run},
    },
};

/// A worker that has had its thread this long takes no further item, so that other tasks get a turn.
const SHIFT: Duration = Duration::from_millis(1);

struct Worker {
    ending: Ending,
    line: LineId,
    /// Its place among the board's running items.
    entry: usize,
}

impl<T, O, E, F, Fut> Shared<T, O, E, F>
where
    T: Send + 'static,
    O: Send + 'static,
    E: Send + 'static,
    F: Fn(T) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
{
    pub fn spawn_worker(self: &Arc<Self>, pending: Pending<T, E>, slot: Slot) {
        let job = Job::start(slot, self.applicant(&pending).origin.clone());
        let mut board = self.board();
        if board.ended {
            drop(board);
            job.end(Signal::Failed);
            return self.give_up(pending, None);
        }
        board.started += 1;
        let entry = board.running.insert((pending.index, job.clone()));
        drop(board);
        let worker = Worker { ending: Ending::new(job), line: self.line_of(&pending), entry };
        tokio::spawn(self.clone().work_through(worker, pending).instrument(self.span.clone()));
    }

    async fn work_through(self: Arc<Self>, mut worker: Worker, mut pending: Pending<T, E>) {
        let mut awake_since = Instant::now();
        loop {
            let is_ordinary = pending.is_ordinary(&self.whole);
            let Pending { index, item, own, retries, .. } = pending;
            let (ending, mut spare) = (&mut worker.ending, None);
            if self.retry.is_some() && retries == 0 {
                ending.job().core.retry_budget.earn();
            }
            let own_deadline = (ending.job().deadline)
                .filter(|at| Some(*at) != self.whole.origin.deadline)
                .map(|at| (at, ending.job().clone()));
            let work = async {
                let retry = self.retry.as_ref().filter(|retry| retries < retry.times);
                spare = retry.map(|retry| (retry.copy)(&item));
                (self.work)(item).await
            };
            let result = {
                let mut run = pin!(Run::new(ending, work, Signal::of));
                match own_deadline {
                    None => run.await,
                    Some((at, job)) => {
                        match Box::pin(tokio::time::timeout_at(at, &mut run)).await {
                            Ok(result) => result,
                            Err(_) => {
                                if self.reclaim(worker.entry, &job).is_some() {
                                    let outcome = self.abandon(&job);
                                    self.publish(self.board(), index, outcome, true);
                                }
                                return drop(run.await);
                            }
                        }
                    }
                }
            };
            let outcome = match result {
                Ok(Ok(value)) => Outcome::Done(value),
                Ok(Err(error)) => {
                    if spare.is_some()
                        && let Some(at) = self.retry_at(worker.ending.job(), retries, &error)
                        && let Some(item) = spare.take()
                    {
                        let again =
                            Pending { index, item, own, retries: retries + 1, error: Some(error) };
                        return self.back_off(worker, again, at);
                    }
                    Outcome::Failed(error)
                }
                Err(CallError::Panicked(panic)) => Outcome::Panicked(panic),
                Err(_) => Outcome::Cancelled,
            };

            // A panic here must not take the worker, which is about to have another item.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(spare)));

            let now = Instant::now();
            if worker.ending.take_has_waited() {
                awake_since = now;
            }
            // It never yields with an item that it has not begun: the fan-out might end meanwhile.
            let may_go_on =
                is_ordinary && now < awake_since + SHIFT && coop::has_budget_remaining();
            let Some(next) = self.finish(worker, index, outcome, may_go_on.then_some(now)) else {
                return;
            };
            (worker, pending) = next;
            coop::consume_budget().await;
        }
    }

    /// Publishes an outcome, and ends the worker unless it can start another item at `next_start`.
    #[inline]
    fn finish(
        &self,
        mut worker: Worker,
        index: usize,
        outcome: Outcome<T, O, E>,
        next_start: Option<Instant>,
    ) -> Option<(Worker, Pending<T, E>)> {
        if let Some(now) = next_start.filter(|_| !self.is_ended_by(&outcome)) {
            let mut board = self.board();
            let in_time = self.whole.origin.deadline.is_none_or(|deadline| now < deadline);
            if in_time && let Some(next) = self.take_turn(&mut board, &mut worker, now) {
                self.publish(board, index, outcome, false);
                return Some((worker, next));
            }
        }
        // The slot goes back before the parent can see the outcome.
        let board = self.reclaim(worker.entry, &worker.ending.end())?;
        self.publish(board, index, outcome, true);
        None
    }

    /// The line's next item, if the worker's job has been admitted again for it. If that item was
    /// asking the gate, the one behind it inherits its place in the queue.
    fn take_turn(
        &self,
        board: &mut Board<T, O, E>,
        worker: &mut Worker,
        now: Instant,
    ) -> Option<Pending<T, E>> {
        let line = board.lines.get_mut(&worker.line).filter(|_| !board.ended)?;
        let ticket = if line.asking.is_some() { Some(line.ticket?) } else { None };
        // With a reference beyond the board's and the worker's, the old item could reach the new.
        let renewed = Arc::strong_count(worker.ending.job()) == 2
            && line.behind.front()?.is_ordinary(&self.whole)
            && line.asking.as_ref().is_none_or(|asking| asking.is_ordinary(&self.whole))
            && worker.ending.renew(ticket, now);
        let mut next = renewed.then(|| line.behind.pop_front())??;
        next.own.iter_mut().for_each(|own| own.start_clock());
        if let Some(asking) = &mut line.asking {
            std::mem::swap(asking, &mut next);
        }
        board.running[worker.entry].0 = next.index;
        Some(next)
    }

    fn retry_at(&self, job: &Job, retries: u32, error: &E) -> Option<Instant> {
        let (retry, at) = (self.retry.as_ref()?, Instant::now() + backoff(retries));
        let wanted =
            catch_unwind(AssertUnwindSafe(|| (retry.is_transient)(error))).unwrap_or(false);
        (wanted
            && job.deadline.is_none_or(|deadline| at < deadline)
            && job.core.retry_budget.spend())
        .then_some(at)
    }

    fn back_off(self: &Arc<Self>, worker: Worker, pending: Pending<T, E>, until: Instant) {
        let (job, index, retry) = (worker.ending.end(), pending.index, pending.retries);
        let Some(id) = self.reclaim(worker.entry, &job).map(|mut board| {
            board.started -= 1;
            board.backing_off.insert(pending)
        }) else {
            return;
        };
        tracing::debug!(gate = ?job.core.name, index, retry, "retrying an item");
        let shared = self.clone();
        self.driver().run(async move {
            tokio::time::sleep_until(until).await;
            let pending = shared.board().backing_off.try_remove(id);
            if let Some(pending) = pending {
                shared.offer(pending);
            }
        });
    }
}

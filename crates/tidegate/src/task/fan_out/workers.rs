//! The tasks that run a fan-out's items.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::Arc,
};

use tokio::time::Instant;
use tracing::Instrument;

use super::{Outcome, board::Pending, retry::backoff, shared::Shared};
use crate::{
    CallError, Signal,
    job::{Job, Slot},
    task::run::{Ending, Run},
};

struct Worker {
    ending: Ending,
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
        let worker = Worker { ending: Ending::new(job), entry };
        tokio::spawn(self.clone().run_item(worker, pending).instrument(self.span.clone()));
    }

    async fn run_item(self: Arc<Self>, mut worker: Worker, pending: Pending<T, E>) {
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
                Some((at, job)) => match Box::pin(tokio::time::timeout_at(at, &mut run)).await {
                    Ok(result) => result,
                    Err(_) => {
                        if self.reclaim(worker.entry, &job).is_some() {
                            let outcome = self.abandon(&job);
                            self.publish(self.board(), index, outcome, true);
                        }
                        return drop(run.await);
                    }
                },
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

        // A panic here must not take the worker, which has an outcome to publish.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(spare)));

        // The slot goes back before the parent can see the outcome.
        if let Some(board) = self.reclaim(worker.entry, &worker.ending.end()) {
            self.publish(board, index, outcome, true);
        }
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

//! `spawn`, `call` and `spawn_blocking`: admitted first, spawned second.

use std::{panic::Location, sync::Arc};

use tidegate_core::Signal;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    admission::Applicant,
    handle::{CallError, Task},
    runner::{Runner, Work},
};
use crate::{
    Gate, Permit, Rejected, Request,
    job::{self, End, Job, Origin, Slot},
};

/// Spawns a job's work. `judge` reads from its value how it went.
#[inline]
pub(super) fn start<F>(
    runner: Runner,
    work: F,
    judge: fn(&F::Output) -> Option<Signal>,
) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let job = runner.job().clone();
    let join = tokio::spawn(Work::new(runner, work, judge).in_current_span());
    Task { job, join, awaited: true }
}

/// Spawns work whose value says nothing of how it went.
#[inline]
fn start_opaque<F>(job: Arc<Job>, work: F) -> Task<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    start(Runner::new(job, End::Aborted), work, |_| None)
}

fn start_blocking<T: Send + 'static>(
    job: Arc<Job>,
    work: impl FnOnce() -> T + Send + 'static,
) -> Task<T> {
    let (runner, span) = (Runner::new(job.clone(), End::Aborted), Span::current());
    let join = tokio::task::spawn_blocking(move || span.in_scope(|| runner.run_blocking(work)));
    Task { job, join, awaited: true }
}

/// Waits for a call's value until its deadline, and then drops the call.
#[inline]
pub(super) async fn by_deadline<T>(
    deadline: Option<Instant>,
    call: impl Future<Output = Result<T, CallError>>,
) -> Result<T, CallError> {
    let mut call = std::pin::pin!(call);
    let Some(deadline) = deadline else { return call.await };
    // Boxed, so that a call with no deadline does not carry a timer about.
    let timed = Box::pin(tokio::time::timeout_at(deadline, &mut call));
    timed.await.unwrap_or(Err(CallError::DeadlinePassed))
}

impl Gate {
    /// Waits for a permit, and then runs `work` as a task that owns it.
    ///
    /// The permit returns when the work ends, by result, panic or abort, and not when its caller
    /// stops waiting. A call that is refused never has a task, and its future is never polled.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tidegate::CallError> {
    /// let gate = tidegate::Gate::new(4);
    /// let task = gate.spawn(async { 6 * 7 }).await?;
    /// assert_eq!(task.await?, 42);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`acquire`](Self::acquire).
    ///
    /// # Cancel safety
    ///
    /// Dropped before it completes, it has started nothing.
    #[track_caller]
    pub fn spawn<F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<Task<F::Output>, Rejected>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.request().spawn(work)
    }

    /// [`spawn`](Self::spawn)s `work` and waits for its value.
    ///
    /// Prefer [`run`](Self::run) for a call that can fail. `work` is made before it is admitted, so
    /// a future that acts when it is made, as `Command::output` starts its process, gets past the
    /// gate. And `call` cannot see into the value, so an adaptive limit learns nothing from it
    /// unless the task [reports](crate::Current::report).
    ///
    /// # Errors
    ///
    /// Tells a call that was refused from one that panicked, was cancelled or ran out of time.
    ///
    /// # Cancel safety
    ///
    /// Dropped while it waits for a permit, it has started nothing. After that it is the same as
    /// dropping a [`Task`]: the permit stays with the work.
    #[inline(always)]
    #[track_caller]
    pub fn call<F>(&self, work: F) -> impl Future<Output = Result<F::Output, CallError>> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.request().call(work)
    }

    /// [`spawn`](Self::spawn) for a closure that blocks or computes, on tokio's blocking threads.
    ///
    /// A gate sized to the cores keeps CPU-bound closures from taking tokio's 512 threads:
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let cpu = tidegate::Gate::new(std::thread::available_parallelism()?.get());
    /// let sum = cpu.spawn_blocking(|| (1..=1000u64).sum::<u64>()).await?;
    /// assert_eq!(sum.await?, 500_500);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`acquire`](Self::acquire).
    ///
    /// # Cancel safety
    ///
    /// As for `spawn`.
    #[track_caller]
    pub fn spawn_blocking<T, F>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<Task<T>, Rejected>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        self.request().spawn_blocking(work)
    }
}

impl Request {
    /// Lets a task that is started from within a task of the same gate run on its parent's slot,
    /// one such child at a time, as well as on a free one. The parent is taken to be idle meanwhile.
    ///
    /// Without this, parents that hold every slot and wait for children would wait for ever, and
    /// the newest such wait is refused as [`Nested`](crate::Reason::Nested). Pauses and rates apply
    /// to a child either way. It has no effect on `acquire`.
    pub fn share_slot(mut self) -> Self {
        self.options.share_slot = true;
        self
    }

    #[track_caller]
    #[inline(always)]
    pub(super) fn apply(self) -> Applicant {
        Applicant::new(self, Location::caller(), job::current())
    }

    /// As [`Gate::spawn`]. The deadline ends the wait for a permit, and the task can read it from
    /// [`current`](crate::current).
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    #[track_caller]
    pub fn spawn<F>(self, work: F) -> impl Future<Output = Result<Task<F::Output>, Rejected>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut applicant = self.apply();
        async move { Ok(start_opaque(applicant.admit().await?, work)) }
    }

    /// As [`Gate::call`]. The deadline ends the wait for a permit and the wait for the value.
    ///
    /// # Errors
    ///
    /// Tells a call that was refused from one that panicked, was cancelled or ran out of time.
    #[inline(always)]
    #[track_caller]
    pub fn call<F>(self, work: F) -> impl Future<Output = Result<F::Output, CallError>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut applicant = self.apply();
        async move {
            let task = start_opaque(applicant.admit().await?, work);
            by_deadline(applicant.origin.deadline, task).await
        }
    }

    /// As [`Gate::spawn_blocking`].
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    #[track_caller]
    pub fn spawn_blocking<T, F>(self, work: F) -> impl Future<Output = Result<Task<T>, Rejected>>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let mut applicant = self.apply();
        async move { Ok(start_blocking(applicant.admit().await?, work)) }
    }
}

impl Permit {
    #[track_caller]
    fn into_job(mut self) -> Arc<Job> {
        let parent = job::current();
        let deadline = parent.as_ref().and_then(|parent| parent.deadline_for_child());
        let origin = Origin::of(&mut self, Location::caller(), deadline, parent);
        Job::start(self.gate().clone(), Slot::Own(self), origin)
    }

    /// Runs `work` as a task that owns this permit. See [`Gate::spawn`].
    #[track_caller]
    pub fn spawn<F>(self, work: F) -> Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        start_opaque(self.into_job(), work)
    }

    /// Runs `work` on a blocking thread that owns this permit. See [`Gate::spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        start_blocking(self.into_job(), work)
    }
}

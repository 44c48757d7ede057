//! Running a job's work, and ending the job exactly once when the work is gone.

use std::{
    borrow::BorrowMut,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll},
    time::Instant,
};

use pin_project_lite::pin_project;
use tidegate_core::{Incident, Signal};
use tokio::{task::futures::TaskLocalFuture, time::Sleep};

use super::{CallError, Panic};
use crate::job::{JOB, Job, Stop};

/// Ends the job on drop, so also when a runtime that shuts down drops the task.
pub(super) struct Ending {
    job: Arc<Job>,
    signal: Signal,
    /// Whether the job knows which task to wake.
    watching: bool,
}

impl Ending {
    pub fn new(job: Arc<Job>) -> Self {
        Self { job, signal: Signal::Failed, watching: false }
    }

    pub fn job(&self) -> &Arc<Job> {
        &self.job
    }

    /// Ends the job, and keeps it for reference.
    pub fn end(self) -> Arc<Job> {
        self.job.clone()
    }

    fn caught<T>(&self, work: impl FnOnce() -> T) -> Result<T, CallError> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
            tracing::warn!(gate = ?self.job.core.name, started_at = %self.job.location, "a gated task panicked");
            CallError::Panicked(Panic::new(&*payload))
        })
    }

    /// Runs a closure as the job's work, unless the job was aborted while it waited for a thread.
    pub fn run_blocking<T>(mut self, work: impl FnOnce() -> T) -> Result<T, CallError> {
        if self.job.watch(std::task::Waker::noop()) == Stop::Now {
            drop(work);
            return Err(CallError::Cancelled);
        }
        let value = self.caught(|| JOB.sync_scope(Some(self.job.clone()), work))?;
        self.signal = Signal::Success;
        Ok(value)
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.job.end(self.signal);
    }
}

pin_project! {
    /// A future as a job's work. If it owns the ending, the job ends with the work.
    pub(super) struct Run<F: Future, E> {
        // Before `ending`, so that the work is dropped before its slot is given back.
        #[pin]
        work: Option<TaskLocalFuture<Option<Arc<Job>>, F>>,
        ending: Option<E>,
        judge: fn(&F::Output) -> Signal,
        call_timeout: Option<Pin<Box<Sleep>>>,
    }
}

impl<F: Future, E: BorrowMut<Ending>> Run<F, E> {
    pub fn new(ending: E, work: F, judge: fn(&F::Output) -> Signal) -> Self {
        let work = Some(JOB.scope(Some(ending.borrow().job.clone()), work));
        Self { work, ending: Some(ending), judge, call_timeout: None }
    }
}

impl<F: Future, E: BorrowMut<Ending>> Future for Run<F, E> {
    type Output = Result<F::Output, CallError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let ending =
            this.ending.as_mut().expect("a task was polled after it had completed").borrow_mut();
        let job = &ending.job;

        let result = if job.alerted.load(SeqCst) && must_stop(job, this.call_timeout, cx) {
            Err(CallError::Cancelled)
        } else {
            let work =
                this.work.as_mut().as_pin_mut().expect("the work lasts as long as its ending");
            match watching_stalls(job, || ending.caught(|| work.poll(cx))) {
                Ok(Poll::Ready(value)) => Ok(value),
                Err(panicked) => Err(panicked),
                Ok(Poll::Pending) => {
                    if !std::mem::replace(&mut ending.watching, true)
                        && job.watch(cx.waker()) != Stop::No
                    {
                        cx.waker().wake_by_ref();
                    }
                    return Poll::Pending;
                }
            }
        };

        let result = ending.caught(|| this.work.set(None)).and(result);
        ending.signal = result.as_ref().map_or(Signal::Failed, *this.judge);
        *this.ending = None;
        Poll::Ready(result)
    }
}

fn must_stop(job: &Job, timer: &mut Option<Pin<Box<Sleep>>>, cx: &mut Context<'_>) -> bool {
    match job.watch(cx.waker()) {
        Stop::No => false,
        Stop::Now => true,
        Stop::At(at) => {
            let timer = timer.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(at)));
            let over = timer.as_mut().poll(cx).is_ready();
            if over {
                job.core.count(Incident::ReleasedUnseen);
                tracing::warn!(gate = ?job.core.name, started_at = %job.location, "an abandoned task ran into call_timeout");
            }
            over
        }
    }
}

fn watching_stalls<T>(job: &Job, poll: impl FnOnce() -> T) -> T {
    // The real clock: a thread is blocked in real time even when tokio's is paused.
    let watch = job.core.watch_stalls().map(|threshold| (threshold, Instant::now()));
    let result = poll();
    if let Some((threshold, start)) = watch
        && let blocked_for = start.elapsed()
        && blocked_for > threshold
    {
        job.core.count(Incident::Stall);
        tracing::warn!(
            gate = ?job.core.name, started_at = %job.location, ?blocked_for,
            "a gated task blocked its thread; use spawn_blocking for such work"
        );
    }
    result
}

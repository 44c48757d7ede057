//! Polling a job's work, and ending the job exactly once when the work is gone.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::{Duration, Instant},
};

use pin_project_lite::pin_project;
use tidegate_core::{Incident, Signal};

use super::handle::{CallError, Panic};
use crate::job::{self, End, Job};

/// The side of a job that runs its work. It ends the job on drop, so also when a runtime that
/// shuts down drops the task.
pub(super) struct Runner {
    /// `None` only while it is the current job.
    job: Option<Arc<Job>>,
    /// The waker that the job has for an abort.
    task: Option<Waker>,
    /// How the job ends if this is dropped. `None` while the job runs no call.
    on_drop: Option<End>,
}

impl Runner {
    #[inline]
    pub fn new(job: Arc<Job>, on_drop: End) -> Self {
        Self { job: Some(job), task: None, on_drop: Some(on_drop) }
    }

    /// For a job that it need not end.
    pub fn idle(job: Arc<Job>) -> Self {
        Self { job: Some(job), task: None, on_drop: None }
    }

    /// The job has started another call.
    #[inline]
    pub fn resume(&mut self, on_drop: End) {
        self.on_drop = Some(on_drop);
    }

    #[inline]
    pub fn job(&self) -> &Arc<Job> {
        self.job.as_ref().expect("a runner is not used from within its own work")
    }

    /// Runs the work's code as the current job.
    #[inline]
    pub fn enter<T>(&mut self, code: impl FnOnce() -> T) -> T {
        // The real clock: a thread is blocked in real time even when tokio's is paused.
        let watch = self.job().gate.watch_stalls().map(|threshold| (threshold, Instant::now()));
        let value = job::enter(&mut self.job, code);
        if let Some((threshold, start)) = watch
            && start.elapsed() > threshold
        {
            note_stall(self.job(), start.elapsed());
        }
        value
    }

    /// As `enter`, and catches a panic.
    #[inline]
    pub fn catch<T>(&mut self, code: impl FnOnce() -> T) -> Result<T, CallError> {
        self.enter(|| catch_unwind(AssertUnwindSafe(code))).map_err(|it| panicked(self.job(), it))
    }

    /// Ready once the job has been aborted.
    #[inline]
    pub fn poll_aborted(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.task.as_ref().is_some_and(|task| task.will_wake(cx.waker())) {
            self.task = Some(cx.waker().clone());
            self.job().set_task(self.task.clone());
        }
        if self.job().is_aborted() { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Polls the work. When this is ready the work has been dropped, and the job is yet to `end`.
    #[inline]
    pub fn poll<F: Future>(
        &mut self,
        mut work: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, CallError>> {
        let mut result = Err(CallError::Cancelled);
        if !self.job().is_aborted() {
            match self.catch(|| {
                let running = work.as_mut().as_pin_mut().expect("polled after it had completed");
                let value = ready!(running.poll(cx));
                work.set(None);
                Poll::Ready(value)
            }) {
                Ok(Poll::Ready(value)) => return Poll::Ready(Ok(value)),
                Ok(Poll::Pending) => ready!(self.poll_aborted(cx)),
                Err(panicked) => result = Err(panicked),
            }
        }
        Poll::Ready(self.catch(|| work.set(None)).and(result))
    }

    /// Ends the job with this result, from whose value `judge` reads how it went. Returns whether
    /// its caller was still waiting.
    #[inline]
    pub fn end<T>(
        &mut self,
        result: &Result<T, CallError>,
        judge: impl FnOnce(&T) -> Option<Signal>,
    ) -> bool {
        self.on_drop = None;
        self.job().end(match result {
            Ok(value) => End::Seen(judge(value)),
            Err(CallError::Panicked(_)) => End::Seen(Some(Signal::Failed)),
            Err(_) => End::Aborted,
        })
    }

    /// Ends the job as dropping this would. Returns whether a caller was waiting for a call of it.
    pub fn give_up(&mut self) -> bool {
        self.on_drop.take().is_some_and(|end| self.job().end(end))
    }

    /// Runs a closure as the job's work, unless the job was aborted while it waited for a thread.
    pub fn run_blocking<T>(mut self, work: impl FnOnce() -> T) -> Result<T, CallError> {
        if self.job().is_aborted() {
            drop(work);
            return Err(CallError::Cancelled);
        }
        let result = job::enter(&mut self.job, || catch_unwind(AssertUnwindSafe(work)));
        let result = result.map_err(|payload| panicked(self.job(), payload));
        self.end(&result, |_| None);
        result
    }
}

impl Drop for Runner {
    #[inline]
    fn drop(&mut self) {
        self.give_up();
        if self.task.is_some() {
            self.job().set_task(None);
        }
    }
}

#[cold]
fn panicked(job: &Job, payload: Box<dyn std::any::Any + Send>) -> CallError {
    tracing::warn!(gate = ?job.gate.name, started_at = %job.location(), "a gated task panicked");
    CallError::Panicked(Panic::new(&*payload))
}

#[cold]
fn note_stall(job: &Job, blocked_for: Duration) {
    job.gate.count(Incident::Stall);
    tracing::warn!(
        gate = ?job.gate.name, started_at = %job.location(), ?blocked_for,
        "a gated task blocked its thread; use spawn_blocking for such work"
    );
}

pin_project! {
    /// A future as the one call of a job, which ends with it.
    pub(super) struct Work<F, T> {
        // Before `runner`, so that the work is dropped before its slot is given back.
        #[pin]
        work: Option<F>,
        runner: Runner,
        judge: fn(&T) -> Option<Signal>,
    }
}

impl<F, T> Work<F, T> {
    #[inline]
    pub fn new(runner: Runner, work: F, judge: fn(&T) -> Option<Signal>) -> Self {
        Self { work: Some(work), runner, judge }
    }
}

impl<F: Future<Output = T>, T> Future for Work<F, T> {
    type Output = Result<T, CallError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let result = ready!(this.runner.poll(this.work, cx));
        this.runner.end(&result, *this.judge);
        Poll::Ready(result)
    }
}

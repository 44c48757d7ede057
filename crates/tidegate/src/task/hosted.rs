//! A gated task that its host polls in place.

use std::{
    fmt,
    panic::Location,
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll},
};

use tidegate_core::Signal;
use tokio::time::Instant;

use crate::{
    job::{self, JOB, Job, Origin, Slot, Stop},
    permit::Permit,
};

/// Makes a future a gated task without spawning it. It is for middleware, which polls a handler in
/// place and may then pass its permit on to the answer's body.
///
/// Until it [`end`](Self::end)s, it is listed in [`Gate::holders`](crate::Gate::holders), it is what
/// [`current`](crate::current) describes, and the calls that it makes are nested in it. Its host
/// decides what follows when its caller leaves. Dropping it ends it and drops the permit.
#[must_use = "dropping it gives the permit back"]
pub struct HostedTask {
    job: Arc<Job>,
    permit: Option<Permit>,
}

impl HostedTask {
    /// A task that runs on `permit`, for a caller that waits until `deadline`.
    #[track_caller]
    pub fn new(mut permit: Permit, deadline: Option<Instant>) -> Self {
        let (location, label, parent) = (Location::caller(), permit.unlist(), job::current());
        let slot = Slot::Hosted(permit.gate().clone(), *permit.hold_mut());
        let job = Job::start(slot, Origin { location, label, deadline, parent });
        Self { job, permit: Some(permit) }
    }

    /// Polls `work` as this task. Gives `None`, without polling it, once
    /// [`Gate::shutdown`](crate::Gate::shutdown) has aborted the task. A panic passes through.
    pub fn poll<F: Future + ?Sized>(
        &mut self,
        work: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<F::Output>> {
        if self.job.alerted.load(SeqCst) && self.job.watch(cx.waker()) == Stop::Now {
            return Poll::Ready(None);
        }
        match JOB.sync_scope(Some(self.job.clone()), || work.poll(cx)) {
            Poll::Ready(value) => Poll::Ready(Some(value)),
            Poll::Pending if self.job.watch(cx.waker()) == Stop::Now => Poll::Ready(None),
            Poll::Pending => Poll::Pending,
        }
    }

    /// Says that nobody waits for the work any more, which it can read from
    /// [`Current::has_caller_left`](crate::Current::has_caller_left). Nothing is counted or stopped.
    pub fn caller_left(&self) {
        self.job.note_caller_left();
    }

    /// Its permit, until it has ended.
    pub fn permit(&self) -> Option<&Permit> {
        self.permit.as_ref()
    }

    /// What the work has said with [`Current::report`](crate::Current::report), if anything.
    pub fn signal(&self) -> Option<Signal> {
        self.job.signal()
    }

    /// Ends the task and gives its permit to the host. The work may still be polled, as when it is
    /// hung, but it no longer holds a slot.
    ///
    /// Gives `None` if it has already ended, or if a child still runs on its slot by
    /// [`share_slot`](crate::Request::share_slot). The slot then returns when that child ends.
    pub fn end(&mut self) -> Option<Permit> {
        self.job.end_hosted(self.permit.take()?)
    }
}

impl Drop for HostedTask {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for HostedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostedTask").field("permit", &self.permit).finish_non_exhaustive()
    }
}

//! A gated task that its host polls in place.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use tidegate_core::Signal;
use tokio::time::Instant;

use super::runner::Runner;
use crate::{
    job::{self, Hosting},
    permit::Permit,
};

/// Makes a future a gated task without spawning it. It is for middleware, which polls a handler in
/// place and may then pass its permit on to the answer's body.
///
/// It is what [`current`](crate::current) describes, and the calls that it makes are nested in it.
/// From when it first waits until it [`end`](Self::end)s, it is listed in
/// [`Gate::holders`](crate::Gate::holders). Its host
/// decides what follows when its caller leaves. Dropping it ends it and drops the permit.
#[must_use = "dropping it gives the permit back"]
pub struct HostedTask {
    /// `None` only while its first poll runs.
    hosting: Option<Hosting>,
    /// Made once it has had to wait.
    runner: Option<Runner>,
}

impl HostedTask {
    /// A task that runs on `permit`, for a caller that waits until `deadline`.
    #[track_caller]
    #[inline]
    pub fn new(permit: Permit, deadline: Option<Instant>) -> Self {
        Self { hosting: Some(Hosting::new(permit, deadline, job::current())), runner: None }
    }

    /// Polls `work` as this task. Gives `None`, without polling it, once
    /// [`Gate::shutdown`](crate::Gate::shutdown) has aborted the task. A panic passes through.
    pub fn poll<F: Future + ?Sized>(
        &mut self,
        mut work: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<F::Output>> {
        if self.runner.is_none()
            && self.permit().is_some_and(|it| it.gate().watch_stalls().is_some())
        {
            self.start_runner();
        }
        let polled = match &mut self.runner {
            Some(runner) if runner.job().is_aborted() => return Poll::Ready(None),
            Some(runner) => runner.enter(|| work.as_mut().poll(cx)),
            None => job::enter_hosted(&mut self.hosting, || work.as_mut().poll(cx)),
        };
        if polled.is_ready() {
            return polled.map(Some);
        }
        self.start_runner().map_or(Poll::Pending, |runner| runner.poll_aborted(cx).map(|()| None))
    }

    fn start_runner(&mut self) -> Option<&mut Runner> {
        if self.runner.is_none() {
            self.runner = self.hosting.as_mut()?.make_job().map(Runner::idle);
        }
        self.runner.as_mut()
    }

    /// Says that nobody waits for the work any more, which it can read from
    /// [`Current::has_caller_left`](crate::Current::has_caller_left). Nothing is counted or stopped.
    pub fn caller_left(&self) {
        self.hosting.iter().for_each(Hosting::note_caller_left);
    }

    /// Its permit, until it has ended.
    pub fn permit(&self) -> Option<&Permit> {
        self.hosting.as_ref()?.permit.as_ref()
    }

    /// What the work has said with [`Current::report`](crate::Current::report), if anything.
    pub fn signal(&self) -> Option<Signal> {
        self.hosting.as_ref()?.job.as_ref()?.signal()
    }

    /// Ends the task and gives its permit to the host. The work may still be polled, as when it is
    /// hung, but it no longer holds a slot.
    ///
    /// Gives `None` if it has already ended, or if a child still runs on its slot by
    /// [`share_slot`](crate::Request::share_slot). The slot then returns when that child ends.
    pub fn end(&mut self) -> Option<Permit> {
        self.hosting.as_mut()?.end()
    }
}

impl Drop for HostedTask {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for HostedTask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HostedTask").field("permit", &self.permit()).finish_non_exhaustive()
    }
}

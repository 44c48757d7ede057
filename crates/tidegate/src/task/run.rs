//! `run`: one call that is made only once it is admitted, whose result is seen, and that can retry.

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tidegate_core::Signal;

use super::{
    admission::Applicant,
    handle::CallError,
    retry::{Budget, Retry, RetryPolicy},
    runner::{Runner, Work},
    spawn::{self, by_deadline},
};
use crate::{Gate, Request, job::End};

impl Gate {
    /// Waits for a permit, calls `work`, and runs its future as a task that owns the permit.
    ///
    /// Nothing of the call happens before it is admitted, and an adaptive limit learns from its
    /// `Result`. The closure may borrow. If its future does too, use [`in_place`](Run::in_place).
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::{Error, ErrorKind};
    ///
    /// async fn price(product: u32) -> Result<u32, Error> { Ok(product * 100) }
    ///
    /// let gate = tidegate::Gate::new(4);
    /// let price = gate.run(|| price(7)).retry(2, |error| error.kind() == ErrorKind::TimedOut).await??;
    /// assert_eq!(price, 700);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// The outer error tells a call that was refused from one that panicked, was cancelled or ran
    /// out of time. The inner one is the call's own.
    ///
    /// # Cancel safety
    ///
    /// Dropped while it waits for a permit or backs off, it starts nothing. While the call runs it
    /// is the same as dropping a [`Task`](crate::Task): the permit stays with the work.
    #[track_caller]
    pub fn run<'a, F, Fut, T, E>(&self, work: F) -> Run<'a, F, T, E>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        self.request().run(work)
    }
}

impl Request {
    /// As [`Gate::run`]. The deadline covers the waits, the call and its retries.
    #[track_caller]
    pub fn run<'a, F, Fut, T, E>(self, work: F) -> Run<'a, F, T, E>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        let (applicant, policy) = (self.apply(), RetryPolicy::default());
        Run { plan: Some(Plan { applicant, work, copy: None, policy }), running: None }
    }
}

/// A call through a gate: a future of its result. See [`Gate::run`].
///
/// Its methods panic once it has been polled.
#[must_use = "a call does nothing until it is awaited"]
pub struct Run<'a, F, T, E> {
    plan: Option<Plan<F, E>>,
    running: Option<BoxFuture<'a, Result<Result<T, E>, CallError>>>,
}

// Nothing in it is pinned in place.
impl<F, T, E> Unpin for Run<'_, F, T, E> {}

struct Plan<F, E> {
    applicant: Applicant,
    work: F,
    copy: Option<fn(&F) -> F>,
    policy: RetryPolicy<E>,
}

impl<F, T, E> Run<'_, F, T, E> {
    fn take_plan(&mut self) -> Plan<F, E> {
        self.plan.take().expect("a call cannot be changed once it has been polled")
    }

    /// Tries up to `times` more times while `is_transient` says so of the error. Each try calls a
    /// clone of the closure.
    ///
    /// It backs off and draws on the gate's budget as [`FanOut::retry`](crate::FanOut::retry) does.
    /// If a retry gets no budget, time or permit, the last error stands.
    pub fn retry(
        mut self,
        times: u32,
        is_transient: impl Fn(&E) -> bool + Send + Sync + 'static,
    ) -> Self
    where
        F: Clone,
    {
        let mut plan = self.take_plan();
        plan.policy.times = times;
        plan.policy.is_transient = Some(Box::new(is_transient));
        Self { plan: Some(Plan { copy: Some(F::clone), ..plan }), running: None }
    }

    /// As [`FanOut::retry_after`](crate::FanOut::retry_after).
    pub fn retry_after(
        mut self,
        hint: impl Fn(&E) -> Option<Duration> + Send + Sync + 'static,
    ) -> Self {
        let mut plan = self.take_plan();
        plan.policy.hint = Some(Box::new(hint));
        Self { plan: Some(plan), running: None }
    }

    /// Polls the call in the caller's task, so that its future may borrow and need not be `Send`.
    ///
    /// # Errors
    ///
    /// As for [`Gate::run`].
    ///
    /// # Cancel safety
    ///
    /// Dropping it, or its deadline, drops the call. The dependency may go on working, so the slot
    /// is [held as for unseen work](crate::Permit::hold_unseen).
    pub async fn in_place<Fut>(mut self) -> Result<Result<T, E>, CallError>
    where
        F: FnOnce() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        self.take_plan().run(End::Dropped, |runner, call| Work::new(runner, call, judge)).await
    }
}

fn judge<T, E>(result: &Result<T, E>) -> Option<Signal> {
    Some(Signal::of(result))
}

impl<F, E> Plan<F, E> {
    /// `start` makes one attempt's future into a future of its end.
    async fn run<Fut, T, Attempt>(
        self,
        on_drop: End,
        start: impl Fn(Runner, Fut) -> Attempt,
    ) -> Result<Result<T, E>, CallError>
    where
        F: FnOnce() -> Fut,
        Attempt: Future<Output = Result<Result<T, E>, CallError>>,
    {
        let Self { mut applicant, mut work, copy, policy } = self;
        applicant.start_clock();
        let (mut retry, mut last_error) = (None::<Retry>, None);
        loop {
            let mut runner = match applicant.clone().admit().await {
                Ok(job) => Runner::new(job, on_drop),
                Err(rejected) => return last_error.map(Err).ok_or(rejected.into()),
            };
            let may_retry = policy.begin_attempt(applicant.gate(), retry.as_ref());
            let spare = copy.filter(|_| may_retry).map(|copy| copy(&work));
            let attempt = match runner.catch(work) {
                Ok(call) => start(runner, call),
                Err(panicked) => {
                    let result = Err(panicked);
                    runner.end(&result, judge);
                    return result;
                }
            };
            let error = match by_deadline(applicant.origin.deadline, attempt).await? {
                Ok(value) => {
                    retry.into_iter().for_each(Retry::succeeded);
                    return Ok(Ok(value));
                }
                Err(error) => error,
            };
            let Some((mut next, spare)) = policy.next(&applicant, retry, &error).zip(spare) else {
                return Ok(Err(error));
            };
            loop {
                tokio::time::sleep_until(next.at).await;
                match next.ask_budget() {
                    Budget::Granted => break,
                    Budget::NotYet => {}
                    Budget::RanOut => return Ok(Err(error)),
                }
            }
            (work, retry, last_error) = (spare, Some(next), Some(error));
        }
    }
}

impl<'a, F, Fut, T, E> Future for Run<'a, F, T, E>
where
    F: FnOnce() -> Fut + Send + 'a,
    Fut: Future<Output = Result<T, E>> + Send + 'static,
    T: Send + 'static,
    E: Send + 'static,
{
    type Output = Result<Result<T, E>, CallError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if let Some(plan) = this.plan.take() {
            let start = |runner, call| spawn::start(runner, call, judge);
            this.running = Some(Box::pin(plan.run(End::Aborted, start)));
        }
        this.running.as_mut().expect("a call has a plan until it runs").as_mut().poll(cx)
    }
}

impl<F, T, E> fmt::Debug for Run<'_, F, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("has_started", &self.plan.is_none()).finish_non_exhaustive()
    }
}

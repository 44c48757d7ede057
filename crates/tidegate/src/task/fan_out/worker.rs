//! Running a line's items one after another.
//!
//! When its call ends, a worker gives the slot back and asks the gate for its line's next item, as
//! any caller would. If that is admitted at once it runs it, which saves a task and a job's record.
//! Otherwise the worker ends.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use pin_project_lite::pin_project;
use tidegate_core::Signal;
use tokio::time::{Instant, Sleep};

use super::{
    item_fn::ItemFn,
    lines::{LineId, Pending},
    outcome::{Finished, Outcome},
    state::{Asked, Asker, Shared},
};
use crate::{
    CallError,
    job::{End, Job, Slot},
    task::{admission::Applicant, retry::Retry, runner::Runner},
};

/// A worker lets other tasks run after this many calls that never waited, as tokio's own budget
/// would, or once such calls have taken this long.
const MOST_CALLS_IN_A_POLL: usize = 128;
const LONGEST_POLL: Duration = Duration::from_micros(200);

pin_project! {
    pub(super) struct Worker<T, F, Fut, O, E> {
        // Before `duty`, so that the call is dropped before its slot is given back.
        #[pin]
        call: Option<Fut>,
        duty: Duty<T, F, O, E>,
    }
}

/// All of a worker but its call. Dropped early, it still gives its item an outcome.
struct Duty<T, F, O, E> {
    shared: Arc<Shared<T, F, O, E>>,
    line: LineId,
    runner: Runner,
    /// Its place among the state's workers, while it owes its item an outcome.
    entry: Option<usize>,
    /// An item that has its slot, and whose call has yet to be made.
    admitted: Option<(Pending<T, E>, Slot)>,
    running: Running<T>,
}

/// What is kept of an item while its call runs.
struct Running<T> {
    index: usize,
    own: Option<Box<Applicant>>,
    retry: Option<Box<Retry>>,
    /// A copy of the item, if it may be retried.
    spare: Option<T>,
    /// Its own deadline, if that is not the fan-out's.
    deadline: Option<Pin<Box<Sleep>>>,
}

/// What follows an item's call.
enum Next<T, O, E> {
    Finish(Outcome<T, O, E>),
    BackOff(Instant, Pending<T, E>),
}

impl<T, F, Fut, O, E> Worker<T, F, Fut, O, E> {
    /// `None` if the fan-out has ended, and then the item has its outcome.
    pub fn new(
        shared: &Arc<Shared<T, F, O, E>>,
        line: LineId,
        pending: Pending<T, E>,
        slot: Slot,
    ) -> Option<Self> {
        let (applicant, index) = (shared.applicant(&pending.own), pending.index);
        let job = Job::idle(applicant.gate().clone(), applicant.origin.location);
        let mut state = shared.lock();
        state.reach(index);
        let entry = state.is_running().then(|| state.workers.insert((index, job.clone())));
        shared.publish(state);
        let duty = Duty {
            shared: shared.clone(),
            line,
            runner: Runner::idle(job),
            entry,
            admitted: Some((pending, slot)),
            running: Running { index, own: None, retry: None, spare: None, deadline: None },
        };
        entry.map(|_| Self { call: None, duty })
    }
}

impl<T, F, Fut, O, E> Future for Worker<T, F, Fut, O, E>
where
    F: ItemFn<T, Call = Fut>,
    Fut: Future<Output = Result<O, E>>,
{
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (mut call, duty) = (this.call, this.duty);
        // Calls that the fast path admits in this poll share one reading of the clock.
        let mut first_started = None::<Instant>;
        for _ in 0..MOST_CALLS_IN_A_POLL {
            let mut made = Ok(());
            if let Some((_, slot)) = &duty.admitted {
                let granted_at = slot.granted_at();
                if granted_at.zip(first_started).is_some_and(|(now, at)| now > at + LONGEST_POLL) {
                    break;
                }
                let first = *first_started
                    .get_or_insert_with(|| granted_at.unwrap_or_else(|| duty.shared.recent_time()));
                match duty.start(call.as_mut(), granted_at.unwrap_or(first)) {
                    Some(result) => made = result,
                    None => return Poll::Ready(()),
                }
            }
            let result = match made.map(|()| duty.runner.poll(call.as_mut(), cx)) {
                Ok(Poll::Pending) => return duty.poll_deadline(cx),
                Ok(Poll::Ready(result)) => result,
                Err(panicked) => Err(panicked),
            };
            if !duty.finish(result) {
                return Poll::Ready(());
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<T, F, O, E> Duty<T, F, O, E> {
    /// Makes the admitted item's call. `None` if the fan-out has ended or the gate was shut down.
    #[inline]
    fn start(
        &mut self,
        mut call: Pin<&mut Option<F::Call>>,
        since: Instant,
    ) -> Option<Result<(), CallError>>
    where
        F: ItemFn<T>,
    {
        let Self { shared, runner, running, .. } = self;
        let (pending, slot) = self.admitted.take()?;
        let origin = &shared.applicant(&pending.own).origin;
        if !runner.job().start_next(slot, origin, since) {
            self.leave(Some(pending.give_up(None)));
            return None;
        }
        runner.resume(if shared.is_in_place { End::Dropped } else { End::Aborted });
        if pending.own.is_some() {
            let deadline = origin.deadline.filter(|at| Some(*at) != shared.whole.origin.deadline);
            running.deadline = deadline.map(|at| Box::pin(tokio::time::sleep_until(at)));
        }
        let Pending { index, item, own, retry } = pending;
        (running.index, running.own) = (index, own);
        running.retry = retry.map(|retry| Box::new(retry.0));
        let may_retry = shared.retry.begin_attempt(&runner.job().gate, running.retry.as_deref());
        Some(runner.catch(|| {
            running.spare = shared.copy_for_retry.filter(|_| may_retry).map(|copy| copy(&item));
            call.set(Some(shared.work.call(item)));
        }))
    }

    /// Abandons the call at its own deadline. In a task it then runs on.
    #[inline]
    fn poll_deadline(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.running.deadline.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_none() {
            return Poll::Pending;
        }
        self.leave(self.shared.abandon(self.running.index, self.runner.job()));
        if self.shared.is_in_place { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Ends the call, gives its item an outcome or a retry, and asks for the next. Returns whether
    /// that one has been admitted.
    #[inline]
    fn finish(&mut self, result: Result<Result<O, E>, CallError>) -> bool {
        // The slot goes back before the parent can see the outcome.
        let was_awaited = self.runner.end(&result, |result| Some(Signal::of(result)));
        let (index, retry) = (self.running.index, self.running.retry.take());
        let next = match result {
            Ok(Ok(value)) => {
                retry.into_iter().for_each(|retry| retry.succeeded());
                Next::Finish(Outcome::Done(value))
            }
            Ok(Err(error)) if was_awaited => self.retry_or_fail(retry, error),
            Ok(Err(error)) => Next::Finish(Outcome::Failed(error)),
            Err(CallError::Panicked(panic)) => Next::Finish(Outcome::Panicked(panic)),
            Err(_) => Next::Finish(Outcome::Cancelled),
        };
        if let Some(spare) = self.running.spare.take() {
            // A panic here must not take the worker, which has an outcome to give.
            let _ = self.runner.catch(|| drop(spare));
        }
        let Some(entry) = self.entry.filter(|_| was_awaited) else { return false };
        // If the call has kept a reference to its job, the next must not be reached through that.
        let can_go_on = Arc::strong_count(self.runner.job()) == 2;

        let shared = &*self.shared;
        let (mut state, backs_off) = (shared.lock(), matches!(next, Next::BackOff(..)));
        match next {
            Next::Finish(outcome) => state.finish(Finished::new(index, outcome)),
            Next::BackOff(at, again) if state.is_running() => {
                _ = state.backing_off.insert((at, index), again)
            }
            Next::BackOff(_, again) => {
                drop(state);
                self.leave(Some(again.give_up(None)));
                return false;
            }
        }
        let claim =
            (can_go_on && state.is_running()).then(|| state.lines.claim(self.line)).flatten();
        match &claim {
            Some(claim) => {
                state.workers[entry].0 = claim.pending.index;
                state.reach(claim.pending.index);
            }
            None => self.entry = state.workers.try_remove(entry).and(None),
        }
        shared.publish(state);
        if backs_off {
            shared.woken.wake_driver();
        }
        if let Some(Asked::Admitted(pending, slot)) =
            claim.map(|claim| shared.ask(self.line, claim, Asker::Other))
        {
            self.admitted = Some((pending, slot));
        }
        self.admitted.is_some()
    }

    fn retry_or_fail(&mut self, failed: Option<Box<Retry>>, error: E) -> Next<T, O, E> {
        let Running { index, own, spare, .. } = &mut self.running;
        let applicant = self.shared.applicant(own);
        if let Some(retry) = self.shared.retry.next(applicant, failed.map(|it| *it), &error)
            && let Some(item) = spare.take()
        {
            let (at, retry) = (retry.at, Some(Box::new((retry, error))));
            return Next::BackOff(at, Pending { index: *index, item, own: own.take(), retry });
        }
        Next::Finish(Outcome::Failed(error))
    }

    /// Takes the worker off the state's list, with its item's outcome unless another gives that.
    fn leave(&mut self, finished: Option<Finished<T, O, E>>) {
        if self.entry.is_some() || finished.is_some() {
            let mut state = self.shared.lock();
            self.entry.take().into_iter().for_each(|entry| _ = state.workers.remove(entry));
            finished.into_iter().for_each(|finished| state.finish(finished));
            self.shared.publish(state);
        }
    }
}

impl<T, F, O, E> Drop for Duty<T, F, O, E> {
    fn drop(&mut self) {
        let unstarted = self.admitted.take().map(|(pending, _)| pending);
        let cancelled = || Finished::new(self.running.index, Outcome::Cancelled);
        let cancelled = self.runner.give_up().then(cancelled);
        self.leave(unstarted.map(|pending| pending.give_up(None)).or(cancelled));
    }
}

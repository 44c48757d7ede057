//! Getting a job its slot: from the gate, or from its parent if it may share.

use std::{
    future::poll_fn,
    panic::Location,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use tidegate_core::{Key, NEVER};
use tokio::time::{Instant, Sleep};

use crate::{
    Rejected, Request, Turn, Waiter,
    job::{Job, Origin, Slot},
    shared::GateRef,
    wait,
};

/// A call that is about to ask its gate.
#[derive(Clone)]
pub(super) struct Applicant {
    pub request: Request,
    pub origin: Origin,
    /// A second gate at which it needs a slot, once it has one at its own.
    pub also: Option<Box<Self>>,
}

pub(super) enum Reply {
    Now(Slot),
    Later(Box<Admission>),
}

impl Applicant {
    #[inline(always)]
    pub fn new(
        mut request: Request,
        location: &'static Location<'static>,
        parent: Option<Arc<Job>>,
    ) -> Self {
        if let Some(parent) = &parent {
            inherit(&mut request, parent.key_and_priority());
        }
        let label = request.options.label.take().map(|(label, _)| label);
        let (key, priority) = (request.options.call.key, request.options.call.priority);
        let origin = Origin { location, label, deadline: None, key, priority, parent };
        Self { request, origin, also: None }
    }

    /// One call of the scope or fan-out that `self` stands for.
    pub fn member(
        &self,
        mut request: Request,
        location: &'static Location<'static>,
        parent: Option<Arc<Job>>,
    ) -> Self {
        let batch = &self.request.options;
        request.options.call.patient = true;
        request.options.share_slot |= batch.share_slot;
        request.options.call.key = request.options.call.key.or(batch.call.key);
        if batch.has_priority && !request.options.has_priority {
            request = request.priority(batch.call.priority);
        }
        Self::new(batch.deadline.into_iter().fold(request, Request::deadline), location, parent)
    }

    #[inline]
    pub fn gate(&self) -> &GateRef {
        self.request.gate.core()
    }

    /// Starts its timeout, and makes that, its deadline and its parent's into one.
    #[inline]
    pub fn start_clock(&mut self) {
        let options = &mut self.request.options;
        let timeout = std::mem::replace(&mut options.patience.finish_within, NEVER);
        if timeout != NEVER || self.origin.parent.is_some() {
            let timeout = Some(timeout).filter(|timeout| *timeout != NEVER);
            let timeout =
                timeout.and_then(|it| Instant::now().checked_add(Duration::from_nanos(it)));
            let inherited = self.origin.parent.as_ref().and_then(|it| it.deadline_for_child());
            options.deadline = [options.deadline, timeout, inherited].into_iter().flatten().min();
        }
        self.origin.deadline = options.deadline;
        if let Some(also) = &mut self.also {
            also.request.options.deadline = options.deadline;
        }
    }

    #[inline]
    fn lender(&self) -> Option<&Arc<Job>> {
        let Request { gate, options } = &self.request;
        let parent = self.origin.parent.as_ref().filter(|_| options.share_slot)?;
        let in_time = options.deadline.is_none_or(|deadline| deadline > Instant::now());
        (in_time && parent.could_lend(gate.core(), &options.call)).then_some(parent)
    }

    /// Asks the gate, as a call nested in its parent whichever task asks for it.
    #[inline(always)]
    pub fn ask(&self) -> Result<Reply, Rejected> {
        let Request { gate, options } = &self.request;
        if self.also.is_none()
            && !options.share_slot
            && let Some(permit) = wait::try_fast(gate, options)
        {
            return Ok(Reply::Now(Slot::Own(permit)));
        }
        self.ask_in_full()
    }

    #[inline(never)]
    fn ask_in_full(&self) -> Result<Reply, Rejected> {
        let Request { gate, options } = &self.request;
        let lender = self.lender();
        let slot = match lender.and_then(|lender| lender.lend(&options.call, None).ok()) {
            Some(slot) => slot,
            // A call that can have its parent's slot is not stuck, whoever holds the others.
            None => match wait::join_for(gate, options, || {
                self.origin.parent.clone().filter(|_| lender.is_none())
            })? {
                Turn::Now(permit) => Slot::Own(permit),
                Turn::Later(waiter) => {
                    let may_borrow = lender.is_some();
                    let admission = Admission { waiter, may_borrow, timer: None, first: None };
                    return Ok(Reply::Later(Box::new(admission)));
                }
            },
        };
        match &self.also {
            None => Ok(Reply::Now(slot)),
            Some(also) => also.ask_as_second(slot),
        }
    }

    fn ask_as_second(&self, first: Slot) -> Result<Reply, Rejected> {
        Ok(match self.ask()? {
            Reply::Now(second) => Reply::Now(Slot::Both(Box::new([first, second]))),
            Reply::Later(mut admission) => {
                admission.first = Some(first);
                Reply::Later(admission)
            }
        })
    }

    /// Waits for a slot, and makes the job that will run on it. The job takes the label and the
    /// parent, so to be admitted again, admit a clone.
    #[inline]
    pub fn admit(&mut self) -> impl Future<Output = Result<Arc<Job>, Rejected>> {
        let mut waiting = None::<Box<Admission>>;
        poll_fn(move |cx| {
            let slot = match &mut waiting {
                Some(admission) => ready!(admission.poll(self, cx))?,
                None => {
                    ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
                    self.start_clock();
                    match self.ask()? {
                        Reply::Now(slot) => slot,
                        Reply::Later(later) => ready!(waiting.insert(later).poll(self, cx))?,
                    }
                }
            };
            let (label, parent) = (self.origin.label.take(), self.origin.parent.take());
            let origin = Origin { label, parent, ..self.origin };
            Poll::Ready(Ok(Job::start(self.gate().clone(), slot, origin)))
        })
    }
}

/// Gives a request its parent's key and priority, unless it has its own.
fn inherit(request: &mut Request, (key, priority): (Option<Key>, i32)) {
    let options = &mut request.options;
    options.call.key = options.call.key.or(key);
    if !std::mem::replace(&mut options.has_priority, true) {
        options.call.priority = priority;
    }
}

/// A wait for the gate's slot or the parent's, whichever comes first.
pub(super) struct Admission {
    waiter: Waiter,
    may_borrow: bool,
    /// For when the parent's slot is free, but a pause or a rate is in the way.
    timer: Option<Pin<Box<Sleep>>>,
    /// Its slot at its own gate, if this is the wait at a second one.
    first: Option<Slot>,
}

impl Admission {
    /// Gives up the place uncounted, for a call that will ask again.
    pub fn withdraw(mut self) {
        self.waiter.withdraw();
    }

    /// `applicant` is the one that asked.
    pub fn poll(
        &mut self,
        applicant: &Applicant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Slot, Rejected>> {
        let Some(also) = &applicant.also else { return self.poll_one(applicant, cx) };
        if self.first.is_none() {
            match also.ask_as_second(ready!(self.poll_one(applicant, cx))?)? {
                Reply::Now(both) => return Poll::Ready(Ok(both)),
                Reply::Later(second) => *self = *second,
            }
        }
        let second = ready!(self.poll_one(also, cx))?;
        let first = self.first.take().expect("a wait at the second gate has the first slot");
        Poll::Ready(Ok(Slot::Both(Box::new([first, second]))))
    }

    fn poll_one(
        &mut self,
        applicant: &Applicant,
        cx: &mut Context<'_>,
    ) -> Poll<Result<Slot, Rejected>> {
        if let Poll::Ready(answer) = Pin::new(&mut self.waiter).poll(cx) {
            return Poll::Ready(answer.map(Slot::Own));
        }
        let Some(lender) = applicant.origin.parent.as_ref().filter(|_| self.may_borrow) else {
            return Poll::Pending;
        };
        match lender.lend(&applicant.request.options.call, Some(cx.waker().clone())) {
            Ok(slot) => {
                self.waiter.withdraw();
                return Poll::Ready(Ok(slot));
            }
            Err(Some(wait)) => {
                let timer = self.timer.insert(Box::pin(tokio::time::sleep(wait)));
                if timer.as_mut().poll(cx).is_ready() {
                    cx.waker().wake_by_ref();
                }
            }
            Err(None) => {}
        }
        Poll::Pending
    }
}

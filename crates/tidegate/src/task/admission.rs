//! Getting a job its slot: from the gate, or from its parent if it may share.

use std::{
    future::poll_fn,
    panic::Location,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use tidegate_core::{Call, NEVER};
use tokio::time::{Instant, Sleep};

use crate::{
    Rejected, Request, Turn, Waiter,
    job::{Job, Origin, Slot},
    wait,
};

/// A call that is about to ask its gate.
#[derive(Clone)]
pub(super) struct Applicant {
    pub request: Request,
    pub origin: Origin,
}

pub(super) enum Reply {
    Now(Slot),
    Later(Admission),
}

impl Applicant {
    #[inline]
    pub fn new(
        mut request: Request,
        location: &'static Location<'static>,
        parent: Option<Arc<Job>>,
    ) -> Self {
        let label = request.options.label.take().map(|(label, _)| label);
        Self { request, origin: Origin { location, label, deadline: None, parent } }
    }

    /// Starts its timeout, and makes that, its deadline and its parent's into one.
    pub fn start_clock(&mut self) {
        let options = &mut self.request.options;
        let timeout = Some(std::mem::replace(&mut options.patience.finish_within, NEVER))
            .filter(|timeout| *timeout != NEVER);
        let timeout =
            timeout.and_then(|timeout| Instant::now().checked_add(Duration::from_nanos(timeout)));
        let inherited = self.origin.parent.as_ref().and_then(|parent| parent.deadline_for_child());
        options.deadline = [options.deadline, timeout, inherited].into_iter().flatten().min();
        self.origin.deadline = options.deadline;
    }

    fn lender(&self) -> Option<&Arc<Job>> {
        let Request { gate, options } = &self.request;
        let parent = self.origin.parent.as_ref().filter(|_| options.share_slot)?;
        let in_time = options.deadline.is_none_or(|deadline| deadline > Instant::now());
        (in_time && parent.could_lend(gate.core(), &options.call)).then_some(parent)
    }

    /// Asks the gate, as a call nested in its parent whichever task asks for it.
    pub fn ask(&self) -> Result<Reply, Rejected> {
        let Request { gate, options } = &self.request;
        let lender = self.lender();
        if let Some(slot) = lender.and_then(|lender| lender.lend(&options.call, None).ok()) {
            return Ok(Reply::Now(slot));
        }
        // A call that can have its parent's slot is not stuck, whoever holds the others.
        let blocked = || self.origin.parent.clone().filter(|_| lender.is_none());
        Ok(match wait::join_for(gate, options, blocked)? {
            Turn::Now(permit) => Reply::Now(Slot::Own(permit)),
            Turn::Later(waiter) => Reply::Later(Admission {
                waiter,
                lender: lender.map(|lender| (lender.clone(), options.call)),
                timer: None,
            }),
        })
    }

    /// Waits for a slot, and makes the job that will run on it. Call it once: it borrows only to
    /// keep a second copy of the applicant out of its future.
    pub async fn admit(&mut self) -> Result<Arc<Job>, Rejected> {
        tokio::task::coop::consume_budget().await;
        self.start_clock();
        let slot = match self.ask()? {
            Reply::Now(slot) => slot,
            Reply::Later(admission) => admission.slot().await?,
        };
        let Origin { location, label, deadline, parent } = &mut self.origin;
        let (label, parent) = (label.take(), parent.take());
        Ok(Job::start(slot, Origin { location, label, deadline: *deadline, parent }))
    }
}

/// A wait for the gate's slot or the parent's, whichever comes first.
pub(super) struct Admission {
    waiter: Waiter,
    lender: Option<(Arc<Job>, Call)>,
    /// For when the parent's slot is free, but a pause or a rate is in the way.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Admission {
    pub async fn slot(mut self) -> Result<Slot, Rejected> {
        poll_fn(|cx| self.poll(cx)).await
    }

    pub fn withdraw(mut self) {
        self.waiter.withdraw();
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Slot, Rejected>> {
        if let Poll::Ready(answer) = Pin::new(&mut self.waiter).poll(cx) {
            return Poll::Ready(answer.map(Slot::Own));
        }
        let Some((lender, call)) = &self.lender else { return Poll::Pending };
        match lender.lend(call, Some(cx.waker())) {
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

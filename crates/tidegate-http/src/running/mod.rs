//! An admitted call, from its start to the head of its response.

mod unanswered;

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{FutureExt, TryFutureExt};
use http::{HeaderMap, Method, Response, StatusCode};
use http_body::Body;
use tidegate::{HostedTask, Permit, Signal};

use crate::{
    GateBody, Origin, Pause, Pauses, Payload, ReadAhead, StillRunning, Unseen, Wire,
    body::Held,
    feedback::signal_of_head,
    model_call::{self, Metered},
};

/// What a request's head says of how its answer will come.
#[derive(Clone, Copy)]
pub(crate) struct CallKind {
    is_head: bool,
    is_get: bool,
    wire: Wire,
}

impl CallKind {
    #[inline]
    pub fn of(method: &Method, headers: &HeaderMap) -> Self {
        let wire = if method == Method::POST { Wire::of(headers) } else { Wire::Http };
        Self { is_head: method == Method::HEAD, is_get: method == Method::GET, wire }
    }

    pub fn is_grpc(self) -> bool {
        self.wire != Wire::Http
    }
}

/// What an admitted call is, with its permit.
pub(crate) enum Work {
    /// A request to another server. Dropping it closes a connection.
    Forwarded(Permit),
    /// A handler in this process.
    Handler(HostedTask),
}

impl Work {
    /// `None` for a handler whose task has ended.
    pub fn permit(&self) -> Option<&Permit> {
        match self {
            Self::Forwarded(permit) => Some(permit),
            Self::Handler(task) => task.permit(),
        }
    }

    /// Polls the call. Gives `None` if the gate's shutdown has aborted it.
    #[inline]
    pub fn poll<F: Future + ?Sized>(
        &mut self,
        call: Pin<&mut F>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<F::Output>> {
        match self {
            Self::Forwarded(_) => call.poll(cx).map(Some),
            Self::Handler(task) => task.poll(call, cx),
        }
    }

    /// The permit, unless a handler's child still runs on it, and what the handler has reported.
    #[inline]
    fn end(self) -> (Option<Permit>, Option<Signal>) {
        match self {
            Self::Forwarded(permit) => (Some(permit), None),
            Self::Handler(mut task) => {
                let reported = task.signal();
                (task.end(), reported)
            }
        }
    }
}

/// A call's permit, and what is needed to make sense of its result.
pub(crate) struct Slot<E> {
    pub work: Work,
    pub kind: CallKind,
    /// Whether the work may go on after this error.
    pub may_run_on: fn(&E, &Permit) -> bool,
    pub model: Option<Box<Metered>>,
}

impl<E> Slot<E> {
    /// Hands the permit to the response's body, or gives it back if the call is over.
    #[inline(always)]
    pub fn answered<B: Payload>(
        self,
        result: Result<Response<ReadAhead<B>>, E>,
    ) -> Result<Response<GateBody<B>>, E> {
        let Self { work, kind, may_run_on, mut model } = self;
        let is_handler = matches!(work, Work::Handler(_));
        let (Some(permit), reported) = work.end() else { return ungated(result) };
        let mut response = match result {
            Ok(response) => response,
            Err(error) => {
                if may_run_on(&error, &permit) {
                    give_up(permit);
                } else {
                    permit.report(reported.unwrap_or(Signal::Failed));
                }
                return Err(error);
            }
        };
        let signal = reported.unwrap_or_else(|| signal_of_head(&response));
        model.iter_mut().for_each(|model| model.answered(&permit, &mut response, signal));
        Pause::apply(&mut response, &permit);
        let has_no_body = kind.is_head
            || response.body().is_end_stream()
            || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        // This is how tower-http's timeout answers, once it has dropped the handler.
        let timed_out = is_handler && response.status() == StatusCode::REQUEST_TIMEOUT;
        let held = if response.extensions().get::<Unseen>().is_some() {
            permit.release_unseen();
            None
        } else if timed_out || response.extensions().get::<StillRunning>().is_some() {
            match model.is_some_and(|model| model.was_half_closed()) {
                true => permit.hold_unseen(),
                false => give_up(permit),
            }
            None
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            Some(Held::upgraded(permit))
        } else if has_no_body {
            model_call::report(permit, model, signal);
            None
        } else {
            Some(Held::new(permit, model, signal, &response, kind.is_get || kind.is_grpc()))
        };
        Ok(response.map(|body| GateBody::new(body, held)))
    }

    /// Gives the permit back, once the call has been dropped for a shutdown, and tells its caller.
    #[cold]
    pub fn aborted<B: Payload>(self) -> Response<GateBody<B>> {
        self.work.end().0.into_iter().for_each(|permit| permit.report(Signal::Failed));
        let detail = "the server shut down while the call was running";
        let response = self.kind.wire.error(StatusCode::SERVICE_UNAVAILABLE, detail);
        response.map(|bytes| GateBody::own(bytes, Origin::Aborted))
    }
}

#[inline]
fn ungated<B: Payload, E>(
    result: Result<Response<ReadAhead<B>>, E>,
) -> Result<Response<GateBody<B>>, E> {
    result.map(|response| response.map(|body| GateBody::new(body, None)))
}

/// Something beneath the gate stopped waiting for the call, whose work may go on.
#[cold]
fn give_up(permit: Permit) {
    permit.note_abandoned();
    permit.hold_unseen();
}

/// The future of a response, as a task can take it over.
pub(crate) trait Call<B: Payload, E>:
    Future<Output = Result<Response<ReadAhead<B>>, E>> + Send + 'static
{
}

impl<F, B: Payload, E> Call<B, E> for F where
    F: Future<Output = Result<Response<ReadAhead<B>>, E>> + Send + 'static
{
}

/// A call and its permit. Dropped before the answer, it abandons the call as the gate's settings say.
pub(crate) struct Running<B: Payload, E: 'static> {
    /// Boxed so that it can still move to a task once it has been polled.
    call: Option<Pin<Box<dyn Call<B, E>>>>,
    /// An exempt call has none.
    slot: Option<Slot<E>>,
}

impl<B: Payload, E> Running<B, E> {
    #[inline]
    pub fn new(
        call: impl Future<Output = Result<Response<B>, E>> + Send + 'static,
        slot: Option<Slot<E>>,
        pauses: Option<Pauses>,
    ) -> Self {
        let call: Pin<Box<dyn Call<B, E>>> = match pauses.filter(|_| slot.is_some()) {
            Some(pauses) => Box::pin(call.and_then(move |answer| pauses.inspect(answer).map(Ok))),
            None => Box::pin(call.map_ok(|answer| answer.map(ReadAhead::new))),
        };
        Self { call: Some(call), slot }
    }
}

impl<B: Payload, E> Future for Running<B, E> {
    type Output = Result<Response<GateBody<B>>, E>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // Taken out while it is polled: a panic then ends the call instead of abandoning it.
        let mut call = self.call.take().expect("a call was polled after it had completed");
        let polled = match &mut self.slot {
            Some(slot) => slot.work.poll(call.as_mut(), cx),
            None => call.as_mut().poll(cx).map(Some),
        };
        let Poll::Ready(result) = polled else {
            self.call = Some(call);
            return Poll::Pending;
        };
        drop(call);
        Poll::Ready(match (self.slot.take(), result) {
            (Some(slot), Some(result)) => slot.answered(result),
            (Some(slot), None) => Ok(slot.aborted()),
            (None, result) => ungated(result.expect("only a gated call is aborted")),
        })
    }
}

impl<B: Payload, E> Drop for Running<B, E> {
    #[inline]
    fn drop(&mut self) {
        if let Some(call) = self.call.take()
            && let Some(slot) = self.slot.take()
        {
            unanswered::abandon(call, slot);
        }
    }
}

//! An admitted call, from its start to the head of its response.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::{FutureExt, TryFutureExt};
use http::{Response, StatusCode};
use http_body::Body;
use tidegate::{Permit, Signal};

use crate::{
    GateBody, Pause, Pauses, Payload, ReadAhead, Unseen, abandon, body::Held,
    feedback::signal_of_head,
};

/// A permit, and what is needed to make sense of its call's result.
pub(crate) struct Slot<E> {
    pub permit: Permit,
    pub is_head: bool,
    /// Whether an error means that our side stopped waiting, so that the work may go on.
    pub gave_up: fn(&E) -> bool,
}

impl<E> Slot<E> {
    /// Hands the permit to the response's body, or gives it back if the call is over.
    #[inline(always)]
    pub fn answered<B: Payload>(
        self,
        result: Result<Response<ReadAhead<B>>, E>,
    ) -> Result<Response<GateBody<B>>, E> {
        let Self { permit, is_head, gave_up } = self;
        let mut response = match result {
            Ok(response) => response,
            Err(error) => {
                if gave_up(&error) {
                    abandon::lost_call(permit);
                } else {
                    permit.report(Signal::Failed);
                }
                return Err(error);
            }
        };
        let signal = signal_of_head(&response);
        Pause::apply(&mut response, &permit);
        let has_no_body = is_head
            || response.body().is_end_stream()
            || matches!(response.status(), StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let held = if response.extensions().get::<Unseen>().is_some() {
            permit.release_unseen();
            None
        } else if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            Some(Held::upgraded(permit))
        } else if has_no_body {
            permit.report(signal);
            None
        } else {
            Some(Held::new(permit, signal, &response))
        };
        Ok(response.map(|body| GateBody::new(body, held)))
    }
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
        let Poll::Ready(result) = call.as_mut().poll(cx) else {
            self.call = Some(call);
            return Poll::Pending;
        };
        drop(call);
        Poll::Ready(match self.slot.take() {
            Some(slot) => slot.answered(result),
            None => result.map(|response| response.map(|body| GateBody::new(body, None))),
        })
    }
}

impl<B: Payload, E> Drop for Running<B, E> {
    #[inline]
    fn drop(&mut self) {
        if let Some(call) = self.call.take()
            && let Some(slot) = self.slot.take()
        {
            abandon::call(call, slot);
        }
    }
}

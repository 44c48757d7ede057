//! The gated service. A call that need not wait takes a short path, and the rest an async one.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use tidegate::{Permit, Rejected, Turn};
use tokio::time::timeout_at;
use tower_service::Service;

use crate::{
    GateBody, GateLayer, Origin, Wire,
    body::Payload,
    deadline::{BadTimeout, Deadline},
    layer::Config,
    running::{Running, Slot},
};

type Answer<B, E> = Result<Response<GateBody<B>>, E>;

/// A service behind a gate. Made by [`GateLayer`].
#[derive(Clone, Debug)]
pub struct GateService<S> {
    pub(crate) inner: S,
    pub(crate) layer: GateLayer,
}

impl<S, R, B> Service<Request<R>> for GateService<S>
where
    S: Service<Request<R>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    R: Send + 'static,
    B: Payload,
{
    type Response = Response<GateBody<B>>;
    type Error = S::Error;
    type Future = GateFuture<B, S::Error>;

    /// Always ready. The inner service is asked only once a call has been admitted, so that an idle
    /// clone or a waiting call holds nothing of it.
    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<R>) -> Self::Future {
        let config = &*self.layer.0;
        let mut call = None;
        if let Some(classify) = &config.classify {
            let (head, body) = request.into_parts();
            call = classify(&head, config.gate.request());
            request = Request::from_parts(head, body);
            if call.is_none() {
                return self.start(request, None);
            }
        }
        let deadline = match Deadline::of(request.headers()) {
            Ok(deadline) => deadline,
            Err(bad) => return GateFuture::ready(Ok(bad_timeout(&bad, &request))),
        };
        if let Some(deadline) = &deadline {
            call = Some(deadline.bound(call.unwrap_or_else(|| config.gate.request())));
        }
        match call.map_or_else(|| config.gate.join(), tidegate::Request::join) {
            Ok(Turn::Now(permit)) if deadline.is_none() => self.start(request, Some(permit)),
            Ok(turn) => GateFuture::later(self.clone().take_turn(request, turn, deadline)),
            Err(rejected) => GateFuture::ready(Ok(config.refuse(&rejected, request))),
        }
    }
}

impl<S> GateService<S> {
    /// Calls the inner service now if it is ready, and without a clone of it.
    #[inline]
    fn start<R, B>(
        &mut self,
        request: Request<R>,
        permit: Option<Permit>,
    ) -> GateFuture<B, S::Error>
    where
        S: Service<Request<R>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Send + 'static,
        R: Send + 'static,
        B: Payload,
    {
        let slot = permit.map(|permit| self.layer.0.slot(permit, &request));
        match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                GateFuture(State::Running(Running::new(self.inner.call(request), slot)))
            }
            Poll::Ready(Err(error)) => GateFuture::ready(Err(error)),
            Poll::Pending => {
                // The call takes the instance that was asked, which may now have a place in a queue.
                let fresh = self.inner.clone();
                let mut asked = std::mem::replace(&mut self.inner, fresh);
                GateFuture::later(async move {
                    poll_fn(|cx| asked.poll_ready(cx)).await?;
                    Running::new(asked.call(request), slot).await
                })
            }
        }
    }

    /// The path of a call that must wait, or has a deadline.
    #[allow(clippy::manual_async_fn, reason = "an async fn would store each argument twice")]
    fn take_turn<R, B>(
        mut self,
        mut request: Request<R>,
        turn: Turn,
        deadline: Option<Deadline>,
    ) -> impl Future<Output = Answer<B, S::Error>> + Send + 'static
    where
        S: Service<Request<R>, Response = Response<B>> + Clone + Send + 'static,
        S::Future: Send + 'static,
        S::Error: Send + 'static,
        R: Send + 'static,
        B: Payload,
    {
        async move {
            let waited = matches!(turn, Turn::Later(_));
            let permit = match turn.permit().await {
                Ok(permit) => permit,
                Err(rejected) => return Ok(self.layer.0.refuse(&rejected, request)),
            };
            let Some(deadline) = deadline else { return self.start(request, Some(permit)).await };
            if waited {
                deadline.pass_on(request.headers_mut());
            }
            let wire = Wire::of(request.headers());
            let answer = timeout_at(deadline.answer_by(), self.start(request, Some(permit))).await;
            answer.unwrap_or_else(|_| {
                let detail = "the deadline passed while the call was running";
                Ok(own(wire.error(StatusCode::GATEWAY_TIMEOUT, detail), Origin::DeadlinePassed))
            })
        }
    }
}

impl Config {
    #[inline]
    fn slot<R, E>(&self, permit: Permit, request: &Request<R>) -> Slot<E> {
        let is_head = request.method() == Method::HEAD;
        Slot { permit, pauses: self.pauses, is_head, gave_up: |_| false }
    }

    fn refuse<R, B: Payload>(
        &self,
        rejected: &Rejected,
        request: Request<R>,
    ) -> Response<GateBody<B>> {
        let (head, _) = request.into_parts();
        let response = match &self.render {
            Some(render) => render(rejected, &head),
            None => Wire::of(&head.headers).rejection(rejected),
        };
        own(response, Origin::Rejected(rejected.reason()))
    }
}

#[cold]
fn bad_timeout<R, B: Payload>(bad: &BadTimeout, request: &Request<R>) -> Response<GateBody<B>> {
    let response = Wire::of(request.headers()).error(StatusCode::BAD_REQUEST, &bad.to_string());
    own(response, Origin::BadTimeout)
}

fn own<B: Payload>(response: Response<Bytes>, origin: Origin) -> Response<GateBody<B>> {
    response.map(|bytes| GateBody::own(bytes, origin))
}

/// The response to a gated call.
///
/// # Cancel safety
///
/// Dropping it says that the caller has left. A waiting call leaves the queue and never runs. A
/// running one follows the gate's [`on_abandon`](tidegate::Builder::on_abandon): by default it
/// moves to a task, and keeps its permit until it is answered.
#[must_use = "dropping it abandons the call"]
pub struct GateFuture<B: Payload, E: 'static>(State<B, E>);

enum State<B: Payload, E: 'static> {
    Running(Running<B, E>),
    Later(Pin<Box<dyn Future<Output = Answer<B, E>> + Send>>),
    Ready(Option<Box<Answer<B, E>>>),
}

impl<B: Payload, E> GateFuture<B, E> {
    fn ready(answer: Answer<B, E>) -> Self {
        Self(State::Ready(Some(Box::new(answer))))
    }

    fn later(answer: impl Future<Output = Answer<B, E>> + Send + 'static) -> Self {
        Self(State::Later(Box::pin(answer)))
    }
}

impl<B: Payload, E> Future for GateFuture<B, E> {
    type Output = Answer<B, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer<B, E>> {
        match &mut self.0 {
            State::Running(running) => Pin::new(running).poll(cx),
            State::Later(later) => later.as_mut().poll(cx),
            State::Ready(answer) => {
                Poll::Ready(*answer.take().expect("a call was polled after it had completed"))
            }
        }
    }
}

impl<B: Payload, E> fmt::Debug for GateFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}

//! The gated service. Only a call that waits or has a deadline pays for a clone or a timer.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use tidegate::{HostedTask, Permit, Rejected, Turn, Waiter};
use tokio::time::{Instant, timeout_at};
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    ChosenMember, GateBody, InsteadOf, Origin, Payload, Wire,
    deadline::{BadTimeout, Deadline},
    feedback::is_services_timeout,
    layer::{Config, GateLayer},
    model_call::Metered,
    running::{CallKind, Running, Slot, Work},
};

type Answer<B, E> = Result<Response<GateBody<B>>, E>;

/// A service behind a gate. Made by [`GateLayer`].
#[derive(Clone)]
pub struct GateService<S> {
    inner: S,
    config: Arc<Config>,
}

impl<S> Layer<S> for GateLayer {
    type Service = GateService<S>;

    #[inline]
    fn layer(&self, inner: S) -> GateService<S> {
        GateService { inner, config: self.0.clone() }
    }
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
    fn call(&mut self, request: Request<R>) -> Self::Future {
        let config = &*self.config;
        if config.classify.is_some()
            || config.timeout.is_some()
            || request.extensions().get::<InsteadOf>().is_some()
            || Deadline::is_stated(request.headers())
        {
            return self.call_described(request);
        }
        match config.gate.join() {
            Ok(Turn::Now(permit)) => self.start(request, Some(permit), None),
            turn => self.take_turn(request, turn, None),
        }
    }
}

impl<S> fmt::Debug for GateService<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateService").field("gate", &self.config.gate).finish_non_exhaustive()
    }
}

/// The bounds above, under one name.
trait Inner<R, B>:
    Service<Request<R>, Response = Response<B>, Future: Send + 'static, Error: Send + 'static>
    + Clone
    + Send
    + 'static
{
}

impl<S, R, B> Inner<R, B> for S
where
    S: Service<Request<R>, Response = Response<B>, Future: Send + 'static, Error: Send + 'static>,
    S: Clone + Send + 'static,
{
}

impl<S> GateService<S> {
    /// Out of line, since each branch that moves a request adds copies of it to the plain path.
    #[inline(never)]
    fn call_described<R: Send + 'static, B: Payload>(
        &mut self,
        request: Request<R>,
    ) -> GateFuture<B, S::Error>
    where
        S: Inner<R, B>,
    {
        let (config, (mut head, body)) = (&*self.config, request.into_parts());
        let call = match &config.classify {
            Some(classify) => classify(&head, config.gate.request()),
            None => Some(config.gate.request()),
        };
        let earlier = InsteadOf::take(&mut head.extensions);
        let request = Request::from_parts(head, body);
        let Some(call) = call else { return self.start(request, None, None) };
        let join = |call: tidegate::Request| match earlier {
            None => call.join(),
            Some((permit, signal)) => {
                let turn = call.instead_of(&permit).join();
                permit.report(signal);
                turn
            }
        };
        match Deadline::of(request.headers()).map(|it| Deadline::at_most(it, config.timeout)) {
            Ok(None) => self.take_turn(request, join(call), None),
            Ok(Some(deadline)) => {
                self.take_turn(request, join(deadline.bound(call)), Some(deadline))
            }
            Err(bad) => GateFuture::ready(Ok(bad_timeout(&bad, &request))),
        }
    }

    #[inline(never)]
    fn take_turn<R: Send + 'static, B: Payload>(
        &mut self,
        request: Request<R>,
        turn: Result<Turn, Rejected>,
        deadline: Option<Deadline>,
    ) -> GateFuture<B, S::Error>
    where
        S: Inner<R, B>,
    {
        match turn {
            Ok(Turn::Now(permit)) => self.run(request, permit, deadline.as_ref()),
            Ok(Turn::Later(waiter)) => self.clone().wait(request, waiter, deadline),
            Err(rejected) => GateFuture::ready(Ok(self.config.refuse(&rejected, request))),
        }
    }

    fn wait<R: Send + 'static, B: Payload>(
        mut self,
        request: Request<R>,
        mut waiter: Waiter,
        deadline: Option<Deadline>,
    ) -> GateFuture<B, S::Error>
    where
        S: Inner<R, B>,
    {
        let mut request = Some(request);
        // Not an async block, which would have room for the request twice in every waiter.
        GateFuture(State::Waiting(Box::new(move |cx| {
            let answer = ready!(Pin::new(&mut waiter).poll(cx));
            let mut request = request.take().expect("a waiter is answered once");
            if let Some(deadline) = deadline.filter(|_| answer.is_ok()) {
                deadline.pass_on(request.headers_mut());
            }
            Poll::Ready(match answer {
                Ok(permit) => self.run(request, permit, deadline.as_ref()),
                Err(rejected) => GateFuture::ready(Ok(self.config.refuse(&rejected, request))),
            })
        })))
    }

    /// Starts an admitted call, which its caller awaits until its deadline.
    #[inline]
    fn run<R: Send + 'static, B: Payload>(
        &mut self,
        request: Request<R>,
        permit: Permit,
        deadline: Option<&Deadline>,
    ) -> GateFuture<B, S::Error>
    where
        S: Inner<R, B>,
    {
        let Some(deadline) = deadline else { return self.start(request, Some(permit), None) };
        let wire = Wire::for_request(request.uri(), request.headers());
        let answer_by = deadline.answer_by();
        let running = self.start(request, Some(permit), Some(answer_by));
        GateFuture::boxed(async move {
            timeout_at(answer_by, running).await.unwrap_or_else(|_| {
                let detail = "the deadline passed while the call was running";
                Ok(own(wire.error(StatusCode::GATEWAY_TIMEOUT, detail), Origin::DeadlinePassed))
            })
        })
    }

    /// Calls the inner service now if it is ready, and without a clone of it.
    #[inline(always)]
    fn start<R: Send + 'static, B: Payload>(
        &mut self,
        mut request: Request<R>,
        permit: Option<Permit>,
        deadline: Option<Instant>,
    ) -> GateFuture<B, S::Error>
    where
        S: Inner<R, B>,
    {
        permit.iter().for_each(|permit| ChosenMember::note(permit, request.extensions_mut()));
        let slot = permit.map(|permit| self.config.slot(permit, &request, deadline));
        let pauses = self.config.pauses;
        match self.inner.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                GateFuture(State::Running(Running::new(self.inner.call(request), slot, pauses)))
            }
            Poll::Ready(Err(error)) => GateFuture::ready(Err(error)),
            Poll::Pending => {
                // The call takes the instance that was asked, which may now have a place in a queue.
                let fresh = self.inner.clone();
                let mut asked = std::mem::replace(&mut self.inner, fresh);
                GateFuture::boxed(async move {
                    poll_fn(|cx| asked.poll_ready(cx)).await?;
                    Running::new(asked.call(request), slot, pauses).await
                })
            }
        }
    }
}

impl Config {
    #[inline]
    fn slot<R, E: 'static>(
        &self,
        permit: Permit,
        request: &Request<R>,
        deadline: Option<Instant>,
    ) -> Slot<E> {
        let kind = CallKind::of(request.method(), request.headers());
        let may_run_on = |error: &E, _: &Permit| is_services_timeout(error);
        let work = match self.is_forwarding {
            true => Work::Forwarded(permit),
            false => Work::Handler(HostedTask::new(permit, deadline)),
        };
        Slot { work, kind, may_run_on, model: Metered::of(request.extensions()) }
    }

    fn refuse<R, B: Payload>(
        &self,
        rejected: &Rejected,
        request: Request<R>,
    ) -> Response<GateBody<B>> {
        let (head, _) = request.into_parts();
        let response = match &self.render {
            Some(render) => render(rejected, &head),
            None => Wire::for_request(&head.uri, &head.headers).rejection(rejected),
        };
        own(response, Origin::Rejected(rejected.reason()))
    }
}

#[cold]
fn bad_timeout<R, B: Payload>(bad: &BadTimeout, request: &Request<R>) -> Response<GateBody<B>> {
    let wire = Wire::for_request(request.uri(), request.headers());
    let response = wire.error(StatusCode::BAD_REQUEST, &bad.to_string());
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
    Waiting(Box<PollTurn<B, E>>),
    Running(Running<B, E>),
    Boxed(Pin<Box<dyn Future<Output = Answer<B, E>> + Send>>),
}

/// Polls a place in the queue, and gives what follows it.
type PollTurn<B, E> = dyn FnMut(&mut Context<'_>) -> Poll<GateFuture<B, E>> + Send;

impl<B: Payload, E: Send> GateFuture<B, E> {
    fn ready(answer: Answer<B, E>) -> Self {
        Self::boxed(std::future::ready(answer))
    }

    fn boxed(answer: impl Future<Output = Answer<B, E>> + Send + 'static) -> Self {
        Self(State::Boxed(Box::pin(answer)))
    }
}

impl<B: Payload, E> Future for GateFuture<B, E> {
    type Output = Answer<B, E>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Answer<B, E>> {
        loop {
            match &mut self.0 {
                State::Waiting(poll_turn) => *self = ready!(poll_turn(cx)),
                State::Running(running) => return Pin::new(running).poll(cx),
                State::Boxed(answer) => return answer.as_mut().poll(cx),
            }
        }
    }
}

impl<B: Payload, E> fmt::Debug for GateFuture<B, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GateFuture").finish_non_exhaustive()
    }
}

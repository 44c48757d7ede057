//! One call, from its head to the head of its answer.

use std::{
    convert::Infallible,
    future::ready,
    sync::{Arc, RwLock},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{BoxFuture, Either},
};
use http::{HeaderMap, HeaderValue, Request, Response, request::Parts};
use tidegate::{Gate, Permit};
use tidegate_http::{GateBody, GateFuture, HalfClose, Origin, Wire};
use tidegate_llm::Prompt;
use tower::{Layer, Service, service_fn};

use crate::{
    Body, checks,
    cors::Page,
    failure::{Failure, PROXY_STATUS},
    forward::Forward,
    mcp,
    model_body::Unread,
    pools,
    router::Router,
    upstream::Switched,
};

/// The answer to a call, and what must last as long as it does.
pub(crate) struct Answer {
    pub response: Response<GateBody<Body>>,
    pub edge: Option<Permit>,
    pub tunnel: Option<Box<Tunnel>>,
    /// Whether a gate's limit bounds how many answers like this there can be at once.
    pub is_limited: bool,
}

/// The upstream's side of a WebSocket.
pub(crate) struct Tunnel {
    pub upstream: Switched,
    /// How long nothing may pass either way.
    pub silence: Duration,
    pub _permits: Option<[Option<Permit>; 2]>,
}

/// An answer from a gate's layer, or from anywhere else.
type Answering = Either<GateFuture<Body, Infallible>, BoxFuture<'static, Answered>>;
type Answered = Result<Response<GateBody<Body>>, Infallible>;

/// Answers a call from the IP address `from`. Dropping the future says that the caller has left.
///
/// The request is handed on before this returns, so a waiting call keeps one copy of it.
pub(crate) fn answer(
    shared: &Arc<RwLock<Router>>,
    request: Request<Body>,
    from: &HeaderValue,
) -> impl Future<Output = Answer> + use<> {
    let (head, body) = request.into_parts();
    // Held until the call has joined its gate, which a reload may close as soon as it has the lock.
    let router = shared.read().expect("nothing panics under this lock");
    let Some(unread) = Unread::of(&router, &head, &body) else {
        return Either::Left(route(&router, head, body, None, from));
    };
    let (shared, from) = (shared.clone(), from.clone());
    Either::Right(Box::pin(async move {
        let wire = Wire::for_request(&head.uri, &head.headers);
        let routed = unread.read(Request::from_parts(head, body)).await.map(|(request, prompt)| {
            let (head, body) = request.into_parts();
            let router = shared.read().expect("nothing panics under this lock");
            route(&router, head, body, prompt.as_ref(), &from)
        });
        match routed {
            Ok(answer) => answer.await,
            Err(error) => {
                let response = Failure::Upload.because(error).on(wire).response();
                let response = response.map(GateBody::ungated);
                Answer { response, edge: None, tunnel: None, is_limited: false }
            }
        }
    }))
}

/// Sends a call on its way. `prompt` is what its body says, if it is a model call.
#[inline(always)]
fn route(
    router: &Router,
    mut head: Parts,
    body: Body,
    prompt: Option<&Prompt>,
    from: &HeaderValue,
) -> impl Future<Output = Answer> + use<> {
    let (mut edge, mut upgrades, mut page) = (None, (false, Duration::ZERO), None);
    let mut is_limited = false;
    let answering = match checks::destination(router, &mut head, prompt.map(|it| &*it.model)) {
        Ok(to) => {
            if let Some(call) = prompt.and_then(|prompt| to.model_call(&head, prompt)) {
                head.extensions.insert(call);
                head.extensions.insert(HalfClose::default());
            }
            let request = Request::from_parts(head, body);
            upgrades = (to.route.hold_upgrades, to.call_timeout);
            is_limited = to.layer.is_some() && to.route.mcp.is_none();
            page = Page::of(&request).map(|page| Box::new((page, to.clone())));
            let is_preflight = page.as_ref().is_some_and(|page| page.0.is_preflight);
            let forward = Forward::new(to, from.clone(), page.is_some());
            pass(forward, request, is_preflight, &mut edge)
        }
        Err(stopped) => at_once(stopped.response(Wire::for_request(&head.uri, &head.headers))),
    };
    answering.map(move |Ok(mut response)| {
        // The MCP layer has no body of the HTTP layer's to say it with.
        let origin = response.extensions().get().copied().unwrap_or(response.body().origin());
        mark_own(origin, response.headers_mut());
        if let Some((page, to)) = page.map(|boxed| *boxed) {
            to.origins.answer(to.upstream_key, page, &mut response);
        }
        let tunnel = response.extensions_mut().remove::<Switched>().map(|upstream| {
            let (holds, silence) = upgrades;
            let _permits = holds.then(|| [response.body_mut().take_permit(), edge.take()]);
            Box::new(Tunnel { upstream, silence, _permits })
        });
        Answer { response, edge, tunnel, is_limited }
    })
}

/// Passes a call through the edge cap, whose permit goes in `edge`, and through its route's gate.
fn pass(
    forward: Forward,
    request: Request<Body>,
    is_preflight: bool,
    edge: &mut Option<Permit>,
) -> Answering {
    let to = forward.to.clone();
    if let Some(layer) = to.route.mcp.as_ref().filter(|_| !is_preflight) {
        return ungated(mcp::serve(layer, forward, request).map(Ok));
    }
    match to.edge.as_ref().filter(|_| !is_preflight).map(Gate::try_acquire).transpose() {
        Ok(permit) => *edge = permit,
        Err(rejected) => {
            let wire = Wire::for_request(request.uri(), request.headers());
            let mut response = wire.rejection(&rejected);
            mark_own(Origin::Rejected(rejected.reason()), response.headers_mut());
            return at_once(response);
        }
    }
    let layer = if is_preflight { to.preflight_layer() } else { to.layer.as_ref() };
    if let Some(members) = to.members.clone() {
        return Either::Right(pools::answer(members, layer.cloned(), forward, request).boxed());
    }
    let mut send = service_fn(move |request| forward.clone().send(request));
    match layer {
        Some(layer) => Either::Left(layer.layer(send).call(request)),
        None => ungated(send.call(request)),
    }
}

fn ungated(
    response: impl Future<Output = Result<Response<Body>, Infallible>> + Send + 'static,
) -> Answering {
    Either::Right(response.map(|Ok(response)| Ok(response.map(GateBody::ungated))).boxed())
}

fn at_once(response: Response<Bytes>) -> Answering {
    ungated(ready(Ok(response.map(Body::from))))
}

/// Says in `Proxy-Status` that an answer is the gate's, unless it is the upstream's.
fn mark_own(origin: Origin, headers: &mut HeaderMap) {
    let status = match origin {
        Origin::Rejected(_) => {
            const { HeaderValue::from_static("tidegate; error=connection_limit_reached") }
        }
        Origin::DeadlinePassed => HeaderValue::from_static("tidegate; error=http_response_timeout"),
        Origin::BadTimeout => HeaderValue::from_static("tidegate; error=http_request_error"),
        _ => return,
    };
    headers.insert(&PROXY_STATUS, status);
}

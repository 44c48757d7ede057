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
use http::{
    HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version, header, request::Parts,
};
use tidegate::{Gate, Permit};
use tidegate_http::{GateBody, GateFuture, Origin, Wire};
use tidegate_mcp::CallOptions;
use tower::{Layer, Service, service_fn};

use crate::{
    Body, Caller, Forward,
    failure::PROXY_STATUS,
    headers,
    path::Path,
    router::{Destination, Router},
    terms,
    upstream::Switched,
};

/// The answer to a call, and what must last as long as it does.
pub(crate) struct Answer {
    pub response: Response<GateBody<Body>>,
    pub edge: Option<Permit>,
    pub tunnel: Option<Box<Tunnel>>,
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
    router: &RwLock<Router>,
    request: Request<Body>,
    from: &HeaderValue,
) -> impl Future<Output = Answer> + use<> {
    let (mut head, body) = request.into_parts();
    let (mut edge, mut upgrades) = (None, (false, Duration::ZERO));
    let answering = match destination(router, &mut head) {
        Ok(to) => {
            upgrades = (to.route.hold_upgrades, to.call_timeout);
            pass(to, Request::from_parts(head, body), from.clone(), &mut edge)
        }
        Err((status, detail)) => at_once(Wire::of(&head.headers).error(status, &detail)),
    };
    answering.map(move |Ok(mut response)| {
        if let Origin::Rejected(_) = response.body().origin() {
            mark_refused(response.headers_mut());
        }
        let tunnel = response.extensions_mut().remove::<Switched>().map(|upstream| {
            let (holds, silence) = upgrades;
            let _permits = holds.then(|| [response.body_mut().take_permit(), edge.take()]);
            Box::new(Tunnel { upstream, silence, _permits })
        });
        Answer { response, edge, tunnel }
    })
}

/// Passes a call through the edge cap, whose permit goes in `edge`, and through its route's gate.
fn pass(
    to: Arc<Destination>,
    request: Request<Body>,
    from: HeaderValue,
    edge: &mut Option<Permit>,
) -> Answering {
    if let Some(mcp) = to.route.mcp.clone() {
        let Caller { key, priority } = Caller::of(&to.route, request.headers());
        let (weight, pauses, edge) = (to.route.weight, Some(to.route.pauses), to.edge.clone());
        let options = CallOptions { key, priority, weight, pauses, edge };
        let forward = Forward { to, from };
        let send = service_fn(move |request: Request<tidegate_mcp::Body>| {
            (forward.clone().send(request.map(Body::boxed)))
                .map(|sent| Ok::<_, Infallible>(sent.unwrap_or_else(|error| error.response())))
        });
        return ungated(mcp.serve(request, options, send).map(|it| Ok(it.map(Body::boxed))));
    }
    match to.edge.as_ref().map(Gate::try_acquire).transpose() {
        Ok(permit) => *edge = permit,
        Err(rejected) => {
            let mut response = Wire::of(request.headers()).rejection(&rejected);
            mark_refused(response.headers_mut());
            return at_once(response);
        }
    }
    let forward = Forward { to: to.clone(), from };
    let mut send = service_fn(move |request| {
        forward.clone().send(request).map(|sent| Ok(sent.unwrap_or_else(|error| error.response())))
    });
    match &to.layer {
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

fn mark_refused(headers: &mut HeaderMap) {
    let status = const { HeaderValue::from_static("tidegate; error=connection_limit_reached") };
    headers.insert(&PROXY_STATUS, status);
}

/// Checks a call and finds its route. It leaves the caller's host in `Host`, and in the URI the
/// path and query to ask the upstream for.
fn destination(
    router: &RwLock<Router>,
    head: &mut Parts,
) -> Result<Arc<Destination>, (StatusCode, String)> {
    let bad = |detail: &str| (StatusCode::BAD_REQUEST, detail.to_owned());
    if head.method == Method::CONNECT {
        return Err((StatusCode::NOT_IMPLEMENTED, "this proxy opens no tunnels".into()));
    }
    if let Some(authority) = head.uri.authority() {
        let host = HeaderValue::from_str(authority.as_str()).expect("an authority is ASCII");
        head.headers.insert(header::HOST, host);
    }
    match head.headers.get_all(header::HOST).iter().count() {
        1 => {}
        0 if head.version == Version::HTTP_10 => {}
        _ => return Err(bad("a request needs exactly one Host header")),
    }
    if head.version == Version::HTTP_10 {
        head.headers.remove(header::UPGRADE);
    }
    if headers::has_unknown_coding(&head.headers) {
        return Err((StatusCode::NOT_IMPLEMENTED, "the only transfer coding is chunked".into()));
    }
    if headers::is_looping(&head.headers) {
        return Err((StatusCode::LOOP_DETECTED, "the upstream leads back to this proxy".into()));
    }
    let path = Path::new(head.uri.path()).ok_or_else(|| bad("the path has a `..` segment"))?;
    let found = router.read().expect("nothing panics under this lock").find(head, &path);
    let to = found.ok_or_else(|| (StatusCode::NOT_FOUND, "no route matches the call".into()))?;
    if let Err(name) = terms::priority(&to.route, &head.headers) {
        return Err(bad(&format!("{name} must be a whole number")));
    }
    (to.route.upstream.url().rebase(&mut head.uri))
        .map_err(|_| (StatusCode::URI_TOO_LONG, "the path is too long for the upstream".into()))?;
    Ok(to)
}

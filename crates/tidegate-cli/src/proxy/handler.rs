//! One call, from its head to the head of its answer.

use std::{
    convert::Infallible,
    sync::{Arc, RwLock},
    time::Duration,
};

use futures_util::FutureExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, header, request::Parts};
use tidegate::Permit;
use tidegate_http::{GateBody, Origin, Pauses, Wire};
use tower::{Layer, Service, service_fn};

use super::{
    Body, Caller, Forward,
    failure::PROXY_STATUS,
    headers,
    path::Path,
    router::{Destination, Router},
    terms,
    upstream::Switched,
};
use crate::mcp::RouteTerms;

/// The answer to a call, and what must last as long as it does.
pub(super) struct Answer {
    pub response: Response<GateBody<Body>>,
    pub edge: Option<Permit>,
    pub tunnel: Option<Box<Tunnel>>,
}

/// The upstream's side of a WebSocket.
pub(super) struct Tunnel {
    pub upstream: Switched,
    /// How long nothing may pass either way.
    pub silence: Duration,
    pub _permits: [Option<Permit>; 2],
}

impl From<Response<bytes::Bytes>> for Answer {
    fn from(response: Response<bytes::Bytes>) -> Self {
        Self { response: response.map(GateBody::from), edge: None, tunnel: None }
    }
}

/// Answers a call from the IP address `from`. Dropping the future says that the caller has left.
pub(super) async fn answer(
    router: &RwLock<Router>,
    request: Request<Body>,
    from: HeaderValue,
) -> Answer {
    let (mut head, body) = request.into_parts();
    let to = match destination(router, &mut head) {
        Ok(to) => to,
        Err((status, detail)) => return Wire::of(&head.headers).error(status, &detail).into(),
    };
    if let Some(mcp) = &to.route.mcp {
        let route = &to.route;
        let terms = RouteTerms {
            caller: Caller::of(route, &head.headers),
            weight: route.weight,
            pauses: Pauses::new().max_pause(route.max_pause).on_503(route.pause_on_503),
            edge: to.edge.clone(),
        };
        let forward = Forward { to: to.clone(), from };
        let response = Box::pin(mcp.serve(Request::from_parts(head, body), terms, forward)).await;
        return Answer { response: response.map(GateBody::ungated), edge: None, tunnel: None };
    }
    let mut edge = match to.edge.as_ref().map(tidegate::Gate::try_acquire).transpose() {
        Ok(permit) => permit,
        Err(rejected) => return refused(Wire::of(&head.headers).rejection(&rejected).into()),
    };
    let request = Request::from_parts(head, body);
    let forward = Forward { to: to.clone(), from };
    let mut send = service_fn(move |request| {
        let sent = forward.clone().send(request);
        sent.map(|sent| Ok::<_, Infallible>(sent.unwrap_or_else(|error| error.response())))
    });
    let Ok(mut response) = match &to.layer {
        Some(layer) => {
            let call = layer.layer(send).call(request);
            call.await
        }
        // Boxed as the layer boxes it, so that a waiting call has no room set aside for it.
        None => Box::pin(send.call(request)).await.map(|sent| sent.map(GateBody::ungated)),
    };
    let tunnel = response.extensions_mut().remove::<Switched>().map(|upstream| {
        let keeps = to.route.hold_upgrades;
        let _permits =
            if keeps { [response.body_mut().take_permit(), edge.take()] } else { [None, None] };
        Box::new(Tunnel { upstream, silence: to.call_timeout, _permits })
    });
    let answer = Answer { response, edge, tunnel };
    match answer.response.body().origin() {
        Origin::Rejected(_) => refused(answer),
        _ => answer,
    }
}

fn refused(mut answer: Answer) -> Answer {
    let status = const { HeaderValue::from_static("tidegate; error=connection_limit_reached") };
    answer.response.headers_mut().insert(&PROXY_STATUS, status);
    answer
}

/// Checks a call and finds its route. From here on, `Host` is where the caller's host is.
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
    Ok(to)
}

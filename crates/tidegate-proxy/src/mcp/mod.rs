//! Routes to MCP servers, whose calls pass [`tidegate_mcp::McpLayer`] in place of the HTTP layer.

mod sign_in;

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Method, Request, Response, StatusCode, header::ACCEPT};
use tidegate_http::Wire;
use tidegate_mcp::{CallOptions, MapUrl, McpLayer};
use tower::service_fn;

use crate::{Body, Route, caller::Caller, forward::Forward, pools::sessions};

/// A listening stream holds no slot, is silent whenever its client is idle, and in the HTTP+SSE
/// transport is the session itself. So in effect only its client or its server ends it.
const LISTENING_SILENCE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Answers a request that came by an MCP route.
pub(crate) fn serve(
    layer: &McpLayer,
    mut forward: Forward,
    request: Request<Body>,
) -> BoxFuture<'static, Response<Body>> {
    let to = &forward.to;
    let Caller { key, priority, share } = Caller::of(&to.route, request.uri(), request.headers());
    let is_get = request.method() == Method::GET;
    let (weight, edge) = (to.route.weight, to.edge.clone());
    let map_endpoint = is_get.then(|| map_endpoint(&to.route));
    let options = CallOptions { key, priority, share, weight, pauses: None, edge, map_endpoint };

    let accept = request.headers().get(ACCEPT).and_then(|accept| accept.to_str().ok());
    if is_get && accept.is_some_and(|accept| accept.contains("text/event-stream")) {
        forward.silence = LISTENING_SILENCE;
    }
    if let Some(members) = forward.to.members.clone() {
        let Ok(pinned) = sessions::member_for(&members, &request) else {
            // A client that gets 404 begins a new session.
            let detail = "the session's server is no longer one of this route's upstreams";
            return ready(Wire::Http.error(StatusCode::NOT_FOUND, detail).map(Body::from)).boxed();
        };
        let layer =
            pinned.as_ref().and_then(|it| it.to.route.mcp.as_ref()).unwrap_or(layer).clone();
        let send = service_fn(move |request: Request<tidegate_mcp::Body>| {
            let (members, request) = (members.clone(), request.map(Body::boxed));
            sessions::send(members, pinned.clone(), forward.clone(), request, sign_in::send)
                .map(Ok::<_, Infallible>)
        });
        return layer.serve(request, options, send).map(|it| it.map(Body::boxed)).boxed();
    }
    let send = service_fn(move |request: Request<tidegate_mcp::Body>| {
        sign_in::send(forward.clone(), request.map(Body::boxed))
    });
    layer.serve(request, options, send).map(|response| response.map(Body::boxed)).boxed()
}

/// A client refuses an endpoint at the server's own address, which would also leave the gate behind.
fn map_endpoint(route: &Route) -> MapUrl {
    // Not the route itself, which a stream would keep alive with all its successors.
    let upstream = route.upstream.url().clone();
    let prefix = if route.strip_prefix { route.matcher.path.as_str() } else { "" }.to_owned();
    Arc::new(move |url| {
        let local = upstream.localize(&HeaderValue::from_str(url).ok()?, &prefix)?;
        local.to_str().ok().filter(|local| *local != url).map(String::from)
    })
}

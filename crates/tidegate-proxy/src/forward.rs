//! Sending a call on, with no gate.

use std::{
    convert::Infallible,
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::{FutureExt, future::Either};
use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{HOST, LOCATION},
};
use tidegate::Signal;
use tidegate_http::{HalfClose, Pause, StillRunning, Wire, signal_of_head};

use crate::{
    Body, ForwardError, caller,
    cors::{self, Relayed},
    failure::Failure,
    headers::{self, X_FORWARDED_PREFIX},
    router::Destination,
    upstream::{Needs, Switched},
};

/// Callers without a credential share one key, but may not share a quota. So they are paused only
/// when this many of their calls in a row have been refused.
const ANONYMOUS_REFUSALS: u32 = 3;

/// Sends one caller's calls to one route's upstream. It takes no permit.
#[derive(Clone)]
pub(crate) struct Forward {
    pub to: Arc<Destination>,
    /// The caller's IP address.
    pub from: HeaderValue,
    /// Whether the caller is a web page.
    pub is_from_page: bool,
    /// Whether the upstream gets the caller's `Host` instead of its own.
    pub preserves_host: bool,
    /// How long the upstream may say nothing.
    pub silence: Duration,
}

impl Forward {
    /// Sends calls as the route's settings say.
    pub fn new(to: Arc<Destination>, from: HeaderValue, is_from_page: bool) -> Self {
        let (preserves_host, silence) = (to.route.preserve_host, to.call_timeout);
        Self { to, from, is_from_page, preserves_host, silence }
    }

    /// Sends a request that came by this route, and waits for its answer's head for at most
    /// `call_timeout`. A failure becomes an answer of our own, and a refusal comes with its
    /// [`Pause`].
    ///
    /// # Cancel safety
    ///
    /// Dropping the future, or the body before its end, closes the upstream's connection or stream.
    /// The upstream may work on.
    pub fn send(
        self,
        mut request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, Infallible>> + Send + use<> {
        let Self { to, from, is_from_page, preserves_host, silence } = self;
        let wire = Wire::for_request(request.uri(), request.headers());
        let is_anonymous = caller::is_anonymous(&to.route, request.uri(), request.headers());
        let needs = if headers::is_websocket(request.headers()) {
            Needs::Upgrade
        } else if wire == Wire::Grpc {
            Needs::Trailers
        } else {
            Needs::Nothing
        };
        let half_close = request.extensions_mut().remove::<HalfClose>();
        prepare(&to, from, preserves_host, &mut request, needs);
        half_close.iter().for_each(|signal| to.client.allow_half_close(&mut request, signal));
        let sent_at = Instant::now();
        to.client.send(request, needs, silence).then(move |sent| {
            let finished = sent.and_then(|mut it| finish(&to, &mut it, needs).map(|()| it));
            let mut response = match finished {
                Ok(response) => response,
                Err(error) => {
                    to.counters.failed(&to.route.upstream, &error);
                    let mut answer = own_answer(error.on(wire), sent_at);
                    if half_close.is_some_and(|signal| signal.was_sent()) {
                        answer.extensions_mut().insert(StillRunning);
                    }
                    return Either::Left(ready(Ok(answer)));
                }
            };
            if is_from_page {
                response.extensions_mut().insert(Relayed);
            }
            if to.layer.is_some() && signal_of_head(&response) == Signal::Overloaded {
                return Either::Right(Box::pin(with_pause(to, response, is_anonymous).map(Ok)));
            }
            // Read first, so that the usual answer writes to nothing that threads share.
            if is_anonymous && to.anonymous_refusals.load(Relaxed) > 0 {
                to.anonymous_refusals.store(0, Relaxed);
            }
            Either::Left(ready(Ok(response)))
        })
    }
}

fn own_answer(error: ForwardError, sent_at: Instant) -> Response<Body> {
    let mut response = error.response();
    if error.failure() == Failure::Closed
        && let Some(mark) = StillRunning::if_lost_after(sent_at.elapsed())
    {
        response.extensions_mut().insert(mark);
    }
    response
}

/// Leaves the pause that a refusal calls for among its extensions, for the gate's layer to apply.
async fn with_pause(
    to: Arc<Destination>,
    refusal: Response<Body>,
    is_anonymous: bool,
) -> Response<Body> {
    let mut refusal = to.route.pauses.inspect(refusal).await.map(Body::boxed);
    let is_for_key = refusal.extensions().get().is_some_and(|pause: &Pause| !pause.is_for_gate());
    if is_anonymous
        && is_for_key
        && to.anonymous_refusals.fetch_add(1, Relaxed) < ANONYMOUS_REFUSALS - 1
    {
        refusal.extensions_mut().remove::<Pause>();
    }
    refusal
}

fn prepare(
    to: &Destination,
    from: HeaderValue,
    preserves_host: bool,
    request: &mut Request<Body>,
    needs: Needs,
) {
    let route = &to.route;
    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    request.extensions_mut().clear();
    // A preflight finds a route without the values of its `headers`, which may be its password.
    let is_unproven = route.adds_credential
        && (!route.matcher.headers.is_empty() || route.only_listed)
        && cors::preflight_method(request.method(), request.headers()).is_some();
    let headers = request.headers_mut();
    let kept = preserves_host.then(|| headers.get(HOST)).flatten();
    let host = kept.unwrap_or(route.upstream.url().host_header()).clone();
    headers::for_upstream(headers, version, from, host, to.trust_forwarded);
    if needs == Needs::Upgrade {
        headers::set_websocket(headers);
    }
    if route.strip_prefix && !route.matcher.path.as_str().is_empty() {
        let outer = headers.get(&X_FORWARDED_PREFIX).map_or(&[][..], HeaderValue::as_bytes);
        let prefix =
            HeaderValue::try_from([outer, route.matcher.path.as_str().as_bytes()].concat());
        headers.insert(&X_FORWARDED_PREFIX, prefix.expect("a path has no control characters"));
    }
    for name in &route.remove_headers {
        headers.remove(name);
    }
    if route.adds_credential && route.tenants.have_credentials() {
        // A tenant's credential is for us, and the route may set the upstream's in another header.
        let listed = headers.iter().filter(|(_, value)| route.tenants.owner(value).is_some());
        for name in listed.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            headers.remove(name);
        }
    }
    if !route.set_headers.is_empty() && !is_unproven {
        headers.extend(route.set_headers.clone());
    }
}

fn finish(
    to: &Destination,
    response: &mut Response<Body>,
    needs: Needs,
) -> Result<(), ForwardError> {
    let status = response.status();
    let switched = status == StatusCode::SWITCHING_PROTOCOLS;
    if switched
        && !(needs == Needs::Upgrade
            && headers::is_websocket(response.headers())
            && response.extensions().get::<Switched>().is_some())
    {
        return Err(Failure::Protocol.because("it switched to a protocol that was not asked for"));
    }
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    if headers::has_unknown_coding(headers) {
        return Err(Failure::Protocol.because("it used a transfer coding that was not asked for"));
    }
    headers::for_caller(headers);
    if switched {
        headers::set_websocket(headers);
    }
    let prefix = if to.route.strip_prefix { to.route.matcher.path.as_str() } else { "" };
    // A caller that followed a redirect to the upstream's own address would leave the gate behind.
    if status != StatusCode::OK
        && let Some(location) = headers.get_mut(LOCATION)
        && let Some(local) = to.route.upstream.url().localize(location, prefix)
    {
        if !to.route.upstream.url().is_https()
            && !to.trust_forwarded
            && location.as_bytes().starts_with(b"https:")
        {
            let upstream = &to.route.upstream;
            tracing::warn!(%upstream, "the upstream redirects to HTTPS: start its URL with https://");
        }
        *location = local;
    }
    to.counters.answered(status);
    Ok(())
}

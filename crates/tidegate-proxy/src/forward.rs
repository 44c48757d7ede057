//! Sending a call on, with no gate.

use std::sync::Arc;

use futures_util::FutureExt;
use http::{
    HeaderValue, Request, Response, StatusCode, Version,
    header::{HOST, LOCATION},
};
use tidegate_http::Wire;

use crate::{
    Body, ForwardError,
    failure::Failure,
    headers,
    router::Destination,
    upstream::{Needs, Switched},
};

/// Sends one caller's calls to one route's upstream. It takes no permit.
#[derive(Clone)]
pub struct Forward {
    pub(crate) to: Arc<Destination>,
    /// The caller's IP address.
    pub(crate) from: HeaderValue,
}

impl Forward {
    /// Sends a request that came by this route, and waits for its answer's head for at most
    /// `call_timeout`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future, or the body before its end, closes the upstream's connection or stream.
    /// The upstream may work on.
    pub fn send(
        self,
        mut request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Body>, ForwardError>> + Send + use<> {
        let Self { to, from } = self;
        let wire = Wire::of(request.headers());
        let needs = if headers::is_websocket(request.headers()) {
            Needs::Upgrade
        } else if wire == Wire::Grpc {
            Needs::Trailers
        } else {
            Needs::Nothing
        };
        prepare(&to, from, &mut request, needs);
        to.route.upstream.send(request, needs, to.call_timeout).map(move |mut result| {
            if let Ok(response) = &mut result
                && let Err(error) = finish(&to, response, needs)
            {
                result = Err(error);
            }
            result.map_err(|error| {
                to.counters.failed(&to.route.upstream, &error);
                error.on(wire)
            })
        })
    }
}

fn prepare(to: &Destination, from: HeaderValue, request: &mut Request<Body>, needs: Needs) {
    let route = &to.route;
    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    request.extensions_mut().clear();
    let headers = request.headers_mut();
    let kept = route.preserve_host.then(|| headers.get(HOST)).flatten();
    let host = kept.unwrap_or(route.upstream.url().host_header()).clone();
    headers::for_upstream(headers, version, from, host, to.trust_forwarded);
    if needs == Needs::Upgrade {
        headers::set_websocket(headers);
    }
    if !route.set_headers.is_empty() {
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
    // A caller that followed a redirect to the upstream's own address would leave the gate behind.
    if status != StatusCode::OK
        && let Some(location) = headers.get_mut(LOCATION)
        && let Some(local) = to.route.upstream.url().localize(location)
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

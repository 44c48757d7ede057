//! The checks that a call passes before it asks a gate, and the answers to one that does not.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Response, StatusCode, Version,
    header::{HOST, MAX_FORWARDS, UPGRADE, WWW_AUTHENTICATE},
    request::Parts,
};
use tidegate_http::{AllowedHosts, Wire};

use crate::{
    UpstreamUrl, caller, cors,
    failure::PROXY_STATUS,
    headers,
    path::Path,
    router::{Destination, Router},
};

/// Why a call goes no further than the proxy.
pub(crate) struct Stopped {
    status: StatusCode,
    /// RFC 9209's name for it.
    error: &'static str,
    detail: Cow<'static, str>,
}

impl Stopped {
    fn new(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Self {
        let error = match status {
            StatusCode::OK => "proxy_internal_response",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "http_request_denied",
            StatusCode::NOT_FOUND => "destination_not_found",
            StatusCode::LOOP_DETECTED => "proxy_loop_detected",
            _ => "http_request_error",
        };
        Self { status, error, detail: detail.into() }
    }

    pub fn response(self, wire: Wire) -> Response<Bytes> {
        let mut response = match self.status {
            StatusCode::OK => Response::default(),
            status => wire.error(status, &self.detail),
        };
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        let value = HeaderValue::try_from(format!("tidegate; error={}", self.error));
        response.headers_mut().insert(&PROXY_STATUS, value.expect("the names are tokens"));
        response
    }
}

fn stop<T>(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Result<T, Stopped> {
    Err(Stopped::new(status, detail))
}

/// Checks a call and finds its route. It leaves the caller's host in `Host`, and in the URI the
/// path and query to ask the upstream for.
pub(crate) fn destination(
    router: &Router,
    head: &mut Parts,
    model: Option<&str>,
) -> Result<Arc<Destination>, Stopped> {
    check_message(head)?;
    if !router.hosts().admit(&head.headers) {
        return stop(StatusCode::FORBIDDEN, AllowedHosts::REFUSAL);
    }
    let Some(path) = Path::new(head.uri.path()) else {
        return stop(StatusCode::BAD_REQUEST, "the path has a `..` segment");
    };
    let Some(to) = router.find(head, &path, model) else {
        return stop(
            StatusCode::NOT_FOUND,
            if model.is_some() {
                "no route matches the call and its model"
            } else {
                "no route matches the call"
            },
        );
    };
    let route = &to.route;
    // A browser sends no credential in a preflight, and that gets none of the route's.
    let is_preflight = || cors::preflight_method(&head.method, &head.headers).is_some();
    if !caller::is_welcome(route, &head.headers) && !is_preflight() {
        return stop(
            StatusCode::UNAUTHORIZED,
            "this route takes only the credentials that are listed under [keys]",
        );
    }
    if route.adds_credential {
        guard_credential(head, &route.allowed_origins, router.hosts())?;
    }
    if let Err(name) = caller::stated_priority(route, &head.headers) {
        return stop(StatusCode::BAD_REQUEST, format!("{name} must be a whole number"));
    }
    count_hop(head)?;
    let prefix = route.strip_prefix.then(|| route.matcher.path.length_in(head.uri.path()));
    let Some(skipped) = prefix.unwrap_or(Some(0)) else {
        return stop(StatusCode::BAD_REQUEST, "the route's path must be followed by a plain slash");
    };
    // A member's own path is added once it has been chosen.
    let rebased = match to.members {
        Some(_) => UpstreamUrl::rebase_on("", &mut head.uri, skipped),
        None => route.upstream.url().rebase(&mut head.uri, skipped),
    };
    match rebased {
        Ok(()) => Ok(to),
        Err(_) => stop(StatusCode::URI_TOO_LONG, "the path is too long for the upstream"),
    }
}

/// What is wrong with a request whichever route it is for.
fn check_message(head: &mut Parts) -> Result<(), Stopped> {
    if head.method == Method::CONNECT {
        return stop(StatusCode::NOT_IMPLEMENTED, "this proxy opens no tunnels");
    }
    if let Some(authority) = head.uri.authority() {
        let host = HeaderValue::from_str(authority.as_str()).expect("an authority is ASCII");
        head.headers.insert(HOST, host);
    }
    match head.headers.get_all(HOST).iter().count() {
        1 => {}
        0 if head.version == Version::HTTP_10 => {}
        _ => return stop(StatusCode::BAD_REQUEST, "a request needs exactly one Host header"),
    }
    if head.version == Version::HTTP_10 {
        head.headers.remove(UPGRADE);
    }
    if headers::has_unknown_coding(&head.headers) {
        return stop(StatusCode::NOT_IMPLEMENTED, "the only transfer coding is chunked");
    }
    if headers::is_looping(&head.headers) {
        return stop(StatusCode::LOOP_DETECTED, "the upstream leads back to this proxy");
    }
    Ok(())
}

/// Keeps a credential that the route adds from being shown to a caller, or spent by any web page
/// that the caller happens to have open.
fn guard_credential(head: &Parts, origins: &[String], hosts: &AllowedHosts) -> Result<(), Stopped> {
    // TRACK is IIS's name for TRACE, and some servers take a method in any case.
    if ["TRACE", "TRACK"].iter().any(|echo| head.method.as_str().eq_ignore_ascii_case(echo)) {
        return stop(StatusCode::FORBIDDEN, "TRACE would show the credential that this route adds");
    }
    if cors::is_from_foreign_page(&head.headers, origins, hosts) {
        let detail = "this route adds a credential, and the call comes from a web page that may \
            not use it: add the page's origin to the route's `allowed_origins`";
        return stop(StatusCode::FORBIDDEN, detail);
    }
    Ok(())
}

/// `Max-Forwards`, by RFC 9110, section 7.6.2: at zero we are the final recipient.
fn count_hop(head: &mut Parts) -> Result<(), Stopped> {
    if !matches!(head.method, Method::OPTIONS | Method::TRACE) {
        return Ok(());
    }
    let Some(stated) = head.headers.get_mut(MAX_FORWARDS) else { return Ok(()) };
    match stated.to_str().ok().and_then(|text| text.parse::<u64>().ok()) {
        Some(0) if head.method == Method::OPTIONS => return stop(StatusCode::OK, ""),
        Some(0) => return stop(StatusCode::NOT_IMPLEMENTED, "this proxy does not answer TRACE"),
        Some(hops) => *stated = (hops - 1).into(),
        None => {}
    }
    Ok(())
}

//! Calls from web pages: which may spend a route's credential, and which may read our own answers.
//!
//! A browser hides an answer from a page unless the answer allows the page's origin. The upstream
//! decides that for its own answers. For ours, such as a rejection, we repeat what it last said.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{Mutex, MutexGuard, PoisonError},
};

use http::{
    HeaderMap, HeaderValue, Method, Request, Response, Uri,
    header::{
        ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN,
        ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, VARY,
    },
};
use tidegate::Key;
use tidegate_http::AllowedHosts;

/// Callers name the origins, so their number is bounded. One that is forgotten is learnt again.
const MOST_ORIGINS: usize = 4096;

/// The headers of our own answers that a page has a use for.
const EXPOSED: &str = "retry-after, retry-after-ms, tidegate-reason, proxy-status, grpc-status, \
    grpc-message, grpc-retry-pushback-ms";

/// The method that a browser asks leave to use, if this request is such a preflight.
pub(crate) fn preflight_method(method: &Method, headers: &HeaderMap) -> Option<Method> {
    if method != Method::OPTIONS || !headers.contains_key(ORIGIN) {
        return None;
    }
    Method::from_bytes(headers.get(ACCESS_CONTROL_REQUEST_METHOD)?.as_bytes()).ok()
}

/// Whether a web page made this request that is neither on the caller's own machine, nor served
/// through this proxy, nor among `allowed`.
pub(crate) fn is_from_foreign_page(
    headers: &HeaderMap,
    allowed: &[String],
    hosts: &AllowedHosts,
) -> bool {
    if allowed.iter().any(|origin| origin == "*") {
        return false;
    }
    let Some(origin) = headers.get(ORIGIN) else {
        // A link, an image or a script is fetched with no `Origin`.
        let site = headers.get("sec-fetch-site");
        return site.is_some_and(|site| site == "cross-site");
    };
    if allowed.iter().any(|listed| origin.as_bytes().eq_ignore_ascii_case(listed.as_bytes())) {
        return false;
    }
    let url = Uri::try_from(origin.as_bytes()).ok().filter(|url| url.scheme().is_some());
    let Some(page) = url.as_ref().and_then(Uri::authority) else { return true };
    let name = page.host().trim_matches(['[', ']']);
    let is_local = name.eq_ignore_ascii_case("localhost")
        || name.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    // A page that has pointed its own name at us has that name in both headers.
    let is_ours = headers.get(HOST).is_some_and(|host| page == host.to_str().unwrap_or_default())
        && hosts.know(headers);
    !is_local && !is_ours
}

/// A response extension: the upstream made this answer to a page's call.
#[derive(Clone, Copy)]
pub(crate) struct Relayed;

/// The page that a call came from.
pub(crate) struct Page {
    origin: HeaderValue,
    pub is_preflight: bool,
}

impl Page {
    pub fn of(request: &Request<impl hyper::body::Body>) -> Option<Self> {
        let origin = request.headers().get(ORIGIN)?.clone();
        let is_preflight = request.body().is_end_stream()
            && preflight_method(request.method(), request.headers()).is_some();
        Some(Self { origin, is_preflight })
    }
}

/// The origins that upstreams have allowed, by upstream and origin. The value says whether a page
/// there may send cookies. An upstream that allows every origin has one entry, for `*`.
#[derive(Default)]
pub(crate) struct AllowedOrigins(Mutex<HashMap<(Key, Key), bool>>);

impl AllowedOrigins {
    /// Learns from an answer that `upstream` made, or lets `page` read one that we made.
    pub fn answer<B>(&self, upstream: Key, page: Page, response: &mut Response<B>) {
        match response.extensions_mut().remove() {
            Some(Relayed) => self.learn(upstream, &page, response),
            None => self.allow(upstream, page, response.headers_mut()),
        }
    }

    fn learn<B>(&self, upstream: Key, page: &Page, response: &Response<B>) {
        let (headers, mut known) = (response.headers(), self.lock());
        match headers.get(ACCESS_CONTROL_ALLOW_ORIGIN) {
            Some(origin) if origin == page.origin || origin == "*" => {
                let entry = (upstream, Key::from(origin));
                if known.len() >= MOST_ORIGINS && !known.contains_key(&entry) {
                    known.extract_if(|_, _| true).next();
                }
                let cookies = headers.get(ACCESS_CONTROL_ALLOW_CREDENTIALS);
                known.insert(entry, origin != "*" && cookies.is_some_and(|it| it == "true"));
            }
            // An error often comes from something in front of the server, and says nothing.
            _ if page.is_preflight || response.status().is_success() => {
                known.remove(&(upstream, Key::from(&page.origin)));
                known.remove(&(upstream, Key::from("*")));
            }
            _ => {}
        }
    }

    fn allow(&self, upstream: Key, page: Page, headers: &mut HeaderMap) {
        let allowed = |origin: HeaderValue| {
            let takes_cookies = *self.lock().get(&(upstream, Key::from(&origin)))?;
            Some((origin, takes_cookies))
        };
        let found = allowed(page.origin).or_else(|| allowed(HeaderValue::from_static("*")));
        let Some((origin, takes_cookies)) = found else { return };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
        headers.append(VARY, HeaderValue::from_static("origin"));
        if takes_cookies {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<(Key, Key), bool>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

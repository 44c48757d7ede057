//! The headers that belong to one hop, and those that tell the next hop of this one.

use http::{
    HeaderMap, HeaderName, HeaderValue, Version,
    header::{
        CONNECTION, COOKIE, Entry, FORWARDED, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE,
        TRANSFER_ENCODING, UPGRADE, VIA,
    },
};

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(crate) static X_FORWARDED_PREFIX: HeaderName = HeaderName::from_static("x-forwarded-prefix");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

/// The items of a header that is a list.
fn items<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    // These are mostly absent, and passing over a message's few names costs less than hashing one.
    let lines = headers.keys().any(|sent| sent == name).then(|| headers.get_all(name));
    lines.into_iter().flatten().flat_map(split)
}

fn split(line: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    line.as_bytes().split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub(crate) fn lists(headers: &HeaderMap, name: &HeaderName, item: &str) -> bool {
    items(headers, name).any(|listed| listed.eq_ignore_ascii_case(item.as_bytes()))
}

/// Whether a request asks for a WebSocket, or a 101 grants one. No other upgrade is passed on:
/// after `h2c`, a caller could send any number of calls past the gate.
pub(crate) fn is_websocket(headers: &HeaderMap) -> bool {
    lists(headers, &UPGRADE, "websocket") && lists(headers, &CONNECTION, "upgrade")
}

pub(crate) fn set_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Whether the body is in a transfer coding that hyper leaves on it.
pub(crate) fn has_unknown_coding(headers: &HeaderMap) -> bool {
    items(headers, &TRANSFER_ENCODING).any(|coding| !coding.eq_ignore_ascii_case(b"chunked"))
}

/// Whether a call has passed through more of us than any real chain has.
pub(crate) fn is_looping(headers: &HeaderMap) -> bool {
    items(headers, &VIA).filter(|hop| hop.ends_with(b" tidegate")).count() >= 8
}

/// RFC 9110, section 7.6.1, but for those that `Connection` names.
fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(*name, TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION)
        || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// What only a proxy in front of us can truly say.
fn is_forwarding(name: &HeaderName) -> bool {
    *name == FORWARDED || name.as_str().starts_with("x-forwarded-") || name.as_str() == "x-real-ip"
}

/// Removes the hop-by-hop headers, and those that are `also` unwanted.
fn strip(headers: &mut HeaderMap, also: impl Fn(&HeaderName) -> bool) {
    let mut unwanted = Vec::new();
    let mut has_connection = false;
    for name in headers.keys() {
        if *name == CONNECTION {
            has_connection = true;
        } else if is_hop_by_hop(name) || also(name) {
            unwanted.push(name.clone());
        }
    }
    if has_connection && let Entry::Occupied(entry) = headers.entry(CONNECTION) {
        let lines = entry.iter().filter(|line| *line != "keep-alive");
        unwanted.extend(lines.flat_map(split).filter_map(|name| HeaderName::from_bytes(name).ok()));
        entry.remove();
    }
    for name in unwanted {
        headers.remove(name);
    }
}

/// Makes a response's headers fit for the caller.
pub(crate) fn for_caller(headers: &mut HeaderMap) {
    strip(headers, |_| false);
}

/// Makes a request's headers fit for the upstream, with `host` in place of the caller's.
pub(crate) fn for_upstream(
    headers: &mut HeaderMap,
    version: Version,
    caller: HeaderValue,
    host: HeaderValue,
    trust_forwarded: bool,
) {
    let takes_trailers = lists(headers, &TE, "trailers");
    strip(headers, |name| !trust_forwarded && is_forwarding(name));
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.insert(CONNECTION, HeaderValue::from_static("te"));
    }
    if version == Version::HTTP_2 {
        // RFC 9113, section 8.2.3.
        join(headers, &COOKIE, b"; ");
    }
    if let Some(asked_for) = headers.insert(HOST, host) {
        headers.entry(&X_FORWARDED_HOST).or_insert(asked_for);
    }
    headers.entry(&X_FORWARDED_PROTO).or_insert(HeaderValue::from_static("http"));
    if headers.append(&X_FORWARDED_FOR, caller) {
        // Many servers read only one line of it.
        join(headers, &X_FORWARDED_FOR, b", ");
    }
    let via = match version {
        Version::HTTP_10 => const { HeaderValue::from_static("1.0 tidegate") },
        Version::HTTP_2 => const { HeaderValue::from_static("2 tidegate") },
        _ => const { HeaderValue::from_static("1.1 tidegate") },
    };
    headers.append(VIA, via);
}

/// Puts a header's values on one line.
fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    let values: Vec<_> = headers.get_all(name).iter().map(HeaderValue::as_bytes).collect();
    if values.len() > 1 {
        let line = HeaderValue::try_from(values.join(separator)).expect("its parts were valid");
        headers.insert(name, line);
    }
}

//! Which `Host` an MCP server gets, so that OAuth sign-in works.
//!
//! A client refuses metadata whose `resource` is not the URL that it dialled (RFC 9728, section 3.3),
//! and many servers build that URL from `Host`. Others answer only to their own host and port. So a
//! server on this machine gets its own `Host` until its metadata shows that it is of the first kind.
//! A remote server always gets its own, since it may be one of many at its address.

use std::convert::Infallible;

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, StatusCode,
    header::{CONTENT_ENCODING, Entry, HOST, WWW_AUTHENTICATE},
};
use http_body_util::{BodyExt, Limited};
use hyper::body::Body as _;
use tidegate_http::Wire;

use crate::{Body, forward::Forward};

/// Metadata documents are a few KiB.
const LONGEST_METADATA: usize = 1 << 20;

/// Sends a request with the `Host` that the server is to get.
pub(super) async fn send(
    mut forward: Forward,
    request: Request<Body>,
) -> Result<Response<Body>, Infallible> {
    let to = forward.to.clone();
    let url = to.route.upstream.url();
    let dialled = request.headers().get(HOST).filter(|_| !forward.preserves_host);
    let Some(dialled) = dialled.filter(|_| url.is_this_machine()).cloned() else {
        return forward.send(request).await;
    };
    forward.preserves_host = to.sign_in_hosts.contains(to.upstream_key, &dialled);
    let asks_for_metadata = request.method() == Method::GET
        && request.uri().path().contains("/.well-known/")
        && request.body().is_end_stream();
    let own = url.host_header().to_str().expect("an authority is ASCII");
    if asks_for_metadata && !forward.preserves_host {
        return Ok(metadata(forward, request, own, dialled).await);
    }

    // The first challenge comes before the metadata, and says where to ask for that.
    let Ok(mut response) = forward.send(request).await;
    if response.status().is_client_error()
        && let Entry::Occupied(mut challenges) = response.headers_mut().entry(WWW_AUTHENTICATE)
    {
        for challenge in challenges.iter_mut() {
            if let Some(local) = with_host(challenge, own, &dialled) {
                *challenge = local;
            }
        }
    }
    Ok(response)
}

/// Asks for a document under the server's own `Host`. If the document names that, asks again under
/// the caller's, and from then on sends that `Host` if it has made the difference.
async fn metadata(
    mut forward: Forward,
    request: Request<Body>,
    own: &str,
    dialled: HeaderValue,
) -> Response<Body> {
    let (head, _) = request.into_parts();
    let ask = async |forward: Forward| {
        let Ok(response) = forward.send(Request::from_parts(head.clone(), Body::empty())).await;
        let (head, body) = response.into_parts();
        let text = Limited::new(body, LONGEST_METADATA).collect().await.ok()?.to_bytes();
        Some(Response::from_parts(head, text))
    };
    let names_own =
        |document: &Response<Bytes>| String::from_utf8_lossy(document.body()).contains(own);

    let Some(first) = ask(forward.clone()).await else {
        let detail = "the MCP server's document was cut short, or is larger than 1 MiB";
        return Wire::Http.error(StatusCode::BAD_GATEWAY, detail).map(Body::from);
    };
    // What is compressed may name it too.
    let may_name_own = names_own(&first) || first.headers().contains_key(CONTENT_ENCODING);
    if first.status() != StatusCode::OK || !may_name_own {
        return first.map(Body::from);
    }
    let to = forward.to.clone();
    forward.preserves_host = true;
    match ask(forward).await {
        Some(second) if second.status() == StatusCode::OK && second.body() != first.body() => {
            to.sign_in_hosts.insert(to.upstream_key, dialled);
            return second.map(Body::from);
        }
        _ if names_own(&first) => tracing::warn!(
            upstream = %to.route.upstream,
            "the MCP server's OAuth metadata names its own address, so clients will refuse it: \
             set the server's public URL to the proxy's"
        ),
        _ => {}
    }
    first.map(Body::from)
}

/// `challenge` with `dialled` in place of `own` as the host of its URLs, if it has any such.
fn with_host(challenge: &HeaderValue, own: &str, dialled: &HeaderValue) -> Option<HeaderValue> {
    // Only an authority is sure to stay inside the challenge's quotes.
    let dialled = http::uri::Authority::try_from(dialled.as_bytes()).ok()?;
    let local = challenge.to_str().ok()?.replace(&format!("://{own}/"), &format!("://{dialled}/"));
    HeaderValue::try_from(local).ok()
}

//! Keeping an MCP session on the member that began it.
//!
//! The id that a client gets is the member's own with the member's tag in front. So there is no table
//! to bound, a reload or a restart loses nothing, and any replica can take the next call.

use std::{convert::Infallible, sync::Arc};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, header::CONTENT_TYPE};

use super::{
    Member, Members,
    attempt::{self, Attempts},
    chosen, send_unqueued,
};
use crate::{Body, forward::Forward};

static SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
/// A tag is this many hexadecimal digits, and a dot follows it.
const TAG_LENGTH: usize = 16;

/// The session's member has left the pool, and the session has gone with it.
pub(crate) struct SessionGone;

/// The member that a request must go to, if it may not go to any.
pub(crate) fn member_for(
    members: &Members,
    request: &Request<Body>,
) -> Result<Option<Arc<Member>>, SessionGone> {
    let first = || Ok(members.members().first().cloned());
    if let Some(id) = request.headers().get(&SESSION_ID) {
        // A session with no tag began while the route had one upstream.
        let Some((tag, _)) = split(id) else { return first() };
        let member = members.members().iter().find(|member| member.tag.as_bytes() == tag);
        return member.cloned().map(Some).ok_or(SessionGone);
    }
    // The HTTP+SSE transport names its session in a URL of the server's choosing, and a sign-in may
    // have state too. Only Streamable HTTP's POSTs of JSON are free to go anywhere.
    let kind = request.headers().get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let query = request.uri().query().unwrap_or_default().to_ascii_lowercase();
    let is_free = request.method() == Method::POST
        && kind.starts_with(b"application/json")
        && !query.contains("session");
    if is_free { Ok(None) } else { first() }
}

/// Sends an MCP request to `pinned`, or else to the member that the pool chose, or else to any.
pub(crate) async fn send<F: Future<Output = Result<Response<Body>, Infallible>>>(
    members: Arc<Members>,
    pinned: Option<Arc<Member>>,
    forward: Forward,
    mut request: Request<Body>,
    send: fn(Forward, Request<Body>) -> F,
) -> Response<Body> {
    let given = request.headers().get(&SESSION_ID).cloned();
    if let Some((_, own)) = given.as_ref().and_then(split) {
        let own = HeaderValue::from_bytes(own).expect("it is part of a header");
        request.headers_mut().insert(&SESSION_ID, own);
    }
    let (member, mut response) = match pinned.or(chosen(&members, &mut request).cloned()) {
        Some(member) => {
            let outcome = attempt::send(&member, forward, request, Attempts::default(), send).await;
            (member, outcome.response)
        }
        None => send_unqueued(members, forward, request, send).await,
    };
    // A session that began with no tag keeps its id.
    if given.is_none_or(|id| split(&id).is_some()) {
        add_tag(response.headers_mut(), &member.tag);
    }
    response
}

fn split(id: &HeaderValue) -> Option<(&[u8], &[u8])> {
    let (tag, rest) = id.as_bytes().split_at_checked(TAG_LENGTH)?;
    Some((tag, rest.strip_prefix(b".")?)).filter(|_| tag.iter().all(u8::is_ascii_hexdigit))
}

fn add_tag(headers: &mut HeaderMap, tag: &str) {
    if let Some(id) = headers.get_mut(&SESSION_ID) {
        let tagged = HeaderValue::try_from([tag.as_bytes(), b".", id.as_bytes()].concat());
        *id = tagged.expect("both parts are fit for a header");
    }
}

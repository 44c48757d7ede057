//! The responses that the gate makes itself.

use bytes::Bytes;
use futures_util::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use http::{
    HeaderValue, Response, StatusCode,
    header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Limited};
use tidegate_http::Origin;

use super::{
    body::{Body, BoxError},
    replies::{EVENT_STREAM, is_event_stream},
};
use crate::{message::Id, reply::Fault, scan::Scanner};

/// The most of a refusal's body that is read for the server's own error.
const LONGEST_ERROR: usize = 64 << 10;

pub(super) fn accepted() -> Response<Body> {
    json(StatusCode::ACCEPTED, Vec::new())
}

pub(super) fn error(status: StatusCode, fault: &Fault, id: Option<&Id>) -> Response<Body> {
    json(status, fault.to(id))
}

pub(super) fn json(status: StatusCode, message: Vec<u8>) -> Response<Body> {
    response(status, "application/json", Bytes::from(message).into())
}

pub(super) fn event_stream(
    events: impl Stream<Item = Result<Bytes, BoxError>> + Send + 'static,
) -> Response<Body> {
    let mut response = response(StatusCode::OK, EVENT_STREAM, Body::from_stream(events));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// Says why the gate made this response.
pub(super) fn made_for(origin: Origin, mut response: Response<Body>) -> Response<Body> {
    response.extensions_mut().insert(origin);
    response
}

fn response(status: StatusCode, content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

/// The event that carries one JSON text.
pub(super) fn event(message: &[u8]) -> Bytes {
    let start = b"event: message\ndata: ".iter().copied();
    start.chain(message.iter().map(on_one_line)).chain(*b"\n\n").collect()
}

/// In JSON a line break can only be white space, and in an event it would end the data.
fn on_one_line(byte: &u8) -> u8 {
    if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }
}

/// The response to the request `id`, as part of an event stream that has already begun.
pub(super) fn as_events(
    response: Response<Body>,
    id: Option<Id>,
) -> BoxStream<'static, Result<Bytes, BoxError>> {
    if !response.status().is_success() || response.headers().contains_key(CONTENT_ENCODING) {
        return refusal_as_event(response, id).map(Ok).into_stream().boxed();
    }
    let is_json = !is_event_stream(response.headers());
    let data = (response.into_body().into_data_stream())
        .map_ok(move |data| if is_json { data.iter().map(on_one_line).collect() } else { data });
    let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    text(if is_json { "data: " } else { "\n" }).chain(data).chain(text("\n\n")).boxed()
}

/// The response's body if that answers the request `id`, and otherwise an error with its status.
pub(super) async fn refusal_as_event(response: Response<Body>, id: Option<Id>) -> Bytes {
    let status = response.status();
    let text = short_body(response).await;
    let scan = Scanner::scan(&text);
    if scan.is_protocol() && !scan.is_batch && scan.messages[0].response_id() == id.as_ref() {
        return event(&text);
    }
    let fault = Fault::internal(format!("The request got HTTP status {status}, and no answer"));
    event(&fault.to(id.as_ref()))
}

/// The body of an acceptance or a refusal. It is empty if it is long or breaks off.
pub(super) async fn short_body(response: Response<Body>) -> Bytes {
    let body = Limited::new(response.into_body(), LONGEST_ERROR).collect().await;
    body.map(|body| body.to_bytes()).unwrap_or_default()
}

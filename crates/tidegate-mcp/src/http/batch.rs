//! A batch that holds calls. Its messages are sent one after another, each as a request of its own,
//! and what comes back is joined into one event stream.

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::{Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};

use super::{
    Body, BoxError, Visit, answer,
    replies::{EVENT_STREAM, is_event_stream},
    upload::Upload,
};
use crate::{message::Message, reply::Fault};

pub(super) async fn serve(visit: Visit, upload: Upload) -> Response<Body> {
    let Upload { bytes, scan, charge } = upload;
    let mut messages = scan.messages;
    // Notifications and responses first, then other requests, so that none waits behind a call.
    messages.sort_by_key(|message| (message.request_id().is_some(), message.call().is_some()));
    let mut responses = Box::pin(stream::iter(messages).then(move |message| {
        let _held_with_the_bytes = &charge;
        let (visit, part) = (visit.clone(), bytes.slice(message.span.clone()));
        async move { (visit.pass(std::slice::from_ref(&message), part, None).await, message) }
    }));

    // Until a request is accepted, a refusal such as a 401 is the whole batch's.
    while let Some((response, message)) = responses.next().await {
        if !response.status().is_success() {
            return response;
        }
        if message.request_id().is_some() {
            let all = stream::iter([(response, message)]).chain(responses).flat_map(events);
            let body = Body::boxed(StreamBody::new(all.map_ok(Frame::data)));
            return answer(StatusCode::OK, EVENT_STREAM, body);
        }
    }
    answer(StatusCode::ACCEPTED, "application/json", Body::empty())
}

fn events(
    (mut response, message): (Response<Body>, Message),
) -> impl Stream<Item = Result<Bytes, BoxError>> {
    if !response.status().is_success() {
        let fault = Fault::internal(format!("The request got HTTP status {}", response.status()));
        response = Response::new(Bytes::from(fault.to(message.id.as_ref())).into());
    }
    let is_json = !is_event_stream(response.headers());
    // In JSON a line break can only be white space, and in an event it would end the data.
    let on_one_line = |byte: &u8| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte };
    let data = (response.into_body().into_data_stream())
        .map_ok(move |data| if is_json { data.iter().map(on_one_line).collect() } else { data });
    let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    text(if is_json { "data: " } else { "\n" }).chain(data).chain(text("\n\n"))
}

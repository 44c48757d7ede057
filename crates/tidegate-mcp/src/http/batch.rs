//! A batch that holds calls. Its messages are sent one after another, each as a request of its own,
//! and what comes back is joined into one event stream.

use futures_util::{FutureExt, StreamExt, stream};
use http::Response;

use super::{answers, body::Body};
use crate::message::Message;

/// Sends each of `messages` by `send`. With `answers_elsewhere`, a POST is only ever accepted.
pub(super) async fn serve<F: Future<Output = Response<Body>> + Send + 'static>(
    mut messages: Vec<Message>,
    mut send: impl FnMut(&Message) -> F + Send + 'static,
    answers_elsewhere: bool,
) -> Response<Body> {
    // Notifications and responses first, then other requests, so that none waits behind a call.
    messages.sort_by_key(|message| (message.request_id().is_some(), message.call().is_some()));
    let mut responses = Box::pin(stream::iter(messages).then(move |message| {
        send(&message).map(move |response| (response, message.request_id().cloned()))
    }));

    // Until a request is accepted, a refusal such as a 401 is the whole batch's.
    while let Some((response, id)) = responses.next().await {
        if !response.status().is_success() {
            return response;
        }
        if id.is_some() && !answers_elsewhere {
            let all = stream::iter([(response, id)]).chain(responses);
            return answers::event_stream(all.flat_map(|(it, id)| answers::as_events(it, id)));
        }
    }
    answers::accepted()
}

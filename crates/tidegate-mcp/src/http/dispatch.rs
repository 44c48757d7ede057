//! The way of one request: its body is read, and each message is gated, refused or sent on.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response, StatusCode};
use tidegate_http::{Deadline, Origin};

use super::{
    admission::{self, Admission, ToolsInForce},
    answers, batch,
    body::Body,
    delivery::Delivery,
    exchange::InnerService,
    legacy_session::LegacySession,
    options::CallOptions,
    replies::is_event_stream,
    request_body::{self, RequestBody},
    sessions::Sessions,
};
use crate::{
    message::{Id, Message},
    progress::WaitProgress,
    reply::Fault,
};

pub(super) async fn request(
    request: Request<Body>,
    options: CallOptions,
    tools: Arc<ToolsInForce>,
    sessions: Arc<Sessions>,
    inner: InnerService,
) -> Response<Body> {
    let (head, body) = request.into_parts();
    let deadline = match Deadline::of(&head.headers) {
        Ok(deadline) => deadline,
        Err(bad) => {
            let fault = Fault::invalid(&bad.to_string());
            let response = answers::error(StatusCode::BAD_REQUEST, &fault, None);
            return answers::made_for(Origin::BadTimeout, response);
        }
    };
    let max_bytes = tools.now().server().settings().max_bytes.unwrap_or(u64::MAX);
    let RequestBody { bytes, scan, charge } =
        match request_body::read(&head.headers, body, &sessions, max_bytes).await {
            Ok(body) => body,
            Err((status, fault)) => return answers::error(status, &fault, None),
        };

    let delivery = Delivery::new(head, options, deadline, sessions, inner);
    if scan.must_be_split() {
        let answers_elsewhere = delivery.legacy_session.is_some();
        let send_part = move |message: &Message| {
            let _held_with_the_bytes = &charge;
            let part = bytes.slice(message.span.clone());
            pass(delivery.for_part(part.len()), tools.clone(), vec![message.clone()], part)
        };
        return batch::serve(scan.messages, send_part, answers_elsewhere).await;
    }
    // From here on a call's bytes count at its gate, and any other body is sent at once.
    drop(charge);
    pass(delivery, tools, scan.messages, bytes).await
}

/// Sends on a body that is one message, a batch that needs no care, or not MCP at all.
async fn pass(
    delivery: Delivery,
    tools: Arc<ToolsInForce>,
    mut messages: Vec<Message>,
    body: Bytes,
) -> Response<Body> {
    let (sessions, space) = (&delivery.sessions, delivery.space);
    if let [message] = &messages[..] {
        if let Some(flaw) = message.flaw() {
            let fault = Fault::invalid(flaw);
            return answers::error(StatusCode::BAD_REQUEST, &fault, message.request_id());
        }
        if message.cancels().is_some_and(|id| sessions.lock().cancel_waiting(space, id)) {
            return answers::accepted();
        }
        if message.call().is_some_and(|(_, tool)| tools.now().gate(tool).is_some()) {
            return gated_call(delivery, tools, messages.remove(0), body).await;
        }
    }
    if delivery.resumes_stream() {
        sessions.stop_reading_for(space).await;
    }
    messages.iter().for_each(|message| sessions.lock().ledger.sent(space, message, None));
    delivery.send(&messages, body, None).await
}

async fn gated_call(
    delivery: Delivery,
    tools: Arc<ToolsInForce>,
    call: Message,
    body: Bytes,
) -> Response<Body> {
    let id = call.id.clone().expect("a call has an id");
    let (progress, takes_events) = (WaitProgress::of(&call), delivery.takes_events());
    let legacy_session = delivery.legacy_session.clone();
    let admission = admission::admit(delivery, tools, call, body).boxed();
    match (legacy_session, progress) {
        (Some(session), progress) => call_in_legacy_session(session, id, admission, progress).await,
        (None, Some(progress)) if takes_events => {
            admission::run_with_progress_events(id, admission, progress).await
        }
        (None, _) => match admission.await {
            Ok(sending) => sending.await,
            Err(answer) => answer,
        },
    }
}

/// A call that has to wait is accepted at once, since the Python SDK posts nothing else until then:
/// neither a cancellation, nor the answer that a running tool needs.
async fn call_in_legacy_session(
    session: LegacySession,
    id: Id,
    mut admission: Admission,
    progress: Option<WaitProgress>,
) -> Response<Body> {
    match (&mut admission).now_or_never() {
        Some(Ok(sending)) => return sending.await,
        Some(Err(answer)) => tell_answer(&session, answer, id).await,
        None => drop(tokio::spawn(async move {
            let tell = |notice: Vec<u8>| session.tell(answers::event(&notice));
            let answer = match admission::wait(admission, progress, tell).await {
                Ok(sending) => match sending.await {
                    // Reading its few bytes keeps its connection.
                    accepted if accepted.status().is_success() => {
                        return drop(answers::short_body(accepted).await);
                    }
                    refusal => refusal,
                },
                Err(answer) => answer,
            };
            tell_answer(&session, answer, id).await;
        })),
    }
    answers::accepted()
}

async fn tell_answer(session: &LegacySession, answer: Response<Body>, id: Id) {
    // A cancelled call's answer is an empty stream.
    if !is_event_stream(answer.headers()) {
        session.tell(answers::refusal_as_event(answer, Some(id)).await);
    }
}

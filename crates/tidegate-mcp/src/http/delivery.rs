//! Sending one request to the server, within its deadline.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, CONTENT_LENGTH, UPGRADE},
    request::Parts,
};
use tidegate::Permit;
use tidegate_http::{ChosenMember, Deadline, Origin};
use tokio::time::timeout_at;

use super::{
    answers,
    body::Body,
    exchange::{AnswersCome, Exchange, InnerService},
    legacy_session::LegacySession,
    legacy_stream::SessionStream,
    options::CallOptions,
    replies::{EVENT_STREAM, is_event_stream},
    sessions::Sessions,
};
use crate::{ledger::IdSpace, message::Message, reply::Fault};

/// A request's head, and all that is needed to send a body under it.
#[derive(Clone)]
pub(super) struct Delivery {
    pub options: CallOptions,
    pub deadline: Option<Deadline>,
    pub sessions: Arc<Sessions>,
    pub space: IdSpace,
    /// Set if it is posted to the endpoint of an HTTP+SSE session.
    pub legacy_session: Option<LegacySession>,
    head: Parts,
    inner: InnerService,
}

impl Delivery {
    pub fn new(
        mut head: Parts,
        options: CallOptions,
        deadline: Option<Deadline>,
        sessions: Arc<Sessions>,
        inner: InnerService,
    ) -> Self {
        // The calls on a WebSocket could not be seen.
        head.headers.remove(UPGRADE);
        let (space, legacy_session) = sessions.find(&head, options.key);
        Self { options, deadline, sessions, space, legacy_session, head, inner }
    }

    /// The same request, for one message of its batch.
    pub fn for_part(&self, length: usize) -> Self {
        let mut part = self.clone();
        part.head.headers.insert(CONTENT_LENGTH, length.into());
        part
    }

    /// Tells the service which member of a pool the call is for, if `permit` is a pool's.
    pub fn note_member(&mut self, permit: &Permit) {
        ChosenMember::note(permit, &mut self.head.extensions);
    }

    pub fn resumes_stream(&self) -> bool {
        self.head.headers.contains_key("last-event-id")
    }

    pub fn takes_events(&self) -> bool {
        let lines = self.head.headers.get_all(ACCEPT).iter();
        lines.filter_map(|line| line.to_str().ok()).any(|line| line.contains(EVENT_STREAM))
    }

    /// Sends `body`, whose `messages` the ledger has been told of.
    pub fn send(
        self,
        messages: &[Message],
        body: Bytes,
        edge: Option<Permit>,
    ) -> impl Future<Output = Response<Body>> + use<> {
        let resumes_stream = self.resumes_stream();
        let Self { options, deadline, sessions, space, legacy_session, mut head, inner } = self;
        deadline.inspect(|deadline| deadline.pass_on(&mut head.headers));
        let method = head.method.clone();
        let first_id = messages.first().and_then(Message::request_id).cloned();
        // From 2026-07-28 on there are no sessions, and a 404 says that a method is unknown.
        let is_of_session = messages.first().is_some_and(|message| !message.modern);
        let answers_come = match legacy_session {
            Some(_) => AnswersCome::OnSessionStream,
            None => AnswersCome::InResponse,
        };
        let mut exchange = Exchange::new(sessions.clone(), space, messages, answers_come, edge);
        exchange.send(Request::from_parts(head, body.into()), inner, options.pauses);

        async move {
            let response = match deadline {
                None => exchange.response().await,
                Some(by) => match timeout_at(by.answer_by(), exchange.response()).await {
                    Ok(response) => response,
                    Err(_) => {
                        let late = "The deadline passed, and the request may run on";
                        let (status, late) =
                            (StatusCode::GATEWAY_TIMEOUT, Fault::internal(late.into()));
                        let response = answers::error(status, &late, first_id.as_ref());
                        return answers::made_for(Origin::DeadlinePassed, response);
                    }
                },
            };
            let is_sessionless = matches!(space, IdSpace::Sessionless { .. });
            match (method, response.status().as_u16()) {
                (Method::GET, 200) if is_sessionless && is_event_stream(response.headers()) => {
                    return SessionStream::wrap(response, sessions, options.map_endpoint);
                }
                _ if is_sessionless => {}
                (Method::DELETE, 200..300) => sessions.lock().end_session(space),
                (Method::POST, 404) if is_of_session => {
                    sessions.lock().ledger.session_not_found(space);
                }
                // A 404 to any other GET may only mean that the server has no listening stream.
                (_, 400 | 404) if resumes_stream => {
                    sessions.lock().ledger.resumption_refused(space)
                }
                _ => {}
            }
            response
        }
    }
}

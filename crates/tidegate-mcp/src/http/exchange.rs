//! A request that the server has, from its sending to the end of its response.

use std::{
    mem::swap,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode, response::Parts};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tidegate::{Abandon, Permit, Signal};
use tidegate_http::{Pause, Pauses, StillRunning, Unseen, signal_of_head};
use tokio::runtime::Handle;
use tower::{ServiceExt, util::BoxCloneService};

use super::{
    answers,
    body::{Body, BoxError},
    decode::decoded,
    replies::{Replies, is_event_stream},
    sessions::Sessions,
};
use crate::{
    ledger::{IdSpace, StreamEnd},
    message::{Id, Message},
    reply::Fault,
};

/// The service behind the gate, with its types erased.
pub(super) type InnerService = BoxCloneService<Request<Body>, Response<Body>, BoxError>;

/// Where the server answers the requests that it has accepted.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AnswersCome {
    InResponse,
    /// As in the HTTP+SSE transport.
    OnSessionStream,
}

/// Passes a response's body on, and tells the ledger what is in it. Dropping it before the end says
/// that the caller has left.
pub(super) struct Exchange {
    sessions: Arc<Sessions>,
    space: IdSpace,
    answers_come: AnswersCome,
    awaiting: Awaiting,
    replies: Replies,
    /// The requests that have not been answered on this stream.
    unanswered: Vec<Id>,
    leaving: Leaving,
    _edge: Option<Permit>,
}

enum Awaiting {
    Head(BoxFuture<'static, Response<Body>>),
    Body(Body),
    Nothing,
}

/// What it means if the caller leaves before the answer.
#[derive(Clone, Copy, PartialEq)]
enum Leaving {
    /// The request is not a tool call, or its caller has already left.
    MeansNothing,
    /// From 2026-07-28 on, closing the stream is how a client cancels.
    CancelsTheCall,
    /// Before that revision it is not.
    LetsTheCallRunOn,
}

impl Exchange {
    /// The exchange of `messages`, which the ledger has been told of.
    pub fn new(
        sessions: Arc<Sessions>,
        space: IdSpace,
        messages: &[Message],
        answers_come: AnswersCome,
        edge: Option<Permit>,
    ) -> Self {
        let leaving = match messages.iter().find(|message| message.call().is_some()) {
            Some(call) if call.modern => Leaving::CancelsTheCall,
            Some(_) => Leaving::LetsTheCallRunOn,
            None => Leaving::MeansNothing,
        };
        let unanswered = messages.iter().filter_map(Message::request_id).cloned().collect();
        let (awaiting, replies) = (Awaiting::Nothing, Replies::default());
        Self { sessions, space, answers_come, awaiting, replies, unanswered, leaving, _edge: edge }
    }

    pub fn send(&mut self, request: Request<Body>, inner: InnerService, pauses: Option<Pauses>) {
        let id = self.unanswered.first().cloned();
        let response = async move {
            let response = inner.oneshot(request).await.unwrap_or_else(|cause| {
                tracing::warn!(%cause, "the MCP server's service failed");
                let fault = Fault::internal("The MCP server could not be reached".into());
                answers::error(StatusCode::BAD_GATEWAY, &fault, id.as_ref())
            });
            match pauses {
                Some(pauses) => pauses.inspect(response).await.map(Body::boxed),
                None => response,
            }
        };
        self.awaiting = Awaiting::Head(response.boxed());
    }

    /// The response, whose body is this exchange.
    pub async fn response(mut self) -> Response<Body> {
        let head = self.head().await.expect("the head is awaited once");
        Response::from_parts(head, Body::boxed(self))
    }

    async fn head(&mut self) -> Option<Parts> {
        let Awaiting::Head(sent) = &mut self.awaiting else { return None };
        let mut response = sent.await;
        if !self.unanswered.is_empty() || is_event_stream(response.headers()) {
            response = decoded(response);
        }
        self.replies = Replies::of(response.headers());
        if response.extensions().get::<Unseen>().is_some() {
            self.close(StreamEnd::TimedOut);
        } else if response.extensions().get::<StillRunning>().is_some() {
            self.close(StreamEnd::Lost);
        } else if !response.status().is_success() {
            self.with_permit(|permit| Pause::apply(&mut response, permit));
            self.close(StreamEnd::Finished(signal_of_head(&response)));
        } else if self.answers_come == AnswersCome::OnSessionStream {
            self.unanswered.clear();
        } else if response.status() == StatusCode::ACCEPTED || response.body().is_end_stream() {
            self.close(StreamEnd::Lost);
        }
        let (head, body) = response.into_parts();
        self.awaiting = Awaiting::Body(body);
        Some(head)
    }

    fn with_permit<T>(&self, read: impl FnOnce(&Permit) -> T) -> Option<T> {
        self.sessions.lock().ledger.with_permit(self.space, self.unanswered.first()?, read)
    }

    fn read(&mut self, data: &[u8]) {
        for message in self.replies.feed(data) {
            self.unanswered.retain(|id| Some(id) != message.response_id());
            self.sessions.lock().ledger.heard(self.space, &message);
        }
    }

    /// Nothing more will be answered on this stream.
    fn close(&mut self, mut how: StreamEnd) {
        let in_session = matches!(self.space, IdSpace::Session(_));
        if how == StreamEnd::Lost && self.replies.resumable && in_session {
            how = StreamEnd::Resumable;
        }
        for id in self.unanswered.drain(..) {
            self.sessions.lock().ledger.stream_ended(self.space, &id, how);
        }
    }

    fn caller_left(&mut self) {
        let Some(on_abandon) = self.with_permit(Permit::on_abandon) else { return };
        let reads_on = match on_abandon {
            Abandon::Drain => true,
            Abandon::Cancel => false,
            _ => self.leaving == Leaving::LetsTheCallRunOn,
        };
        let (sessions, space) = (self.sessions.clone(), self.space);
        let Some(runtime) = Handle::try_current().ok().filter(|_| reads_on) else {
            return sessions.lock().ledger.cancel(space, &self.unanswered[0]);
        };
        let patience = sessions.lock().ledger.abandon(space, &self.unanswered[0]);
        let is_resumable = self.replies.resumable;
        let mut rest = Self::new(sessions.clone(), space, &[], self.answers_come, None);
        swap(&mut rest.awaiting, &mut self.awaiting);
        swap(&mut rest.replies, &mut self.replies);
        swap(&mut rest.unanswered, &mut self.unanswered);
        let reader = runtime.spawn(async move {
            let to_the_answer = async {
                rest.head().await;
                while !rest.unanswered.is_empty() && rest.frame().await.is_some() {}
            };
            let _ = tokio::time::timeout(patience, to_the_answer).await;
        });
        // A stream that cannot be resumed is the only one that will ever carry its answer.
        if is_resumable {
            let readers = &mut sessions.lock().readers;
            readers.retain(|(_, reader)| !reader.is_finished());
            readers.push((space, reader));
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if self.leaving != Leaving::MeansNothing {
            self.caller_left();
        }
        self.close(StreamEnd::Lost);
    }
}

impl http_body::Body for Exchange {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let this = self.get_mut();
        let Awaiting::Body(body) = &mut this.awaiting else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        let is_whole = frame.is_none() || body.is_end_stream();
        if let Some(data) = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
            this.read(data);
        }
        match &frame {
            Some(Err(error)) if error.is::<Unseen>() => this.close(StreamEnd::TimedOut),
            Some(Err(_)) => this.close(StreamEnd::Lost),
            // A server that has answered has finished, even if its answer cannot be read.
            _ if is_whole && this.replies.is_one_answer() => {
                this.close(StreamEnd::Finished(Signal::Failed));
            }
            _ if is_whole => this.close(StreamEnd::Lost),
            _ => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        if let Awaiting::Body(body) = &self.awaiting { body.is_end_stream() } else { true }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.awaiting {
            Awaiting::Body(body) => body.size_hint(),
            _ => SizeHint::with_exact(0),
        }
    }
}

//! A request that the server has, from its sending to the end of its response.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{Request, Response, StatusCode, response::Parts};
use http_body::{Body as _, Frame, SizeHint};
use http_body_util::BodyExt;
use tidegate::{Abandon, Permit};
use tidegate_http::{DEFAULT_CALL_TIMEOUT, Pause, Pauses, Unseen, signal_of_head};
use tower::ServiceExt;

use super::{Body, BoxError, Upstream, books::Books, error, replies::Replies};
use crate::{
    ledger::{Peer, Silence},
    message::{Id, Message},
    reply::Fault,
};

/// Passes a response's body on, and tells the ledger what is in it. Dropping it before the end says
/// that the caller has left.
pub(super) struct Exchange {
    leg: Leg,
    replies: Replies,
    terms: Terms,
    /// The requests that have not been answered on this stream.
    awaited: Vec<Id>,
    /// Whether it is a gated call whose caller is still there, and if so whether it is modern.
    attended: Option<bool>,
    _edge: Option<Permit>,
}

#[derive(Clone)]
pub(super) struct Terms {
    pub books: Arc<Books>,
    pub peer: Peer,
    pub grace: Duration,
    pub pauses: Option<Pauses>,
}

enum Leg {
    Head(BoxFuture<'static, Response<Body>>),
    Body(Body),
    Over,
}

impl Exchange {
    /// Sends `messages`, which the ledger has been told of.
    pub fn start(
        terms: Terms,
        messages: &[Message],
        request: Request<Body>,
        forward: Upstream,
        edge: Option<Permit>,
    ) -> Self {
        let sent = forward.oneshot(request).map(|sent| {
            sent.unwrap_or_else(|cause| {
                tracing::warn!(%cause, "the MCP server's service failed");
                error(
                    StatusCode::BAD_GATEWAY,
                    &Fault::internal("The MCP server could not be reached".into()),
                    None,
                )
            })
        });
        let sent = sent.then(move |response| async move {
            match terms.pauses {
                Some(pauses) => pauses.inspect(response).await.map(Body::boxed),
                None => response,
            }
        });
        Self {
            leg: Leg::Head(sent.boxed()),
            replies: Replies::default(),
            terms,
            awaited: messages.iter().filter_map(Message::request_id).cloned().collect(),
            attended: messages.iter().find(|call| call.call().is_some()).map(|call| call.modern),
            _edge: edge,
        }
    }

    /// The response, whose body is this exchange.
    pub async fn response(mut self) -> Response<Body> {
        let head = self.head().await.expect("the head is awaited once");
        Response::from_parts(head, Body::boxed(self))
    }

    async fn head(&mut self) -> Option<Parts> {
        let Leg::Head(sent) = &mut self.leg else { return None };
        let mut response = sent.await;
        let (status, headers) = (response.status(), response.headers());
        self.replies = Replies::of(headers);
        if response.extensions().get::<Unseen>().is_some() {
            self.close(Silence::TimedOut);
        } else if !status.is_success() {
            self.with_permit(|permit| Pause::apply(&mut response, permit));
            self.close(Silence::Refused(signal_of_head(&response)));
        } else if response.body().is_end_stream() {
            self.close(Silence::Lost);
        }
        let (head, body) = response.into_parts();
        self.leg = Leg::Body(body);
        Some(head)
    }

    fn with_permit<T>(&self, read: impl FnOnce(&Permit) -> T) -> Option<T> {
        self.terms.books.lock().ledger.with_permit(self.terms.peer, self.awaited.first()?, read)
    }

    fn read(&mut self, data: &[u8]) {
        for message in self.replies.feed(data) {
            self.awaited.retain(|id| Some(id) != message.response_id());
            self.terms.books.lock().ledger.heard(self.terms.peer, &message, self.terms.grace);
        }
    }

    /// Nothing more will be answered on this stream.
    fn close(&mut self, mut why: Silence) {
        let Terms { books, peer, grace, .. } = &self.terms;
        if why == Silence::Lost && self.replies.resumable && matches!(peer, Peer::Session(_)) {
            why = Silence::Resumable;
        }
        for id in self.awaited.drain(..) {
            books.lock().ledger.stream_ended(*peer, &id, why, *grace);
        }
    }

    /// From 2026-07-28 on, closing the stream is how a client cancels. Before, the call runs on.
    fn caller_left(&mut self, modern: bool) {
        let Some(settings) = self.with_permit(Permit::settings) else { return };
        let Terms { books, peer, grace, .. } = self.terms.clone();
        let reads_on = match settings.on_abandon {
            Some(Abandon::Drain) => true,
            Some(Abandon::Cancel) => false,
            _ => !modern,
        };
        let runtime = tokio::runtime::Handle::try_current().ok().filter(|_| reads_on);
        let Some(runtime) = runtime else {
            return books.lock().ledger.cancel(peer, &self.awaited[0], grace);
        };
        books.lock().ledger.abandon(peer, &self.awaited[0]);
        let is_resumable = self.replies.resumable;
        let mut rest = Self {
            leg: std::mem::replace(&mut self.leg, Leg::Over),
            replies: std::mem::take(&mut self.replies),
            terms: self.terms.clone(),
            awaited: std::mem::take(&mut self.awaited),
            attended: None,
            _edge: None,
        };
        let reader = runtime.spawn(async move {
            let to_the_reply = async {
                rest.head().await;
                while !rest.awaited.is_empty() && rest.frame().await.is_some() {}
            };
            let cap = settings.call_timeout.unwrap_or(DEFAULT_CALL_TIMEOUT);
            let _ = tokio::time::timeout(cap, to_the_reply).await;
        });
        // Any other is the only one that will ever see its answer.
        if is_resumable {
            let readers = &mut books.lock().readers;
            readers.retain(|(_, reader)| !reader.is_finished());
            readers.push((peer, reader));
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(modern) = self.attended {
            self.caller_left(modern);
        }
        self.close(Silence::Lost);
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
        let Leg::Body(body) = &mut this.leg else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(&mut *body).poll_frame(cx));
        let mut ended = body.is_end_stream();
        match &frame {
            Some(Ok(frame)) => frame.data_ref().map_or((), |data| this.read(data)),
            _ => ended = true,
        }
        if ended {
            let timed_out = matches!(&frame, Some(Err(error)) if error.is::<Unseen>());
            this.close(if timed_out { Silence::TimedOut } else { Silence::Lost });
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        if let Leg::Body(body) = &self.leg { body.is_end_stream() } else { true }
    }

    fn size_hint(&self) -> SizeHint {
        if let Leg::Body(body) = &self.leg { body.size_hint() } else { SizeHint::with_exact(0) }
    }
}

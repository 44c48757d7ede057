//! A call as its connection sees it: open from its head until its answer is dropped.

use std::{
    convert::Infallible,
    future::ready,
    net::IpAddr,
    pin::Pin,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::Either};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, RETRY_AFTER},
    request::Parts,
};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tidegate::Permit;
use tidegate_http::{GateBody, Wire};

use super::{activity::Activity, state::ServerState, upload::Upload};
use crate::{
    Body, BoxError,
    body::Polled,
    failure::PROXY_STATUS,
    handler::{self, Answer, Tunnel},
    memory::{Account, Charge},
};

/// What an HTTP/2 call takes beside its head and body: its task, and its state in h2 and the gate.
const STREAM_BYTES: usize = 6 * 1024;
/// What a header takes in a map, beside its text.
const HEADER_BYTES: usize = 128;
/// The most of an answer that is handed to h2 at once. Each piece that it asks for shows that the
/// caller is reading, so a slow reader must get through one within `stall_timeout`.
const HTTP2_PIECE: usize = 64 * 1024;

/// One caller's connection, as its calls share it.
pub(super) struct CallerConnection {
    pub server: Arc<ServerState>,
    pub activity: Arc<Activity>,
    /// What the connection becomes once its 101 is written.
    pub tunnel: Mutex<Option<Box<Tunnel>>>,
    address: HeaderValue,
}

impl CallerConnection {
    pub fn new(address: IpAddr, server: Arc<ServerState>) -> Arc<Self> {
        let address = HeaderValue::try_from(address.to_string()).expect("an address is ASCII");
        let activity = Activity::new(&Account::new(server.memory.clone()));
        Arc::new(Self { server, activity, tunnel: Mutex::default(), address })
    }

    /// Counts and logs a call that is refused for lack of memory, and returns its answer.
    pub fn refuse_for_memory(&self, wire: Wire) -> Response<Bytes> {
        self.server.counters.short_of_memory();
        let detail = "the proxy already holds as much for its callers as max_buffered_bytes allows";
        let mut response = wire.error(StatusCode::SERVICE_UNAVAILABLE, detail);
        let status = HeaderValue::from_static("tidegate; error=connection_limit_reached");
        response.headers_mut().insert(&PROXY_STATUS, status);
        response.headers_mut().insert(RETRY_AFTER, 1.into());
        response
    }
}

/// Counts as one of its connection's calls until it is dropped.
pub(super) struct OpenCall {
    connection: Arc<CallerConnection>,
    /// The call's own activity and the charge for its head, if it is an HTTP/2 stream.
    stream: Option<(Arc<Activity>, Charge)>,
    /// For what has been read of its body to be kept, and the form in which to refuse that.
    body: Option<(Arc<Charge>, Wire)>,
}

impl OpenCall {
    /// `stream` is the call's own activity, if it does not have the connection to itself.
    pub fn answer(
        connection: &Arc<CallerConnection>,
        request: Request<Incoming>,
        stream: Option<Arc<Activity>>,
    ) -> impl Future<Output = Result<Response<AnswerBody>, Infallible>> + use<> {
        connection.activity.open_call();
        let stream = stream.map(|it| (it, Charge::new(&connection.activity.account)));
        let mut call = Self { connection: connection.clone(), stream, body: None };
        let (head, incoming) = request.into_parts();
        let answer = match call.receive(&head, incoming) {
            Some(body) => {
                let request = Request::from_parts(head, body);
                Either::Left(handler::answer(
                    &connection.server.router,
                    request,
                    &connection.address,
                ))
            }
            None => {
                let refusal = call.refusal(Wire::for_request(&head.uri, &head.headers));
                Either::Right(Box::pin(ready(refusal)))
            }
        };
        answer.map(|answer| Ok(call.respond(answer)))
    }

    fn activity(&self) -> &Arc<Activity> {
        self.stream.as_ref().map_or(&self.connection.activity, |(activity, _)| activity)
    }

    /// The request's body, if there is memory for the call.
    fn receive(&mut self, head: &Parts, incoming: Incoming) -> Option<Body> {
        let (activity, has_body) = (self.activity(), !incoming.is_end_stream());
        activity.has_unread_body.store(has_body, Relaxed);
        let options = &self.connection.server.options;
        let upload = has_body.then(|| Upload::new(head, incoming, activity, options));
        if self.stream.as_ref().is_some_and(|(_, charge)| !charge.try_set(stream_bytes(head))) {
            return None;
        }
        let Some(mut upload) = upload else { return Some(Body::empty()) };
        let charge =
            upload.allows_read_ahead().then(|| Arc::new(Charge::new(&activity.account)))?;
        self.body = Some((charge.clone(), Wire::for_request(&head.uri, &head.headers)));
        Some(Body::counted(upload, charge))
    }

    fn refusal(&self, wire: Wire) -> Answer {
        let response = self.connection.refuse_for_memory(wire);
        let response = response.map(|bytes| GateBody::ungated(bytes.into()));
        Answer { response, edge: None, tunnel: None, is_limited: false }
    }

    fn respond(self, mut answer: Answer) -> Response<AnswerBody> {
        // Whoever read the body took its failure for the caller's fault.
        if let Some((_, wire)) = self.body.as_ref().filter(|(charge, _)| charge.was_refused()) {
            answer = self.refusal(*wire);
        }
        let (Answer { mut response, edge, tunnel, is_limited }, activity) =
            (answer, self.activity());
        activity.begin_answer(is_limited, response.body().size_hint().upper());
        if tunnel.is_some() {
            *self.connection.tunnel.lock().expect("nothing panics under this lock") = tunnel;
        } else if self.stream.is_none()
            // With some of the body unread, hyper would close too, but after promising not to.
            && (activity.has_unread_body.load(Relaxed) || self.connection.server.is_crowded())
        {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        // An answer to a body that had already failed is the proxy's own, or was sent regardless.
        let shares_uploads_fate = !activity.has_broken_body.load(Relaxed);
        let rest = Bytes::new();
        response.map(|body| AnswerBody {
            body,
            rest,
            failure: None,
            shares_uploads_fate,
            _edge: edge,
            call: self,
        })
    }
}

fn stream_bytes(head: &Parts) -> usize {
    let target = head.uri.path_and_query().map_or(0, |target| target.as_str().len());
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    STREAM_BYTES + target + headers.map(|text| text + HEADER_BYTES).sum::<usize>()
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.connection.activity.close_call();
    }
}

/// An answer's body, with what lasts as long as it does.
pub(super) struct AnswerBody {
    body: GateBody<Body>,
    /// What is left of a frame that was larger than [`HTTP2_PIECE`].
    rest: Bytes,
    /// The error that the body has ended with, until what came before it has been written.
    failure: Option<BoxError>,
    shares_uploads_fate: bool,
    _edge: Option<Permit>,
    call: OpenCall,
}

impl hyper::body::Body for AnswerBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let Self { body, rest, failure, shares_uploads_fate, call, .. } = self.get_mut();
        if let Some(error) = failure.take() {
            return Poll::Ready(Some(Err(error)));
        }
        // Left unread, the answer counts as abandoned. Its own error would pass for the work's end.
        if *shares_uploads_fate && call.activity().has_broken_body.load(Relaxed) {
            return Poll::Ready(Some(Err("the request's body failed".into())));
        }
        let mut polled = if rest.is_empty() {
            Pin::new(body).poll_frame(cx)
        } else {
            Poll::Ready(Some(Ok(Frame::data(std::mem::take(rest)))))
        };
        if let Poll::Ready(Some(Err(error))) = polled {
            call.connection.server.counters.broke_off(&error);
            // At an error hyper drops what it has not flushed. A caller that got not even the head
            // might take the close for a stale connection's, and send the call again.
            *failure = Some(error);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Some((stream, _)) = &call.stream else { return polled };
        if let Poll::Ready(Some(Ok(frame))) = &mut polled
            && let Some(data) = frame.data_mut().filter(|data| data.len() > HTTP2_PIECE)
        {
            *rest = data.split_off(HTTP2_PIECE);
        }
        // hyper asks for the next frame once the caller's window has had room for this one.
        if polled.is_ready() {
            stream.reader.restart()
        } else {
            stream.reader.end()
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.failure.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.rest.is_empty() { self.body.size_hint() } else { SizeHint::new() }
    }
}

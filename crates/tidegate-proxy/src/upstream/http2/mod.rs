//! An HTTP/2 connection, which the calls of one thread share.
//!
//! It is built on `h2` itself. hyper's client has only PING to tell a dead connection by (see
//! `liveness`), and gives back neither the head nor the body of a call that a server has refused.

mod download;
mod liveness;
mod upload;

use std::{
    future::poll_fn,
    io::ErrorKind,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use download::Download;
use h2::client::SendRequest;
use http::{
    Request, Response, Version,
    header::{CONNECTION, HOST},
    uri::PathAndQuery,
};
use hyper::body::Body as _;
use liveness::{ConnectionState, STREAM_WINDOW};
use tokio::{
    io::BufReader,
    time::{sleep, timeout},
};
use upload::Upload;

use super::{
    Upstream,
    attempt::{Unanswered, UploadTask, copy_head},
    transport::Opened,
};
use crate::{Body, ForwardError, failure::Failure};

/// The most calls on one connection. Its window has room for all of theirs, so callers that stop
/// reading cannot starve the rest.
const MAX_STREAMS: u32 = 1024;
/// The calls that may be sent before the server has stated its limit. RFC 9113 asks servers to
/// allow this many.
const FIRST_STREAMS: usize = 100;
const MAX_HEADER_BYTES: u32 = 256 * 1024;
/// Left to itself, h2 makes a system call for each frame.
const READ_AHEAD: usize = 128 * 1024;
/// A body that its caller broke off can only be ended by a reset, after which a server says no
/// more. This is its time to stop.
const AFTER_RESET: Duration = Duration::from_secs(1);

pub(super) struct Http2Connection {
    idle_for: Duration,
    sender: SendRequest<Bytes>,
    state: Arc<ConnectionState>,
}

/// Room for one call on an [`Http2Connection`], until it is dropped.
pub(super) struct StreamSlot {
    sender: SendRequest<Bytes>,
    state: Arc<ConnectionState>,
}

impl Http2Connection {
    /// The connection, with a slot for the call that opened it.
    pub async fn new(opened: Opened, to: Upstream) -> Result<(Self, StreamSlot), ForwardError> {
        let handshake = h2::client::Builder::new()
            .initial_max_send_streams(FIRST_STREAMS)
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(BufReader::with_capacity(READ_AHEAD, opened.transport));
        let (sender, connection) = handshake.await.map_err(classify)?;
        let mut this = Self { idle_for: Duration::ZERO, sender, state: Arc::default() };
        tokio::spawn(liveness::drive(connection, opened.tcp, this.state.clone(), to));
        let slot = this.add_call();
        Ok((this, slot))
    }

    pub fn is_open(&mut self) -> bool {
        let ready = self.sender.poll_ready(&mut Context::from_waker(Waker::noop()));
        matches!(ready, Poll::Ready(Ok(()))) && !self.state.is_suspect.load(Relaxed)
    }

    /// Returns for how long it has had no call, given that `time` has passed since the last look.
    pub fn add_idle_time(&mut self, time: Duration) -> Duration {
        if self.state.calls.load(Relaxed) == 0 {
            self.idle_for += time;
        }
        self.idle_for
    }

    /// A call beyond what the upstream allows would hold its permit and wait unseen.
    pub fn slot(&mut self) -> Option<StreamSlot> {
        let most = self.sender.current_max_send_streams().min(MAX_STREAMS as usize);
        (self.state.calls.load(Relaxed) < most && self.is_open()).then(|| self.add_call())
    }

    fn add_call(&mut self) -> StreamSlot {
        self.idle_for = Duration::ZERO;
        self.state.calls.fetch_add(1, Relaxed);
        StreamSlot { sender: self.sender.clone(), state: self.state.clone() }
    }
}

impl StreamSlot {
    pub async fn send(
        mut self,
        request: Request<Body>,
        to: Upstream,
        patience: Duration,
    ) -> Result<Response<Body>, Box<Unanswered>> {
        let has_body = !request.body().is_end_stream();
        let (mut answer, stream) = match self.sender.send_request(head(&request, &to), !has_body) {
            Ok(sent) => sent,
            Err(error) => return Err(self.failed(error, Some(request))),
        };
        let (head, body) = request.into_parts();
        let mut upload = Upload::new(body, stream, self.state.clone());
        let answered = poll_fn(|cx| match upload.poll(cx) {
            Poll::Ready(Err(broken)) => Poll::Ready(Err(broken)),
            _ => Pin::new(&mut answer).poll(cx).map(Ok),
        });
        match timeout(patience, answered).await {
            Ok(Ok(Ok(response))) => {
                let task = upload.answered().map(|mut upload| {
                    UploadTask::spawn(poll_fn(move |cx| upload.poll(cx).map(drop)))
                });
                Ok(Download::wrap(response, self, task, patience))
            }
            Ok(Ok(Err(error))) => {
                let body = upload.rewind().filter(|_| is_refusal(&error));
                Err(self.failed(error, body.map(|body| Request::from_parts(head, body))))
            }
            Ok(Err(broken)) => {
                sleep(AFTER_RESET).await;
                Err(Failure::Upload.because(broken).unseen().into())
            }
            Err(_) => {
                self.state.is_suspect.store(true, Relaxed);
                Err(Failure::Silent.into())
            }
        }
    }

    fn failed(&self, error: h2::Error, unstarted: Option<Request<Body>>) -> Box<Unanswered> {
        self.state.is_suspect.store(true, Relaxed);
        let error = if self.state.is_dead.load(Relaxed) {
            Failure::Closed.because("its HTTP/2 connection fell silent")
        } else {
            classify(error)
        };
        Box::new(Unanswered { error, unstarted: unstarted.map(Box::new) })
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.state.calls.fetch_sub(1, Relaxed);
    }
}

/// A request's head in HTTP/2's form, where the host is part of the target.
fn head(request: &Request<Body>, to: &Upstream) -> Request<()> {
    let mut head = copy_head(request);
    let host = head.headers_mut().remove(HOST);
    // It is there only to name `TE`, which HTTP/2 takes without it.
    head.headers_mut().remove(CONNECTION);
    let path = request.uri().path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
    *head.uri_mut() = to.url().absolute(host.as_ref(), path);
    *head.version_mut() = Version::HTTP_2;
    head
}

fn classify(error: h2::Error) -> ForwardError {
    let failure = match error.get_io().map(std::io::Error::kind) {
        // This is how rustls's errors come, of which h2 keeps only the kind and the text.
        Some(ErrorKind::InvalidData) => Failure::Tls,
        // A reset is the server's word on this call, where a close may have crossed it.
        _ if error.is_reset() => Failure::Protocol,
        _ => Failure::Closed,
    };
    failure.because(error)
}

/// Whether the server has said that it did not start on the call. That is routine, since many
/// retire a connection after so many calls. RFC 9113, section 8.7.
fn is_refusal(error: &h2::Error) -> bool {
    match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote(),
        // h2 gives this only to the streams beyond the last that the GOAWAY names.
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        _ => false,
    }
}

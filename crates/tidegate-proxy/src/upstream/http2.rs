//! An HTTP/2 connection, which the calls of one thread share.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread::ThreadId,
    time::Duration,
};

use http::{
    Request, Response,
    header::{CONNECTION, HOST},
    uri::PathAndQuery,
};
use hyper::{
    body::Body as _,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::BufReader,
    time::{sleep, timeout},
};

use super::{
    Unanswered, Unstarted,
    download::{Download, Source},
    pool::{Pool, THREAD},
    replay::Tape,
    transport::Transport,
};
use crate::{
    Body, ForwardError,
    failure::{Failure, causes},
};

/// The most of an answer that is read ahead of its caller.
const STREAM_WINDOW: u32 = 1024 * 1024;
/// The most calls on one connection. Its window has room for all of theirs, so callers that stop
/// reading cannot starve the rest.
const MAX_STREAMS: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 256 * 1024;
/// Left to itself, h2 makes a system call for each frame.
const READ_AHEAD: usize = 128 * 1024;
/// A body that its caller broke off can only be ended by a reset, after which a server says no
/// more. This is its time to stop.
const AFTER_RESET: Duration = Duration::from_secs(1);

pub(super) struct Channel {
    pub idle_for: Duration,
    home: ThreadId,
    sender: SendRequest<Body>,
    state: Arc<State>,
}

struct State {
    calls: AtomicUsize,
    /// What the upstream allows. A call beyond it would hold its permit and wait unseen.
    max_calls: AtomicUsize,
    /// Set when a call on it fails, since it may be going away or dead.
    is_suspect: AtomicBool,
}

/// A place for one call on a [`Channel`].
pub(super) struct Lease {
    sender: SendRequest<Body>,
    state: Arc<State>,
}

impl Channel {
    pub async fn new(transport: Transport) -> Result<(Self, Lease), ForwardError> {
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(TokioIo::new(BufReader::with_capacity(READ_AHEAD, transport)))
            .await?;
        let state = Arc::new(State {
            calls: 1.into(),
            max_calls: connection.current_max_send_streams().into(),
            is_suspect: false.into(),
        });
        let lease = Lease { sender: sender.clone(), state: state.clone() };
        let noted = state.clone();
        tokio::spawn(poll_fn(move |cx| {
            let max_calls = connection.current_max_send_streams().min(MAX_STREAMS as usize);
            noted.max_calls.store(max_calls, Relaxed);
            Pin::new(&mut connection).poll(cx).map(drop)
        }));
        Ok((Self { idle_for: Duration::ZERO, home: THREAD.with(|id| *id), sender, state }, lease))
    }

    pub fn is_open(&self) -> bool {
        self.sender.is_ready() && !self.state.is_suspect.load(Relaxed)
    }

    pub fn calls(&self) -> usize {
        self.state.calls.load(Relaxed)
    }

    pub fn lease(&mut self) -> Option<Lease> {
        let has_room = self.calls() < self.state.max_calls.load(Relaxed);
        (has_room && THREAD.with(|id| *id == self.home) && self.is_open()).then(|| {
            self.idle_for = Duration::ZERO;
            self.state.calls.fetch_add(1, Relaxed);
            Lease { sender: self.sender.clone(), state: self.state.clone() }
        })
    }
}

impl Lease {
    pub async fn send(
        mut self,
        mut request: Request<Body>,
        pool: Arc<Pool>,
        patience: Duration,
    ) -> Result<Response<Body>, Box<Unanswered>> {
        let has_body = !request.body().is_end_stream();
        let tape = has_body.then(|| Tape::record(request.body_mut()));
        let host = request.headers_mut().remove(HOST);
        // hyper would remove it along with the `TE` that it names, which gRPC servers insist on.
        request.headers_mut().remove(CONNECTION);
        let path = request.uri().path_and_query().cloned();
        *request.uri_mut() =
            pool.url.absolute(host.as_ref(), path.unwrap_or(PathAndQuery::from_static("/")));
        let (error, is_ignored) =
            match timeout(patience, self.sender.try_send_request(request)).await {
                Ok(Ok(response)) => {
                    tape.inspect(Tape::stop_recording);
                    let source = Source::lease(self);
                    return Ok(response.map(|body| Download::body(body, source, patience)));
                }
                Ok(Err(_)) if tape.as_ref().is_some_and(Tape::is_broken) => {
                    sleep(AFTER_RESET).await;
                    return Err(ForwardError::from(Failure::Upload).unseen().into());
                }
                Ok(Err(failed)) => {
                    let cause =
                        causes(failed.error()).find_map(|cause| cause.downcast_ref::<h2::Error>());
                    let is_ignored = failed.message().is_some() || cause.is_some_and(is_refusal);
                    // A reset is the server's word on this call, where a close may have crossed it.
                    if cause.is_some_and(h2::Error::is_reset) {
                        (Failure::Protocol.because(failed.into_error()), is_ignored)
                    } else {
                        (failed.into_error().into(), is_ignored)
                    }
                }
                Err(_) => (Failure::Silent.into(), false),
            };
        self.state.is_suspect.store(true, Relaxed);
        let body = is_ignored.then(|| tape.map_or(Some(Body::empty()), |tape| tape.rewind()));
        Err(Box::new(Unanswered { error, unstarted: body.flatten().map(Unstarted::Body) }))
    }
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

impl Drop for Lease {
    fn drop(&mut self) {
        self.state.calls.fetch_sub(1, Relaxed);
    }
}

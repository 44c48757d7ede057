//! An HTTP/1.1 connection that is driven by whichever task is using it.
//!
//! hyper expects a connection to have a task of its own, which costs each call several trips
//! through the scheduler. Here the connection is polled in line, under a waker that remembers
//! whether there is anything to poll for.

mod download;
mod leaving;

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    thread::ThreadId,
    time::Duration,
};

use bytes::Bytes;
use download::{Download, Driver};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{CONNECTION, TRANSFER_ENCODING, UPGRADE},
};
use hyper::{
    body::{Body as _, Incoming, SizeHint},
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
pub(super) use leaving::Leaving;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    attempt::{Unanswered, UploadTask},
    reuse::Idle,
    transport::{Opened, ReadToEnd, Transport},
};
use crate::{
    Body, BoxError, ForwardError, body::Polled, failure::Failure, silence::SilenceTimer, tcp::Tcp,
    wake_flag::WakeFlag,
};

/// Takes a connection whose call has ended, to use it again.
pub(super) trait Keep: FnOnce(Box<Http1Connection>) + Send + Unpin + 'static {}

impl<F: FnOnce(Box<Http1Connection>) + Send + Unpin + 'static> Keep for F {}

pub(super) struct Http1Connection {
    /// The thread that its socket wakes.
    pub home: ThreadId,
    pub idle: Idle,
    silence: SilenceTimer,
    tcp: Tcp,
    sender: SendRequest<RequestBody>,
    /// `None` once HTTP has ended on it.
    connection: Option<http1::Connection<TokioIo<ReadToEnd>, RequestBody>>,
    /// What is left then: the transport, and the bytes that were read ahead.
    remains: Option<(Transport, Bytes)>,
    /// It passes wake-ups on only while a task waits, so those that the task causes go no further.
    woken: WakeFlag,
    is_uploading: Arc<AtomicBool>,
    /// Of the call that it carries, if that may be half-closed.
    leaving: Option<Leaving>,
}

/// A response extension: the upstream's connection after its 101.
#[derive(Clone)]
pub(crate) struct Switched(Arc<Mutex<Option<(Transport, Bytes)>>>);

impl Switched {
    /// The connection, and what the upstream has already sent on it.
    pub fn take(&self) -> Option<(Transport, Bytes)> {
        self.0.lock().ok()?.take()
    }
}

impl Http1Connection {
    pub async fn new(opened: Opened, home: ThreadId) -> Result<Box<Self>, ForwardError> {
        let Opened { transport, tcp, round_trip, .. } = opened;
        let (sender, connection) = http1::handshake(TokioIo::new(ReadToEnd(transport))).await?;
        Ok(Box::new(Self {
            home,
            idle: Idle::new(round_trip),
            tcp,
            silence: SilenceTimer::default(),
            sender,
            connection: Some(connection),
            remains: None,
            woken: WakeFlag::new(),
            is_uploading: Arc::default(),
            leaving: None,
        }))
    }

    /// Whether it is open and between calls.
    pub fn is_ready(&mut self) -> bool {
        self.drive();
        let is_half_closed = self.leaving.as_ref().is_some_and(|it| it.signal.was_sent());
        self.connection.is_some() && self.sender.is_ready() && !is_half_closed
    }

    /// Whether the system itself has had nothing from the server, not even a close. What
    /// [`is_ready`](Self::is_ready) knows is only as fresh as the thread that the socket wakes.
    pub fn is_quiet(&self) -> bool {
        self.tcp.is_quiet()
    }

    pub fn reset_on_close(&self) {
        self.tcp.reset_on_close();
    }

    /// Does all that the connection can do now. tokio's budget keeps that from being endless.
    fn drive(&mut self) {
        while let Some(mut cx) = self.woken.take() {
            // An error has been handed to the response or its body by now.
            let ended = self.connection.take_if(|it| it.poll_without_shutdown(&mut cx).is_ready());
            if let Some(parts) = ended.map(http1::Connection::into_parts) {
                self.remains = Some((parts.io.into_inner().0, parts.read_buf));
            }
        }
    }

    /// Drives the connection until it has produced what `poll` looks for.
    fn poll_for<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        loop {
            self.drive();
            if let Poll::Ready(found) = poll(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(found);
            }
            self.woken.pass_to(cx);
            if !self.woken.is_woken() {
                return Poll::Pending;
            }
        }
    }

    #[inline]
    fn half_close_if_wanted(&self, cx: &mut Context<'_>) {
        if let Some(leaving) = self.leaving.as_ref().filter(|_| !self.is_uploading.load(Relaxed)) {
            leaving.half_close_if_wanted(&self.tcp, cx);
        }
    }

    /// With no way to `keep` the connection, it asks the server to close it after the answer.
    pub fn send<K: Keep>(
        mut self: Box<Self>,
        mut request: Request<Body>,
        keep: Option<K>,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, Box<Unanswered>>> {
        let has_body = !request.body().is_end_stream();
        if has_body && request.body().size_hint().exact().is_none() {
            // Left to itself, hyper would drop such a body from a GET.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if keep.is_none() && !request.headers().contains_key(UPGRADE) {
            request.headers_mut().append(CONNECTION, HeaderValue::from_static("close"));
        }
        self.is_uploading.store(has_body, Relaxed);
        self.leaving = request.extensions().get().cloned();
        let is_uploading = has_body.then(|| self.is_uploading.clone());
        let sent =
            self.sender.try_send_request(request.map(|body| RequestBody { body, is_uploading }));
        // Its channel must not wait on tokio's budget, since it is polled with no waker.
        let mut sent = Box::pin(tokio::task::coop::unconstrained(sent));
        self.silence.end();
        async move {
            let answered = poll_fn(|cx| match self.poll_for(cx, |cx| sent.as_mut().poll(cx)) {
                Poll::Ready(answered) => Poll::Ready(Ok(answered)),
                Poll::Pending => {
                    self.half_close_if_wanted(cx);
                    self.silence.poll(patience, cx).map(|()| Err(Failure::Silent))
                }
            });
            match answered.await? {
                Ok(response) => Ok(self.respond(response, keep, patience)),
                Err(mut failed) => {
                    self.leaving.iter().for_each(Leaving::note_unanswered);
                    let unstarted = failed
                        .take_message()
                        .map(|unsent| Box::new(unsent.map(RequestBody::into_body)));
                    let error = ForwardError::from(failed.into_error());
                    if error.failure() == Failure::Upload {
                        Box::pin(self.see_out(patience)).await?;
                    }
                    Err(Box::new(Unanswered { error, unstarted }))
                }
            }
        }
    }

    /// The caller broke off its body, but the upstream may have started on the call. Ends the
    /// request as the caller did, and waits until the upstream answers or closes.
    async fn see_out(&mut self, patience: Duration) -> Result<(), Failure> {
        let Some((transport, _)) = &mut self.remains else { return Ok(()) };
        let ended = async {
            transport.shutdown().await?;
            transport.read_u8().await
        };
        tokio::time::timeout(patience, ended).await.map(drop).map_err(|_| Failure::Silent)
    }

    fn respond(
        mut self: Box<Self>,
        mut response: Response<Incoming>,
        keep: Option<impl Keep>,
        patience: Duration,
    ) -> Response<Body> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            if let Some(remains) = self.remains.take() {
                response.extensions_mut().insert(Switched(Arc::new(Mutex::new(Some(remains)))));
            }
            return response.map(|_| Body::empty());
        }
        self.silence.end();
        let driver = if self.is_uploading.load(Relaxed) {
            // The upload must go on even while nobody reads the answer.
            let driven = poll_fn(move |cx| self.poll_for(cx, |_| Poll::<()>::Pending));
            Driver::Task { silence: SilenceTimer::default(), _task: UploadTask::spawn(driven) }
        } else {
            let is_sized = response.body().size_hint().exact().is_some();
            self.idle.note_answer(response.status(), response.headers(), is_sized);
            Driver::Reader(self, keep)
        };
        response.map(|incoming| Download::body(incoming, driver, patience))
    }
}

/// A request's body, which says when hyper has finished with it.
struct RequestBody {
    body: Body,
    is_uploading: Option<Arc<AtomicBool>>,
}

impl RequestBody {
    fn into_body(mut self) -> Body {
        std::mem::replace(&mut self.body, Body::empty())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(is_uploading) = &self.is_uploading {
            is_uploading.store(false, Relaxed);
        }
    }
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

//! An HTTP/1.1 connection that is driven by whichever task is using it.
//!
//! hyper expects a connection to have a task of its own, which costs each call several trips
//! through the scheduler. Here the connection is polled in line, under a waker that remembers
//! whether there is anything to poll for.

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
use http::{HeaderValue, Request, Response, StatusCode, header::TRANSFER_ENCODING};
use hyper::{
    body::{Body as _, Incoming, SizeHint},
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    Unanswered, Unstarted,
    download::{Download, Source},
    pool::{Pool, THREAD},
    transport::{ReadToEnd, Transport},
};
use crate::{
    Body, BoxError, ForwardError, body::Polled, failure::Failure, relay::Relay, silence::Silence,
};

pub(super) struct Link {
    /// The thread that its socket wakes.
    pub home: ThreadId,
    pub idle_for: Duration,
    pub silence: Silence,
    sender: SendRequest<Sending>,
    /// `None` once HTTP has ended on it.
    connection: Option<http1::Connection<TokioIo<ReadToEnd>, Sending>>,
    /// What is left then: the transport, and the bytes that were read ahead.
    remains: Option<(Transport, Bytes)>,
    /// It passes wake-ups on only while a task waits, so those that the task causes go no further.
    relay: Relay,
    is_uploading: Arc<AtomicBool>,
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

impl Link {
    pub async fn new(transport: Transport) -> Result<Box<Self>, ForwardError> {
        let (sender, connection) = http1::handshake(TokioIo::new(ReadToEnd(transport))).await?;
        Ok(Box::new(Self {
            home: THREAD.with(|id| *id),
            idle_for: Duration::ZERO,
            silence: Silence::default(),
            sender,
            connection: Some(connection),
            remains: None,
            relay: Relay::new(),
            is_uploading: Arc::default(),
        }))
    }

    /// Whether it is open and between calls.
    pub fn is_ready(&mut self) -> bool {
        self.drive();
        self.connection.is_some() && self.sender.is_ready()
    }

    /// Does all that the connection can do now. tokio's budget keeps that from being endless.
    fn drive(&mut self) {
        while let Some(mut cx) = self.relay.take() {
            // An error has been handed to the response or its body by now.
            let ended = self.connection.take_if(|it| it.poll_without_shutdown(&mut cx).is_ready());
            if let Some(parts) = ended.map(http1::Connection::into_parts) {
                self.remains = Some((parts.io.into_inner().0, parts.read_buf));
            }
        }
    }

    /// Drives the connection until it has produced what `poll` looks for.
    pub fn poll_for<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        loop {
            self.drive();
            if let Poll::Ready(found) = poll(&mut Context::from_waker(Waker::noop())) {
                return Poll::Ready(found);
            }
            self.relay.pass_to(cx);
            if !self.relay.is_woken() {
                return Poll::Pending;
            }
        }
    }

    pub fn send(
        mut self: Box<Self>,
        mut request: Request<Body>,
        pool: Arc<Pool>,
        patience: Duration,
    ) -> impl Future<Output = Result<Response<Body>, Box<Unanswered>>> {
        let has_body = !request.body().is_end_stream();
        if has_body && request.body().size_hint().exact().is_none() {
            // Left to itself, hyper would drop such a body from a GET.
            request.headers_mut().insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        self.is_uploading.store(has_body, Relaxed);
        let is_uploading = has_body.then(|| self.is_uploading.clone());
        let sent = self.sender.try_send_request(request.map(|body| Sending { body, is_uploading }));
        // Its channel must not wait on tokio's budget, since it is polled with no waker.
        let mut sent = Box::pin(tokio::task::coop::unconstrained(sent));
        self.silence.end();
        async move {
            let answered = poll_fn(|cx| match self.poll_for(cx, |cx| sent.as_mut().poll(cx)) {
                Poll::Ready(answered) => Poll::Ready(Ok(answered)),
                Poll::Pending => self.silence.poll(patience, cx).map(|()| Err(Failure::Silent)),
            });
            match answered.await? {
                Ok(response) => Ok(self.respond(response, pool, patience)),
                Err(mut failed) => {
                    let unsent = failed
                        .take_message()
                        .map(|unsent| Box::new(unsent.map(Sending::into_body)));
                    let error = ForwardError::from(failed.into_error());
                    if error.failure() == Failure::Upload {
                        Box::pin(self.see_out(patience)).await?;
                    }
                    Err(Box::new(Unanswered { error, unstarted: unsent.map(Unstarted::Request) }))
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
        pool: Arc<Pool>,
        patience: Duration,
    ) -> Response<Body> {
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            if let Some(remains) = self.remains.take() {
                response.extensions_mut().insert(Switched(Arc::new(Mutex::new(Some(remains)))));
            }
            return response.map(|_| Body::empty());
        }
        self.silence.end();
        let source = if self.is_uploading.load(Relaxed) {
            // The upload must go on even while nobody reads the answer.
            let driven = poll_fn(move |cx| self.poll_for(cx, |_| Poll::<()>::Pending));
            Source::task(tokio::spawn(driven).abort_handle())
        } else {
            Source::Link(self, pool)
        };
        response.map(|incoming| Download::body(incoming, source, patience))
    }
}

/// A request's body, which says when hyper has finished with it.
struct Sending {
    body: Body,
    is_uploading: Option<Arc<AtomicBool>>,
}

impl Sending {
    fn into_body(mut self) -> Body {
        std::mem::replace(&mut self.body, Body::empty())
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if let Some(is_uploading) = &self.is_uploading {
            is_uploading.store(false, Relaxed);
        }
    }
}

impl hyper::body::Body for Sending {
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

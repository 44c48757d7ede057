//! Sending a request's body on an HTTP/2 stream, with a copy in case the server refuses the stream.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::SendStream;
use hyper::body::{Body as _, Frame};

use super::liveness::ConnectionState;
use crate::{Body, BoxError};

/// A refusal comes within a round trip, and few servers let more than this be sent in the first.
const MOST_KEPT: usize = 1024 * 1024;

pub(super) struct Upload {
    body: Body,
    /// `None` once there is nothing more to send on it.
    stream: Option<SendStream<Bytes>>,
    /// Read from the body, and waiting for the server's window.
    next: Option<Bytes>,
    /// All that has been read from the body, while that may be needed again.
    kept: Option<VecDeque<Bytes>>,
    /// `None` once the call has been answered.
    unanswered: Option<UnansweredBytes>,
}

/// This call's part of [`ConnectionState::unanswered_bytes`].
struct UnansweredBytes(Arc<ConnectionState>, usize);

impl Drop for UnansweredBytes {
    fn drop(&mut self) {
        self.0.unanswered_bytes.fetch_sub(self.1, Relaxed);
    }
}

impl Upload {
    pub fn new(body: Body, stream: SendStream<Bytes>, state: Arc<ConnectionState>) -> Self {
        let stream = (!body.is_end_stream()).then_some(stream);
        let unanswered = Some(UnansweredBytes(state, 0));
        Self { body, stream, next: None, kept: Some(VecDeque::new()), unanswered }
    }

    /// Ready when there is no more to send. The error is that of the caller's body: a failure of
    /// the stream shows in its answer.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        let Some(mut stream) = self.stream.take() else { return Poll::Ready(Ok(())) };
        let sent = self.poll_send(&mut stream, cx);
        match sent {
            Poll::Pending => self.stream = Some(stream),
            Poll::Ready(Err(_)) => stream.send_reset(h2::Reason::CANCEL),
            Poll::Ready(Ok(())) => {}
        }
        sent
    }

    fn poll_send(
        &mut self,
        stream: &mut SendStream<Bytes>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), BoxError>> {
        while stream.poll_reset(cx).is_pending() {
            if self.next.is_some() && stream.capacity() == 0 {
                match ready!(stream.poll_capacity(cx)) {
                    Some(Ok(_)) => continue,
                    _ => break,
                }
            }
            if self.next.take().is_some_and(|data| stream.send_data(data, false).is_err()) {
                break;
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose()?;
            let _ = match frame.map(Frame::into_data) {
                Some(Ok(data)) => {
                    self.record(&data);
                    if !self.body.is_end_stream() {
                        // Only now, so that a call with nothing to send holds none of the window.
                        stream.reserve_capacity(data.len());
                        self.next = Some(data).filter(|data| !data.is_empty());
                        continue;
                    }
                    stream.send_data(data, true)
                }
                Some(Err(trailers)) => {
                    self.kept = None;
                    stream.send_trailers(trailers.into_trailers().unwrap_or_default())
                }
                None => stream.send_data(Bytes::new(), true),
            };
            break;
        }
        Poll::Ready(Ok(()))
    }

    fn record(&mut self, data: &Bytes) {
        let Some(UnansweredBytes(state, bytes)) = &mut self.unanswered else { return };
        // No more than this is ever on its way at once.
        let counted = data.len().min((MOST_KEPT + 1).saturating_sub(*bytes));
        state.unanswered_bytes.fetch_add(counted, Relaxed);
        *bytes += counted;
        match &mut self.kept {
            Some(kept) if *bytes <= MOST_KEPT => kept.push_back(data.clone()),
            _ => self.kept = None,
        }
    }

    /// The server has begun its answer. Returns the upload if there is more to send.
    pub fn answered(self) -> Option<Self> {
        self.stream.is_some().then(|| Self { kept: None, unanswered: None, ..self })
    }

    /// The whole body again, unless too much of it has gone.
    pub fn rewind(self) -> Option<Body> {
        Some(Body::replayed(self.kept?, self.body))
    }
}

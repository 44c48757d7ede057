//! An answer's body, as it comes from an HTTP/2 upstream.

use std::{
    pin::Pin,
    sync::atomic::Ordering::Relaxed,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use h2::RecvStream;
use http::{Response, header::CONTENT_LENGTH};
use hyper::body::{Frame, SizeHint};
use tidegate_http::Unseen;

use super::StreamSlot;
use crate::{Body, BoxError, body::Polled, silence::SilenceTimer, upstream::attempt::UploadTask};

/// Dropping it before its end resets the stream.
pub(super) struct Download {
    stream: RecvStream,
    /// What `Content-Length` says is still to come.
    left: Option<u64>,
    /// `None` after its end.
    slot: Option<StreamSlot>,
    upload: Option<UploadTask>,
    silence: SilenceTimer,
    patience: Duration,
}

impl Download {
    /// `response`, whose body fails if the upstream says nothing for `patience`.
    pub fn wrap(
        response: Response<RecvStream>,
        slot: StreamSlot,
        upload: Option<UploadTask>,
        patience: Duration,
    ) -> Response<Body> {
        let stated = response.headers().get(CONTENT_LENGTH);
        let left = stated.and_then(|length| length.to_str().ok()?.parse().ok());
        response.map(|stream| {
            let (slot, silence) = (Some(slot), SilenceTimer::default());
            let mut this = Self { stream, left, slot, upload, silence, patience };
            if this.stream.is_end_stream() {
                this.end();
                return Body::empty();
            }
            Body::boxed(this)
        })
    }

    /// A server may read on after it has answered. One that wants no more resets the stream.
    fn end(&mut self) {
        self.slot = None;
        self.upload.take().into_iter().for_each(UploadTask::detach);
    }

    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        let Some(data) = ready!(self.stream.poll_data(cx)).transpose()? else {
            return self.stream.poll_trailers(cx).map_ok(|trailers| trailers.map(Frame::trailers));
        };
        // It fails only on a stream that has ended.
        let _ = self.stream.flow_control().release_capacity(data.len());
        self.left = self.left.map(|left| left.saturating_sub(data.len() as u64));
        Poll::Ready(Ok(Some(Frame::data(data))))
    }
}

impl hyper::body::Body for Download {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        if this.slot.is_none() {
            return Poll::Ready(None);
        }
        let Poll::Ready(frame) = this.poll_next(cx) else {
            return this.silence.poll(this.patience, cx).map(|()| Some(Err(Unseen.into())));
        };
        this.silence.end();
        let frame = frame.map_err(|error| -> BoxError {
            let is_dead = this.slot.take().is_some_and(|slot| slot.state.is_dead.load(Relaxed));
            if is_dead { Unseen.into() } else { error.into() }
        })?;
        if !frame.as_ref().is_some_and(Frame::is_data) || this.stream.is_end_stream() {
            this.end();
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}

//! A request's body, as it comes from the caller.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::FutureExt;
use http::{Request, Version, header::EXPECT};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use tidegate_http::Wire;
use tokio::{runtime::Handle, time::timeout};

use super::activity::Activity;
use crate::{Body, body::Polled, silence::SilenceTimer};

/// Bounds on reading an unwanted body, for a client that writes it all before it reads.
pub(super) const UNWANTED: (Duration, u64) = (Duration::from_secs(10), 64 * 1024 * 1024);
/// Reading this much of one costs less than a new connection does.
const WORTH_A_CONNECTION: u64 = 64 * 1024;

/// A body that fails if its caller stalls, and does not spoil the answer if it is dropped.
pub(super) struct Upload {
    /// `None` after its end.
    incoming: Option<Incoming>,
    activity: Arc<Activity>,
    if_dropped: Discard,
    silence: SilenceTimer,
    stall_timeout: Duration,
}

/// Whether to read the rest of a body that nobody wants.
#[derive(Clone, Copy)]
enum Discard {
    /// It has not been asked for, or is gRPC's and may have no end.
    Never,
    /// On HTTP/1.1, to get to the connection's next request.
    IfSmall,
    /// On HTTP/2, where the other way is a reset, on which curl throws the answer away.
    Always,
}

impl Upload {
    pub(super) fn wrap(
        request: Request<Incoming>,
        activity: &Arc<Activity>,
        stall_timeout: Duration,
    ) -> Request<Body> {
        let has_body = !request.body().is_end_stream();
        activity.has_unread_body.store(has_body, Relaxed);
        if !has_body {
            return request.map(|_| Body::empty());
        }
        let is_grpc = Wire::of(request.headers()) == Wire::Grpc;
        activity.awaits_body.store(!is_grpc, Relaxed);
        let if_dropped = match request.version() {
            _ if is_grpc => Discard::Never,
            Version::HTTP_2 => Discard::Always,
            _ if request.headers().contains_key(EXPECT) => Discard::Never,
            _ => Discard::IfSmall,
        };
        let (activity, silence) = (activity.clone(), SilenceTimer::default());
        request.map(|body| {
            Body::boxed(Self { incoming: Some(body), activity, if_dropped, silence, stall_timeout })
        })
    }
}

impl hyper::body::Body for Upload {
    type Data = bytes::Bytes;
    type Error = crate::BoxError;

    fn is_end_stream(&self) -> bool {
        self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> hyper::body::SizeHint {
        self.incoming.as_ref().map_or(hyper::body::SizeHint::with_exact(0), Incoming::size_hint)
    }

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        self.get_mut().poll_next(cx)
    }
}

impl Upload {
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Polled {
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut *incoming).poll_frame(cx) else {
            ready!(self.silence.poll(self.stall_timeout, cx));
            let is_stall = self.activity.awaits_body.load(Relaxed);
            return if is_stall {
                Poll::Ready(Some(Err("it stalled".into())))
            } else {
                Poll::Pending
            };
        };
        self.silence.end();
        let is_last = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || incoming.is_end_stream(),
            Some(Err(_)) => {
                self.activity.has_broken_body.store(true, Relaxed);
                false
            }
            None => true,
        };
        if is_last {
            self.incoming = None;
            self.activity.has_unread_body.store(false, Relaxed);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut rest) = self.incoming.take() else { return };
        let is_small = rest.size_hint().exact().is_some_and(|left| left <= WORTH_A_CONNECTION);
        if let (Discard::Never, _) | (Discard::IfSmall, false) = (self.if_dropped, is_small) {
            return;
        }
        self.activity.has_unread_body.store(false, Relaxed);
        // Most small bodies came with their head, and need no task.
        drop(rest.frame().now_or_never());
        if !rest.is_end_stream()
            && let Ok(runtime) = Handle::try_current()
        {
            let (time, bytes) = UNWANTED;
            let mut rest = Limited::new(rest, bytes as usize);
            // The connection is not between calls until this is over.
            let activity = self.activity.clone();
            activity.open_call();
            runtime.spawn(async move {
                let _ =
                    timeout(time, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
                activity.close_call();
            });
        }
    }
}

//! A request's body, as it comes from the caller.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
};

use http::{Request, Version, header::EXPECT};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tidegate_http::Wire;
use tokio::runtime::Handle;

use super::activity::Activity;
use crate::proxy::{Body, body::Polled};

/// Reading this much of an unwanted body costs less than a new connection does.
const WORTH_DISCARDING: u64 = 64 * 1024;

/// A body that notes when it is waited for, and leaves its connection usable if it can.
pub(in crate::proxy) struct Upload {
    /// `None` after its end.
    incoming: Option<Incoming>,
    activity: Arc<Activity>,
    /// Whether the rest comes unasked, and stands before the connection's next request.
    is_in_the_way: bool,
}

impl Upload {
    pub(super) fn wrap(request: Request<Incoming>, activity: &Arc<Activity>) -> Request<Body> {
        let has_body = !request.body().is_end_stream();
        activity.has_unread_body.store(has_body, Relaxed);
        if !has_body {
            return request.map(|_| Body::empty());
        }
        let headers = request.headers();
        activity.awaits_body.store(Wire::of(headers) != Wire::Grpc, Relaxed);
        let is_in_the_way = request.version() < Version::HTTP_2 && !headers.contains_key(EXPECT);
        let activity = activity.clone();
        request.map(|body| Body::upload(Self { incoming: Some(body), activity, is_in_the_way }))
    }

    pub fn incoming(&self) -> Option<&Incoming> {
        self.incoming.as_ref()
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        let Poll::Ready(frame) = Pin::new(&mut *incoming).poll_frame(cx) else {
            self.activity.sender.begin();
            return Poll::Pending;
        };
        self.activity.sender.end();
        let is_last = match &frame {
            Some(Ok(frame)) => frame.is_trailers() || incoming.is_end_stream(),
            Some(Err(_)) => false,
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
        let Some(left) = self.incoming.as_ref().map(Incoming::size_hint) else { return };
        if self.is_in_the_way && left.exact().is_some_and(|left| left <= WORTH_DISCARDING) {
            // Most small bodies came with their head, and need no task.
            drop(self.poll_frame(&mut Context::from_waker(Waker::noop())));
            if let Some(mut rest) = self.incoming.take()
                && let Ok(runtime) = Handle::try_current()
            {
                self.activity.has_unread_body.store(false, Relaxed);
                runtime.spawn(async move { while let Some(Ok(_)) = rest.frame().await {} });
            }
        }
        self.activity.sender.end();
    }
}

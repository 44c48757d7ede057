//! A response's body, as it comes from the upstream.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use hyper::body::{Body as _, Incoming};
use tidegate_http::Unseen;
use tokio::task::AbortHandle;

use super::{http1::Link, http2::Lease, pool::Pool};
use crate::{Body, body::Polled, silence::Silence};

/// Dropping it before its end closes the connection or resets the stream.
pub(crate) struct Download {
    incoming: Incoming,
    /// `None` after its end.
    source: Option<Source>,
    patience: Duration,
}

/// What feeds a download.
pub(super) enum Source {
    /// A connection that the reader drives, and that goes back to this pool.
    Link(Box<Link>, Arc<Pool>),
    /// A connection with a task of its own, and what to drop when the call is over.
    Task(Box<(Silence, Claim)>),
}

#[allow(dead_code, reason = "they are held to be dropped")]
pub(super) enum Claim {
    Lease(Lease),
    Task(AbortOnDrop),
}

pub(super) struct AbortOnDrop(AbortHandle);

impl Drop for AbortOnDrop {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Source {
    pub fn lease(lease: Lease) -> Self {
        Self::Task(Box::new((Silence::default(), Claim::Lease(lease))))
    }

    pub fn task(task: AbortHandle) -> Self {
        Self::Task(Box::new((Silence::default(), Claim::Task(AbortOnDrop(task)))))
    }
}

impl Download {
    /// `incoming`, which fails if the upstream says nothing for `patience`.
    pub(super) fn body(incoming: Incoming, source: Source, patience: Duration) -> Body {
        let mut download = Self { incoming, source: Some(source), patience };
        if download.incoming.is_end_stream() {
            download.end();
        }
        Body::download(download)
    }

    pub fn incoming(&self) -> &Incoming {
        &self.incoming
    }

    /// Before the last frame is handed on, so that the call that takes over the permit finds the
    /// connection in the pool.
    fn end(&mut self) {
        if let Some(Source::Link(link, pool)) = self.source.take() {
            pool.put(link);
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut self.incoming).poll_frame(cx);
        let (polled, silence) = match &mut self.source {
            Some(Source::Link(link, _)) => (link.poll_for(cx, next), &mut link.silence),
            Some(Source::Task(task)) => (next(cx), &mut task.0),
            None => return Poll::Ready(None),
        };
        let Poll::Ready(frame) = polled else {
            return silence.poll(self.patience, cx).map(|()| Some(Err(Unseen.into())));
        };
        silence.end();
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !self.incoming.is_end_stream() => {}
            Some(Err(_)) => self.source = None,
            _ => self.end(),
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }
}

//! An answer's body, as it comes from an HTTP/1.1 upstream.

use std::{
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body as _, Incoming, SizeHint};
use tidegate_http::Unseen;

use super::{Http1Connection, Keep};
use crate::{Body, BoxError, body::Polled, silence::SilenceTimer, upstream::attempt::UploadTask};

/// Dropping it before its end closes the connection.
pub(super) struct Download<K> {
    incoming: Incoming,
    /// `None` after its end.
    driver: Option<Driver<K>>,
    patience: Duration,
}

/// Who polls the connection.
pub(super) enum Driver<K> {
    /// The body's reader does. At the end the connection is kept, if there is a way to keep it.
    Reader(Box<Http1Connection>, Option<K>),
    /// The task that is still sending the request does.
    Task { silence: SilenceTimer, _task: UploadTask },
}

impl<K: Keep> Download<K> {
    /// `incoming`, which fails if the upstream says nothing for `patience`.
    pub fn body(incoming: Incoming, driver: Driver<K>, patience: Duration) -> Body {
        let mut download = Self { incoming, driver: Some(driver), patience };
        if download.incoming.is_end_stream() {
            download.end();
            return Body::empty();
        }
        Body::boxed(download)
    }

    /// Before the last frame is handed on, so that the call that takes over the permit finds the
    /// connection in the pool.
    fn end(&mut self) {
        if let Some(Driver::Reader(connection, Some(keep))) = self.driver.take() {
            keep(connection);
        }
    }
}

impl<K: Keep> hyper::body::Body for Download<K> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut this.incoming).poll_frame(cx);
        let (polled, silence) = match &mut this.driver {
            Some(Driver::Reader(connection, _)) => {
                connection.half_close_if_wanted(cx);
                (connection.poll_for(cx, next), &mut connection.silence)
            }
            Some(Driver::Task { silence, .. }) => (next(cx), silence),
            None => return Poll::Ready(None),
        };
        let Poll::Ready(frame) = polled else {
            return silence.poll(this.patience, cx).map(|()| Some(Err(Unseen.into())));
        };
        silence.end();
        match &frame {
            Some(Ok(frame)) if frame.is_data() && !this.incoming.is_end_stream() => {}
            Some(Err(_)) => this.driver = None,
            _ => this.end(),
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

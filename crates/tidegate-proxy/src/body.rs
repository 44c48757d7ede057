//! The one body type of requests and responses.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use hyper::body::{Frame, SizeHint};

use crate::memory::Charge;

/// Any error.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What polling a body gives.
pub(crate) type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

/// The body of a request or response on its way through the proxy.
pub struct Body(Kind);

enum Kind {
    Whole(Bytes),
    Streamed(UnsyncBoxBody<Bytes, BoxError>, Option<Counter>),
}

/// Counts what has been read of a body as being held by its reader.
struct Counter {
    charge: Arc<Charge>,
    read: usize,
}

impl Body {
    /// No body.
    pub fn empty() -> Self {
        Bytes::new().into()
    }

    /// Any other body.
    pub fn boxed<B>(body: B) -> Self
    where
        B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Kind::Streamed(body.map_err(Into::into).boxed_unsync(), None))
    }

    /// A caller's body. Whoever reads it is taken to keep what it reads, so that goes on `charge`,
    /// and the body fails when there is no room.
    pub(crate) fn counted<B>(body: B, charge: Arc<Charge>) -> Self
    where
        B: hyper::body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
    {
        Self(Kind::Streamed(body.boxed_unsync(), Some(Counter { charge, read: 0 })))
    }

    /// What was read of a body `again`, and then the `rest` of it.
    pub(crate) fn replayed(again: VecDeque<Bytes>, rest: Self) -> Self {
        Self::boxed(ReplayBody { again, rest })
    }

    /// Its bytes, if it is all in memory.
    pub(crate) fn as_whole(&self) -> Option<&Bytes> {
        if let Kind::Whole(bytes) = &self.0 { Some(bytes) } else { None }
    }

    /// For a reader that passes each piece on, and keeps none.
    pub(crate) fn stop_counting(&mut self) {
        if let Kind::Streamed(_, counter) = &mut self.0 {
            *counter = None;
        }
    }
}

impl From<Bytes> for Body {
    fn from(bytes: Bytes) -> Self {
        Self(Kind::Whole(bytes))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut self.get_mut().0 {
            Kind::Whole(bytes) if bytes.is_empty() => Poll::Ready(None),
            Kind::Whole(bytes) => Poll::Ready(Some(Ok(Frame::data(std::mem::take(bytes))))),
            Kind::Streamed(body, None) => Pin::new(body).poll_frame(cx),
            Kind::Streamed(body, Some(Counter { charge, read })) => {
                let frame = ready!(Pin::new(&mut *body).poll_frame(cx)).transpose()?;
                *read += frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
                // A buffer that is still growing may be twice what is in it.
                let held = if body.is_end_stream() { *read } else { *read * 2 };
                if !charge.try_set(held) {
                    return Poll::Ready(Some(Err("there is no memory for it".into())));
                }
                Poll::Ready(frame.map(Ok))
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(bytes) => bytes.is_empty(),
            Kind::Streamed(body, _) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Kind::Streamed(body, _) => body.size_hint(),
        }
    }
}

struct ReplayBody {
    again: VecDeque<Bytes>,
    rest: Body,
}

impl hyper::body::Body for ReplayBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match self.again.pop_front() {
            Some(data) => Poll::Ready(Some(Ok(Frame::data(data)))),
            None => Pin::new(&mut self.rest).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.again.is_empty() && self.rest.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let again = self.again.iter().map(|data| data.len() as u64).sum::<u64>();
        let rest = self.rest.size_hint().exact();
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(again + rest))
    }
}

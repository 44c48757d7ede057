//! A copy of a request, from which it can be sent again while its body streams.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::Request;
use hyper::body::{Frame, SizeHint};

use crate::{Body, BoxError, body::Polled};

/// The most of a streamed body that is kept. Each running call may hold this much.
const MOST_KEPT: usize = 1024 * 1024;

pub(super) struct Recording {
    head: Request<()>,
    body: BodyCopy,
}

enum BodyCopy {
    Whole(Bytes),
    Streamed(RecordedBody),
}

/// A body that keeps what it gives out. Clones share it.
#[derive(Clone)]
struct RecordedBody(Arc<Mutex<Progress>>);

struct Progress {
    /// `None` once it has been taken for another attempt.
    rest: Option<Body>,
    /// All that has been given out and its length, while that may be sent again.
    kept: Option<(VecDeque<Bytes>, usize)>,
}

impl Recording {
    /// Copies the head, and leaves in `request` a body that is copied as it is read.
    pub fn of(request: &mut Request<Body>) -> Self {
        let (head, mut body) = std::mem::replace(request, Request::new(Body::empty())).into_parts();
        let copy = match body.as_whole() {
            Some(bytes) => BodyCopy::Whole(bytes.clone()),
            None => {
                // The limit bounds these copies, and an admitted call is not to fail for memory.
                body.stop_counting();
                let progress = Progress { rest: Some(body), kept: Some(Default::default()) };
                let recorded = RecordedBody(Arc::new(Mutex::new(progress)));
                body = Body::boxed(recorded.clone());
                BodyCopy::Streamed(recorded)
            }
        };
        let this = Self { head: Request::from_parts(head.clone(), ()), body: copy };
        *request = Request::from_parts(head, body);
        this
    }

    /// The request again, unless too much of its body has gone.
    pub fn rewind(self) -> Option<Box<Request<Body>>> {
        let body = match self.body {
            BodyCopy::Whole(bytes) => bytes.into(),
            BodyCopy::Streamed(recorded) => {
                let mut progress = recorded.progress();
                Body::replayed(progress.kept.take()?.0, progress.rest.take()?)
            }
        };
        Some(Box::new(self.head.map(|()| body)))
    }
}

impl RecordedBody {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

impl hyper::body::Body for RecordedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        // With the recording gone, the answer has come and nothing will be sent again.
        let is_wanted = Arc::strong_count(&self.0) > 1;
        let Progress { rest, kept } = &mut *self.progress();
        let Some(rest) = rest else {
            return Poll::Ready(Some(Err("the body went to another member".into())));
        };
        let Some(frame) = ready!(Pin::new(rest).poll_frame(cx)) else { return Poll::Ready(None) };
        match (frame.as_ref().ok().and_then(Frame::data_ref), kept.as_mut()) {
            (Some(data), Some((pieces, length)))
                if is_wanted && *length + data.len() <= MOST_KEPT =>
            {
                *length += data.len();
                pieces.push_back(data.clone());
            }
            _ => *kept = None,
        }
        Poll::Ready(Some(frame))
    }

    fn is_end_stream(&self) -> bool {
        self.progress().rest.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.progress().rest.as_ref().map_or_else(SizeHint::new, Body::size_hint)
    }
}

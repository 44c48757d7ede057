//! A request's body that can be sent again, if an HTTP/2 server says that it ignored the first try.

use std::{
    collections::VecDeque,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};

use crate::{Body, BoxError, body::Polled};

/// A refusal comes within a round trip, and few servers let more than this be sent in the first.
const MOST_KEPT: usize = 1024 * 1024;

/// A body that keeps what it gives out. Clones share it.
#[derive(Clone)]
pub(super) struct Tape(Arc<Mutex<Reel>>);

struct Reel {
    /// What to give out before the rest.
    again: VecDeque<Bytes>,
    /// `None` once it has been taken for another try.
    rest: Option<Body>,
    /// All that has been given out and its length, while that may be needed.
    kept: Option<(VecDeque<Bytes>, usize)>,
    is_broken: bool,
}

impl Tape {
    fn new(again: VecDeque<Bytes>, rest: Body, is_recording: bool) -> Self {
        let kept = is_recording.then(Default::default);
        Self(Arc::new(Mutex::new(Reel { again, rest: Some(rest), kept, is_broken: false })))
    }

    /// Puts a tape of `body` in its place.
    pub fn record(body: &mut Body) -> Self {
        let tape = Self::new(VecDeque::new(), std::mem::replace(body, Body::empty()), true);
        *body = Body::boxed(tape.clone());
        tape
    }

    fn reel(&self) -> MutexGuard<'_, Reel> {
        self.0.lock().expect("nothing panics under this lock")
    }

    /// Whether the caller's body ended in an error.
    pub fn is_broken(&self) -> bool {
        self.reel().is_broken
    }

    pub fn stop_recording(&self) {
        self.reel().kept = None;
    }

    /// The whole body again, unless too much of it has gone.
    pub fn rewind(&self) -> Option<Body> {
        let mut reel = self.reel();
        let (kept, _) = reel.kept.take()?;
        Some(Body::boxed(Self::new(kept, reel.rest.take()?, false)))
    }
}

impl hyper::body::Body for Tape {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let reel = &mut *self.reel();
        if let Some(data) = reel.again.pop_front() {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let Some(rest) = &mut reel.rest else {
            return Poll::Ready(Some(Err("the body went to another try".into())));
        };
        let Some(frame) = ready!(Pin::new(rest).poll_frame(cx)) else { return Poll::Ready(None) };
        reel.is_broken = frame.is_err();
        match (frame.as_ref().ok().and_then(Frame::data_ref), &mut reel.kept) {
            (Some(data), Some((kept, length))) if *length + data.len() <= MOST_KEPT => {
                *length += data.len();
                kept.push_back(data.clone());
            }
            _ => reel.kept = None,
        }
        Poll::Ready(Some(frame))
    }

    fn is_end_stream(&self) -> bool {
        let reel = self.reel();
        reel.again.is_empty() && reel.rest.as_ref().is_some_and(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let reel = self.reel();
        let again = reel.again.iter().map(|data| data.len() as u64).sum::<u64>();
        let rest = reel.rest.as_ref().and_then(|rest| rest.size_hint().exact());
        rest.map_or_else(SizeHint::new, |rest| SizeHint::with_exact(again + rest))
    }
}

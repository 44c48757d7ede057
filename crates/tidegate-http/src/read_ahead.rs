//! Looking at the start of a body without taking it from its reader.

use std::{
    collections::VecDeque,
    fmt,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::{task::coop::consume_budget, time::timeout};

/// A body that a task can take over when its reader leaves.
///
/// The bodies of hyper, axum, tonic and reqwest all are. Pin any other in a box.
pub trait Payload: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static {}

impl<B: Body<Data = Bytes, Error: Send> + Send + Unpin + 'static> Payload for B {}

/// What polling a body of type `B`, or one that wraps it, gives.
pub(crate) type PolledFrame<B> = Poll<Option<Result<Frame<Bytes>, <B as Body>::Error>>>;

/// A body whose start may have been read already. It gives that start again, and then the rest.
pub struct ReadAhead<B: Payload> {
    rest: B,
    /// Boxed, as it would swell every response and few are read ahead.
    start: Option<Box<Start<B::Error>>>,
}

struct Start<E> {
    frames: VecDeque<Result<Frame<Bytes>, E>>,
    /// Whether the body ended within these frames, after which it must not be polled.
    is_whole: bool,
}

impl<B: Payload> ReadAhead<B> {
    #[inline]
    pub(crate) fn new(body: B) -> Self {
        Self { rest: body, start: None }
    }

    /// Reads until the body ends, `bytes` have come or `time` has passed, and returns a copy.
    pub(crate) async fn read(&mut self, bytes: usize, time: Duration) -> Vec<u8> {
        let start = self.start.insert(Box::new(Start { frames: VecDeque::new(), is_whole: false }));
        let (rest, mut copy) = (&mut self.rest, Vec::new());
        let reading = async {
            while copy.len() < bytes && !start.is_whole && !rest.is_end_stream() {
                // A body that is always ready must not keep the timer from being looked at.
                consume_budget().await;
                let frame = poll_fn(|cx| Pin::new(&mut *rest).poll_frame(cx)).await;
                match frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref()) {
                    Some(data) if data.is_empty() => continue,
                    Some(data) => copy.extend(data.iter().take(bytes - copy.len())),
                    None => start.is_whole = true,
                }
                start.frames.extend(frame);
            }
        };
        let _ = timeout(time, reading).await;
        copy
    }
}

impl<B: Payload> Body for ReadAhead<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<B> {
        let this = self.get_mut();
        match &mut this.start {
            Some(start) if start.is_whole || !start.frames.is_empty() => {
                Poll::Ready(start.frames.pop_front())
            }
            _ => Pin::new(&mut this.rest).poll_frame(cx),
        }
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.start {
            Some(start) => start.frames.is_empty() && (start.is_whole || self.rest.is_end_stream()),
            None => self.rest.is_end_stream(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let mut hint = self.rest.size_hint();
        if let Some(start) = &self.start {
            let data = start.frames.iter().flatten().filter_map(Frame::data_ref);
            let read: u64 = data.map(|data| data.len() as u64).sum();
            hint.upper().into_iter().for_each(|upper| hint.set_upper(upper.saturating_add(read)));
            hint.set_lower(hint.lower().saturating_add(read));
        }
        hint
    }
}

impl<B: Payload> fmt::Debug for ReadAhead<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadAhead").finish_non_exhaustive()
    }
}

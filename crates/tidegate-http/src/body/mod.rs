//! The response body, which holds the permit until it ends.

mod unread;

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Response, header::CONTENT_LENGTH};
use http_body::{Body, Frame, SizeHint};
use tidegate::{Permit, Reason, Signal};

pub(crate) use self::unread::Unread;
use crate::{
    Payload, ReadAhead, Unseen,
    feedback::{is_clients_timeout, signal_of_trailers},
    model_call::{self, Metered},
    pace::Pace,
    read_ahead::PolledFrame,
};

/// Who made a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// The service behind the layer.
    Service,
    /// The layer: the gate refused the call.
    Rejected(Reason),
    /// The layer: the call's deadline passed while it ran.
    DeadlinePassed,
    /// The layer: a timeout header could not be read.
    BadTimeout,
    /// The layer: [`Gate::shutdown`](tidegate::Gate::shutdown) aborted the handler.
    Aborted,
}

/// The body of a response that came through a [`GateLayer`](crate::GateLayer).
///
/// It returns the call's permit when it ends or fails. Dropping it before that is how the layer
/// learns that the caller has left.
pub struct GateBody<B: Payload> {
    source: Source<B>,
    held: Option<Held>,
}

enum Source<B: Payload> {
    Service(ReadAhead<B>),
    Own(Bytes, Origin),
}

/// A permit whose response is under way.
pub(crate) struct Held {
    pub permit: Permit,
    pub model: Option<Box<Metered>>,
    /// `None` after a 101: a handshake's time says nothing of the dependency's capacity.
    signal: Option<Signal>,
    /// The bytes to come, or more than ever will if that is not known. hyper drops a body that has
    /// reached its `Content-Length` without polling it to its end.
    left: u64,
    pub pace: Pace,
    /// Whether a silence may mean that the server has nothing to do, as in a subscription or an
    /// answer whose length was known. Otherwise it is taken to be working.
    pub may_be_idle: bool,
    /// Once its caller has left, an error may be that leaving's own doing.
    pub is_abandoned: bool,
}

impl Held {
    #[inline]
    pub fn new(
        permit: Permit,
        model: Option<Box<Metered>>,
        signal: Signal,
        response: &Response<impl Body>,
        may_be_idle: bool,
    ) -> Self {
        let stated = || response.headers().get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok();
        let left = response.body().size_hint().exact().or_else(stated);
        Self {
            permit,
            model,
            signal: Some(signal),
            left: left.unwrap_or(u64::MAX),
            pace: Pace::default(),
            may_be_idle: may_be_idle || left.is_some(),
            is_abandoned: false,
        }
    }

    pub fn upgraded(permit: Permit) -> Self {
        Self {
            permit,
            model: None,
            signal: None,
            left: 0,
            pace: Pace::default(),
            may_be_idle: true,
            is_abandoned: false,
        }
    }

    pub fn was_half_closed(&self) -> bool {
        self.model.as_ref().is_some_and(|model| model.was_half_closed())
    }

    /// Takes note of what `body` gave, and says whether that was its end.
    #[inline]
    fn ends_with<B: Body>(
        &mut self,
        next: Option<&Result<Frame<Bytes>, B::Error>>,
        body: &B,
    ) -> bool {
        if let Some(model) = &mut self.model
            && let Some(data) = next.and_then(|next| next.as_ref().ok()?.data_ref())
        {
            model.meter.read_body(data);
        }
        let ending = match next {
            None => None,
            Some(Err(_)) => Some(Signal::Failed),
            Some(Ok(frame)) => match frame.data_ref() {
                Some(data) if !body.is_end_stream() => {
                    self.left = self.left.saturating_sub(data.len() as u64);
                    self.pace.tick();
                    return false;
                }
                _ => frame.trailers_ref().and_then(signal_of_trailers),
            },
        };
        if self.signal == Some(Signal::Success) {
            self.signal = ending.or(self.signal);
        }
        true
    }
}

impl<B: Payload> GateBody<B> {
    /// Wraps a body that holds no permit, for a route that bypasses the layer.
    #[inline]
    pub fn ungated(body: B) -> Self {
        Self::new(ReadAhead::new(body), None)
    }

    #[inline]
    pub(crate) fn new(body: ReadAhead<B>, held: Option<Held>) -> Self {
        Self { source: Source::Service(body), held }
    }

    pub(crate) fn own(bytes: Bytes, origin: Origin) -> Self {
        Self { source: Source::Own(bytes, origin), held: None }
    }

    /// Whether the service answered, or the layer did and why.
    pub fn origin(&self) -> Origin {
        match self.source {
            Source::Service(_) => Origin::Service,
            Source::Own(_, origin) => origin,
        }
    }

    /// Takes the permit, if the body still has it, and with it the duty to return it.
    ///
    /// A 101 response has its permit until its body is dropped, so a tunnel can take it from there.
    pub fn take_permit(&mut self) -> Option<Permit> {
        self.held.take().map(|held| held.permit)
    }

    #[inline(always)]
    fn release(&mut self) {
        if let Some(Held { permit, model, signal: Some(signal), .. }) = self.held.take() {
            model_call::report(permit, model, signal);
        }
    }

    /// Whether the work behind it has yet to be seen to end.
    pub(crate) fn is_under_way(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.left > 0)
    }

    /// Drops the service's body, which is its signal to stop, and keeps the permit.
    pub(crate) fn close(mut self) -> Option<Held> {
        self.held.take()
    }

    pub(crate) fn held(&mut self) -> Option<&mut Held> {
        self.held.as_mut()
    }
}

/// A body that is all in memory and holds no permit.
impl<B: Payload> From<Bytes> for GateBody<B> {
    fn from(bytes: Bytes) -> Self {
        Self::own(bytes, Origin::Service)
    }
}

impl<B: Payload> Default for GateBody<B> {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl<B: Payload> Body for GateBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> PolledFrame<B> {
        let this = self.get_mut();
        let body = match &mut this.source {
            Source::Service(body) => body,
            Source::Own(bytes, _) => {
                let rest = Some(std::mem::take(bytes)).filter(|rest| !rest.is_empty());
                return Poll::Ready(rest.map(|rest| Ok(Frame::data(rest))));
            }
        };
        let Some(held) = &mut this.held else { return Pin::new(body).poll_frame(cx) };
        // Marked as over while it is polled: a panic then ends the call instead of abandoning it.
        let before = (std::mem::take(&mut held.left), held.signal.take());
        let polled = Pin::new(&mut *body).poll_frame(cx);
        (held.left, held.signal) = before;
        match &polled {
            Poll::Ready(Some(Err(error))) if Unseen::is(error) => {
                if let Some(permit) = this.take_permit() {
                    permit.release_unseen();
                }
            }
            Poll::Ready(Some(Err(error))) if is_clients_timeout(error) => {
                this.held.take().into_iter().for_each(unread::timed_out_body);
            }
            Poll::Ready(Some(Err(_))) if held.is_abandoned => {
                this.held.take().into_iter().for_each(unread::broken_body);
            }
            Poll::Ready(next) if held.ends_with(next.as_ref(), body) => this.release(),
            _ => {}
        }
        polled
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Service(body) => body.is_end_stream(),
            Source::Own(bytes, _) => bytes.is_empty(),
        }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Service(body) => body.size_hint(),
            Source::Own(bytes, _) => SizeHint::with_exact(bytes.len() as u64),
        }
    }
}

impl<B: Payload> Drop for GateBody<B> {
    #[inline]
    fn drop(&mut self) {
        if self.held.is_none() {
            return;
        }
        if self.is_under_way() {
            unread::abandon(Unread::new(std::mem::take(self)));
        } else {
            self.release();
        }
    }
}

impl<B: Payload> fmt::Debug for GateBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("GateBody").field("origin", &self.origin()))
            .field("permit", &self.held.as_ref().map(|held| &held.permit))
            .finish_non_exhaustive()
    }
}

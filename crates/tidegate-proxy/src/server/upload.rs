//! A request's body, as it comes from the caller.

use std::{
    pin::Pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Version, header::EXPECT, request::Parts};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};
use tidegate_http::Wire;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout},
};

use super::{ServerOptions, activity::Activity};
use crate::{BoxError, body::Polled, memory::Charge, silence::SilenceTimer};

/// The most of a waiting HTTP/2 call's body that is read ahead.
pub(super) const STREAM_WINDOW: u32 = 128 * 1024;
/// Bounds on reading an unwanted body, for a client that writes it all before it reads.
pub(super) const UNWANTED: (Duration, u64) = (Duration::from_secs(10), 64 * 1024 * 1024);
/// Reading this much of one costs less than a new connection does.
const WORTH_A_CONNECTION: u64 = 64 * 1024;
/// The memory of the task that reads one, and of its stream.
const DISCARDING_TASK: usize = 4 * 1024;

/// A body that fails if its caller stalls or trickles, and does not spoil the answer if it is dropped.
pub(super) struct Upload {
    /// `None` after its end.
    incoming: Option<Incoming>,
    /// Read from `incoming` already.
    first: Option<Result<Frame<Bytes>, BoxError>>,
    /// For what h2 may have read ahead of our reader. `None` over HTTP/1.1.
    read_ahead: Option<Charge>,
    activity: Arc<Activity>,
    if_dropped: Discard,
    patience: Patience,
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

/// How much longer a caller may keep us waiting. Waiting uses it up, and each byte earns back the
/// time that it would take at `min_upload_rate`, up to `stall_timeout`.
struct Patience {
    left: Duration,
    most: Duration,
    bytes_a_second: u64,
    waiting_since: Option<Instant>,
    timer: SilenceTimer,
}

impl Patience {
    fn poll_used_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.waiting_since.get_or_insert_with(Instant::now);
        self.timer.poll(self.left, cx)
    }

    fn note_received(&mut self, bytes: usize) {
        self.timer.end();
        let waited = self.waiting_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        let earned = (bytes as u64 * 1_000_000).checked_div(self.bytes_a_second);
        let earned = earned.map_or(self.most, Duration::from_micros);
        self.left = self.left.saturating_sub(waited).saturating_add(earned).min(self.most);
    }
}

impl Upload {
    /// The body that follows `head`, which must not be empty.
    pub fn new(
        head: &Parts,
        incoming: Incoming,
        activity: &Arc<Activity>,
        options: &ServerOptions,
    ) -> Self {
        let is_grpc = Wire::of(&head.headers) == Wire::Grpc;
        activity.awaits_body.store(!is_grpc, Relaxed);
        let if_dropped = match head.version {
            _ if is_grpc => Discard::Never,
            Version::HTTP_2 => Discard::Always,
            _ if head.headers.contains_key(EXPECT) => Discard::Never,
            _ => Discard::IfSmall,
        };
        Self {
            incoming: Some(incoming),
            first: None,
            read_ahead: (head.version == Version::HTTP_2).then(|| Charge::new(&activity.account)),
            activity: activity.clone(),
            if_dropped,
            patience: Patience {
                left: options.stall_timeout,
                most: options.stall_timeout,
                bytes_a_second: options.min_upload_rate,
                waiting_since: None,
                timer: SilenceTimer::default(),
            },
        }
    }

    /// Whether there is memory for what the caller may send before anyone reads the body.
    pub fn allows_read_ahead(&mut self) -> bool {
        if self.read_ahead.is_none() {
            return true;
        }
        // gRPC states no length, but most of its bodies are one frame that came with the head.
        if self.size_hint().exact().is_none()
            && let Poll::Ready(first) = self.poll_incoming(&mut Context::from_waker(Waker::noop()))
        {
            self.first = first;
        }
        let first = self.first.iter().flatten().find_map(Frame::data_ref).map_or(0, Bytes::len);
        let bytes = first + self.still_to_come(STREAM_WINDOW);
        self.read_ahead.as_ref().is_some_and(|charge| charge.try_set(bytes))
    }

    fn still_to_come(&self, at_most: u32) -> usize {
        let stated = self.incoming.as_ref().map_or(Some(0), |body| body.size_hint().exact());
        stated.unwrap_or(u64::MAX).min(at_most.into()) as usize
    }

    fn poll_incoming(&mut self, cx: &mut Context<'_>) -> Polled {
        let Some(incoming) = &mut self.incoming else { return Poll::Ready(None) };
        let frame = std::task::ready!(Pin::new(&mut *incoming).poll_frame(cx));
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

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let polled =
            this.first.take().map_or_else(|| this.poll_incoming(cx), |it| Poll::Ready(Some(it)));
        if let Some(charge) = &this.read_ahead {
            // A reader that has been given a piece may not come back while the upstream is slow.
            // The window then fills, behind the pieces that wait to be written.
            charge.set(if polled.is_ready() { this.still_to_come(4 * STREAM_WINDOW) } else { 0 });
        }
        match &polled {
            Poll::Ready(frame) => {
                let data = frame.iter().flatten().find_map(Frame::data_ref);
                this.patience.note_received(data.map_or(0, Bytes::len));
            }
            Poll::Pending if !this.activity.awaits_body.load(Relaxed) => {}
            Poll::Pending => {
                let too_slow = "it stalled, or came more slowly than min_upload_rate";
                return this.patience.poll_used_up(cx).map(|()| Some(Err(too_slow.into())));
            }
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.first.is_none() && self.incoming.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match (&self.first, &self.incoming) {
            (Some(_), _) => SizeHint::new(),
            (None, Some(incoming)) => incoming.size_hint(),
            (None, None) => SizeHint::with_exact(0),
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(mut rest) = self.incoming.take() else { return };
        let is_small = rest.size_hint().exact().is_some_and(|left| left <= WORTH_A_CONNECTION);
        if let (Discard::Never, _) | (Discard::IfSmall, false) = (self.if_dropped, is_small) {
            return;
        }
        // Most small bodies came with their head, and need no task.
        drop(rest.frame().now_or_never());
        if !rest.is_end_stream() {
            self.read_ahead = None;
            let charge = Charge::new(&self.activity.account);
            let (true, Ok(runtime)) = (charge.try_set(DISCARDING_TASK), Handle::try_current())
            else {
                return;
            };
            let (time, bytes) = UNWANTED;
            let mut rest = Limited::new(rest, bytes as usize);
            // The connection is not between calls until this is over.
            let activity = self.activity.clone();
            activity.open_call();
            runtime.spawn(async move {
                let _ =
                    timeout(time, async { while let Some(Ok(_)) = rest.frame().await {} }).await;
                activity.close_call();
                drop(charge);
            });
        }
        self.activity.has_unread_body.store(false, Relaxed);
    }
}

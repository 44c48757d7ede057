//! What an answer teaches the gate: a signal for its limit, and perhaps a pause.

use std::{any::Any, error::Error, fmt, time::Duration};

use http::{HeaderMap, Response, StatusCode};
use tidegate::{Permit, Signal};

use crate::{
    Wire, retry_hint,
    wire::{GRPC_STATUS, code},
};

/// The pause after a 429 that gives no usable hint. Long enough that a dependency which keeps
/// refusing sees a few calls a second, and short enough that one stray 429 costs little.
const BACK_OFF: Duration = Duration::from_millis(250);

/// How a dependency's refusals pause the gate.
///
/// A 429 pauses the call's key, or the gate if the call has none, for as long as its
/// [hint](retry_hint) says or else for 250 ms. So does gRPC's `RESOURCE_EXHAUSTED`, but only with a
/// hint, since it can also mean that one message was too large. The answer itself passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pauses {
    /// Not a `Duration`: this rides in every call's future.
    max_pause_ms: u32,
    on_503: bool,
}

impl Pauses {
    /// Pauses on a 429, for at most 60 s.
    pub const fn new() -> Self {
        // The window of a per-minute quota.
        Self { max_pause_ms: 60_000, on_503: false }
    }

    /// The longest pause, whatever a hint says. Zero turns pauses off.
    pub fn max_pause(self, max_pause: Duration) -> Self {
        Self { max_pause_ms: max_pause.as_millis().try_into().unwrap_or(u32::MAX), ..self }
    }

    /// Whether a 503 or gRPC `UNAVAILABLE` that has a hint pauses the whole gate. It is off by
    /// default, because one caller's bad request could then stop everyone's.
    pub const fn on_503(self, on_503: bool) -> Self {
        Self { on_503, ..self }
    }

    /// Pauses the gate of `permit`, or its key, if the answer with this `head` calls for that.
    #[doc(hidden)]
    pub fn apply(self, status: StatusCode, headers: &HeaderMap, permit: &Permit) {
        let hint = || retry_hint(headers).filter(|hint| !hint.is_zero());
        let max_pause = Duration::from_millis(self.max_pause_ms.into());
        let capped = |pause: Option<Duration>| {
            pause.map(|pause| pause.min(max_pause)).filter(|pause| !pause.is_zero())
        };
        let (key, gate) = match (status, grpc_status(headers)) {
            (StatusCode::TOO_MANY_REQUESTS, _) => (hint().or(Some(BACK_OFF)), None),
            (_, Some(code::RESOURCE_EXHAUSTED)) => (hint(), None),
            (StatusCode::SERVICE_UNAVAILABLE, _) | (_, Some(code::UNAVAILABLE)) if self.on_503 => {
                (None, hint())
            }
            _ => return,
        };
        if let Some(pause) = capped(key) {
            permit.pause_key_for(pause);
        }
        if let Some(pause) = capped(gate) {
            permit.pause_gate_for(pause);
        }
    }
}

impl Default for Pauses {
    fn default() -> Self {
        Self::new()
    }
}

/// How a service says that it gave up on work that may still be running: as an extension of its
/// response or, in a `Box<dyn Error + Send + Sync>`, as the error of its body.
///
/// The permit returns at once, and is counted in [`tidegate::Stats::released_unseen`].
#[derive(Clone, Copy, Debug)]
pub struct Unseen;

impl Unseen {
    pub(crate) fn is(error: &dyn Any) -> bool {
        error.downcast_ref::<Box<dyn Error + Send + Sync>>().is_some_and(|error| error.is::<Self>())
    }
}

impl fmt::Display for Unseen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("gave up on a call that may still be running")
    }
}

impl Error for Unseen {}

/// Whether a body failed because the client that reads it stopped waiting.
pub(crate) fn is_clients_timeout(_error: &dyn Any) -> bool {
    #[cfg(feature = "reqwest")]
    if let Some(error) = _error.downcast_ref::<reqwest::Error>() {
        return error.is_timeout();
    }
    false
}

/// How the call went, as far as its head tells. A [`Signal`] among its extensions overrides that.
#[inline]
pub fn signal_of_head<B>(response: &Response<B>) -> Signal {
    if let Some(signal) = response.extensions().get() {
        return *signal;
    }
    match response.status().as_u16() {
        429 | 503 | 504 => Signal::Overloaded,
        // Errors are often quick, and their times would teach a latency that real work cannot meet.
        400.. => Signal::Failed,
        _ if Wire::of(response.headers()) == Wire::Http => Signal::Success,
        _ => signal_of_trailers(response.headers()).unwrap_or(Signal::Success),
    }
}

/// The outcome of a gRPC call, which comes under HTTP 200.
pub(crate) fn signal_of_trailers(trailers: &HeaderMap) -> Option<Signal> {
    Some(match grpc_status(trailers)? {
        code::OK => Signal::Success,
        code::RESOURCE_EXHAUSTED | code::UNAVAILABLE | code::DEADLINE_EXCEEDED => {
            Signal::Overloaded
        }
        _ => Signal::Failed,
    })
}

fn grpc_status(headers: &HeaderMap) -> Option<&str> {
    headers.get(GRPC_STATUS)?.to_str().ok()
}

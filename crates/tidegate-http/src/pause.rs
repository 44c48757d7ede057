//! Pausing a gate when its dependency says to slow down.

use std::time::Duration;

use http::{HeaderMap, Response, StatusCode};
use tidegate::{Permit, Signal};
use tidegate_llm::RefusalBody;

use crate::{
    Payload,
    feedback::{OVERLOADED, grpc_status, signal_of_head},
    hints::{retry_hint, says_slow_down, stated_wait},
    read_ahead::ReadAhead,
    wire::code,
};

/// The pause after a 429 that gives no usable hint. Long enough that a dependency which keeps
/// refusing sees a few calls a second, and short enough that one stray 429 costs little.
const BACK_OFF: Duration = Duration::from_millis(250);

/// The most of a 429's body that is read for a hint. Gemini's, the longest, are under 2 KiB.
const BODY_BYTES: usize = 16 * 1024;
/// How long that body is waited for. It is written with its head, so this allows for a lost packet.
const BODY_WAIT: Duration = Duration::from_millis(500);

/// How a dependency's refusals pause the gate.
///
/// A 429 pauses the call's key, or the gate if the call has none, for as long as its
/// [headers](retry_hint) or its body say, or else for 250 ms. One for spent credit or for a call
/// that is larger than the whole quota pauses nobody. A 403 or gRPC's `RESOURCE_EXHAUSTED` counts as
/// a 429 only with a hint, since both have other meanings. The answer itself passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pauses {
    max_pause: Duration,
    on_503: bool,
}

impl Pauses {
    /// Pauses on a 429, for at most 60 s.
    pub const fn new() -> Self {
        // The window of a per-minute quota.
        Self { max_pause: Duration::from_secs(60), on_503: false }
    }

    /// The longest pause, whatever a hint says. Zero turns pauses off.
    pub const fn max_pause(self, max_pause: Duration) -> Self {
        Self { max_pause, ..self }
    }

    /// Whether a 503, a 529 or gRPC's `UNAVAILABLE` that has a hint pauses the whole gate. It is off
    /// by default, because one caller's bad request could then stop everyone's.
    pub const fn on_503(self, on_503: bool) -> Self {
        Self { on_503, ..self }
    }

    /// Leaves among a response's extensions the [`Pause`] that it calls for, if any, or
    /// [`Signal::Failed`] if it is a 429 that no wait will help.
    ///
    /// It reads up to 16 KiB of a 429's body, for up to 500 ms, and the body that it returns begins
    /// with that again. The layer and the middleware call this themselves.
    pub async fn inspect<B: Payload>(self, response: Response<B>) -> Response<ReadAhead<B>> {
        let mut response = response.map(ReadAhead::new);
        if signal_of_head(&response) != Signal::Overloaded {
            return response;
        }
        let mut start = Vec::new();
        if response.status() == StatusCode::TOO_MANY_REQUESTS {
            start = response.body_mut().read(BODY_BYTES, BODY_WAIT).await;
        }
        self.inspect_read(&mut response, &start);
        response
    }

    /// As [`inspect`](Self::inspect), for a caller that has itself read the `start` of a 429's body.
    pub fn inspect_read<B>(self, response: &mut Response<B>, start: &[u8]) {
        if signal_of_head(response) != Signal::Overloaded {
            return;
        }
        let is_429 = response.status() == StatusCode::TOO_MANY_REQUESTS;
        let in_body = match is_429.then(|| RefusalBody::read(start, response.headers())).flatten() {
            Some(RefusalBody::Permanent) => {
                response.extensions_mut().insert(Signal::Failed);
                return;
            }
            Some(RefusalBody::Wait(wait)) => Some(wait),
            None => None,
        };
        if let Some(pause) = self.pause(response.status(), response.headers(), in_body) {
            response.extensions_mut().insert(pause);
        }
    }

    fn pause(
        self,
        status: StatusCode,
        headers: &HeaderMap,
        in_body: Option<Duration>,
    ) -> Option<Pause> {
        let hint = stated_wait(headers).or(in_body).or_else(|| retry_hint(headers));
        let hint = hint.filter(|hint| !hint.is_zero());
        let (length, is_for_gate) = match (status, grpc_status(headers)) {
            (StatusCode::TOO_MANY_REQUESTS, _) => (hint.unwrap_or(BACK_OFF), false),
            (StatusCode::FORBIDDEN, _) if says_slow_down(headers) => {
                (hint.unwrap_or(BACK_OFF), false)
            }
            (_, Some(code::RESOURCE_EXHAUSTED)) => (hint?, false),
            (_, Some(code::UNAVAILABLE)) if self.on_503 => (hint?, true),
            _ if self.on_503 && matches!(status.as_u16(), 503 | OVERLOADED) => (hint?, true),
            _ => return None,
        };
        let length = length.min(self.max_pause);
        (!length.is_zero()).then_some(Pause { length, is_for_gate })
    }
}

impl Default for Pauses {
    fn default() -> Self {
        Self::new()
    }
}

/// A pause that a response calls for. [`Pauses::inspect`] leaves it among the response's extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pause {
    length: Duration,
    is_for_gate: bool,
}

impl Pause {
    /// Whether it is for every call, and not only for those with the refused call's key.
    pub fn is_for_gate(&self) -> bool {
        self.is_for_gate
    }

    /// How long it lasts.
    pub fn length(&self) -> Duration {
        self.length
    }

    /// Takes the pause out of `response`, if it has one, and puts it in force at the gate of `permit`.
    ///
    /// Do this before the permit returns, or the next waiter will run into the same refusal.
    #[inline]
    pub fn apply<B>(response: &mut Response<B>, permit: &Permit) {
        match response.extensions_mut().remove() {
            Some(Self { length, is_for_gate: true }) => permit.pause_gate_for(length),
            Some(Self { length, is_for_gate: false }) => permit.pause_key_for(length),
            None => {}
        }
    }
}

//! What an answer says of its call: how it went, and whether its work has ended.

use std::{any::Any, error::Error, fmt, iter::successors, time::Duration};

use http::{HeaderMap, Response};
use tidegate::Signal;

use crate::{Wire, header::GRPC_STATUS, hints::says_slow_down, wire::code};

/// The status with which Anthropic says that it is overloaded.
pub(crate) const OVERLOADED: u16 = 529;

/// gRPC's statuses for a call that was itself wrong: `INVALID_ARGUMENT`, `NOT_FOUND`,
/// `ALREADY_EXISTS`, `PERMISSION_DENIED`, `FAILED_PRECONDITION`, `OUT_OF_RANGE`, `UNIMPLEMENTED` and
/// `UNAUTHENTICATED`.
const CALLERS_MISTAKES: [&str; 8] = ["3", "5", "6", "7", "9", "11", "12", "16"];

/// How a service says that it has waited as long as it should for work that never ended: as an
/// extension of its response or, in a `Box<dyn Error + Send + Sync>`, as the error of its body.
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

/// A response extension by which a service says that it answered without seeing its work end, as
/// after a timeout of its own.
///
/// The slot is then held for as long as such calls last: see [`tidegate::Permit::hold_unseen`].
#[derive(Clone, Copy, Debug)]
pub struct StillRunning;

impl StillRunning {
    /// What to make of a connection that closed with no answer, this long after the call was sent.
    ///
    /// Within a second the server has refused the call, or its close has crossed the call on the
    /// wire. Later it had the call, and what closed may only have been a hop on the way.
    pub fn if_lost_after(lasted: Duration) -> Option<Self> {
        (lasted >= Duration::from_secs(1)).then_some(Self)
    }
}

/// Whether a service failed because tower's or tokio's timeout dropped its work.
pub(crate) fn is_services_timeout(error: &dyn Any) -> bool {
    use tokio::time::error::Elapsed;
    let boxed = error.downcast_ref::<Box<dyn Error + Send + Sync>>();
    let mut causes = successors(boxed.map(|it| &**it as &dyn Error), |cause| (*cause).source());
    error.is::<Elapsed>()
        || causes.any(|cause| cause.is::<tower::timeout::error::Elapsed>() || cause.is::<Elapsed>())
}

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
        429 | 503 | 504 | OVERLOADED => Signal::Overloaded,
        403 if says_slow_down(response.headers()) => Signal::Overloaded,
        // Errors are often quick, and their times would teach a latency that real work cannot meet.
        408 | 500.. => Signal::Failed,
        400.. => Signal::Invalid,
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
        status if CALLERS_MISTAKES.contains(&status) => Signal::Invalid,
        _ => Signal::Failed,
    })
}

pub(crate) fn grpc_status(headers: &HeaderMap) -> Option<&str> {
    headers.get(GRPC_STATUS)?.to_str().ok()
}

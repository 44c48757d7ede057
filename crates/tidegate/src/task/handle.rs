//! A spawned call's handle, and the ways in which a call can fail to give its value.

use std::{
    any::Any,
    fmt,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
};

use tokio::task::JoinHandle;

use crate::{Rejected, holders::ListedTask, job::Job};

/// A panic in a gated task.
#[derive(Clone)]
pub struct Panic(Arc<(String, AtomicBool)>);

impl Panic {
    pub(super) fn new(payload: &(dyn Any + Send)) -> Self {
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or(payload.downcast_ref::<String>().map(String::as_str));
        Self(Arc::new((text.unwrap_or("(not text)").to_owned(), AtomicBool::new(false))))
    }

    /// What it panicked with.
    pub fn message(&self) -> &str {
        &self.0.0
    }

    /// Whether the task's handle has given it to anyone.
    pub(super) fn was_seen(&self) -> bool {
        self.0.1.load(Relaxed)
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.message()).finish()
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the call panicked: {}", self.message())
    }
}

impl std::error::Error for Panic {}

/// Why a gated call gave no value.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum CallError {
    /// The gate refused it, and it never started.
    Rejected(Rejected),
    /// It panicked.
    Panicked(Panic),
    /// It was aborted, or its runtime shut down.
    Cancelled,
    /// Its deadline passed while it ran. The gate's `on_abandon` says what became of it.
    DeadlinePassed,
}

impl From<Rejected> for CallError {
    fn from(rejected: Rejected) -> Self {
        Self::Rejected(rejected)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejected) => rejected.fmt(f),
            Self::Panicked(panic) => panic.fmt(f),
            Self::Cancelled => f.write_str("the call was cancelled"),
            Self::DeadlinePassed => f.write_str("the call's deadline passed while it ran"),
        }
    }
}

impl std::error::Error for CallError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Rejected(rejected) => Some(rejected),
            Self::Panicked(panic) => Some(panic),
            Self::Cancelled | Self::DeadlinePassed => None,
        }
    }
}

/// A refusal has its usual form, a passed deadline is a 504, a cancelled call a 503 and a panic a 500.
#[cfg(feature = "axum")]
impl axum_core::response::IntoResponse for CallError {
    fn into_response(self) -> axum_core::response::Response {
        use http::StatusCode;
        use tidegate_core::problem::{self, ErrorForm};
        let (status, detail) = match self {
            Self::Rejected(rejected) => return rejected.into_response(),
            // A panic's message is not for the client.
            Self::Panicked(_) => (StatusCode::INTERNAL_SERVER_ERROR, "the call panicked".into()),
            Self::Cancelled => (StatusCode::SERVICE_UNAVAILABLE, self.to_string()),
            Self::DeadlinePassed => (StatusCode::GATEWAY_TIMEOUT, self.to_string()),
        };
        problem::error(status, &detail, ErrorForm::Object).map(Into::into)
    }
}

/// A running call that owns its permit. Await it for the call's value.
///
/// Dropping the handle never frees the permit. It means that the caller has left, and the gate's
/// [`on_abandon`](crate::Builder::on_abandon) applies: by default the call runs to its end.
#[must_use = "dropping it abandons the call; `detach` lets the call run on"]
pub struct Task<T> {
    pub(super) job: Arc<Job>,
    pub(super) join: JoinHandle<Result<T, CallError>>,
    /// Whether dropping the handle abandons the call.
    pub(super) awaited: bool,
}

impl<T> Task<T> {
    /// Stops the call at its next `.await`. The permit returns once the call has been dropped. A
    /// blocking closure that has started cannot be stopped.
    pub fn abort(&self) {
        self.job.abort();
    }

    /// Lets the call run to its end with nobody waiting for it. That is not abandoning it.
    pub fn detach(mut self) {
        self.awaited = false;
        self.job.detach();
    }

    /// Whether the call has ended.
    pub fn is_finished(&self) -> bool {
        self.join.is_finished()
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, CallError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = ready!(Pin::new(&mut self.join).poll(cx)).unwrap_or(Err(CallError::Cancelled));
        self.awaited = false;
        if let Err(CallError::Panicked(panic)) = &result {
            panic.0.1.store(true, Relaxed);
        }
        Poll::Ready(result)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        if self.awaited {
            self.job.abandon(None);
        }
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("gate", &self.job.gate.name)
            .field("started_at", self.job.location())
            .finish()
    }
}

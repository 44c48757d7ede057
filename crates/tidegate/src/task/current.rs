//! What a gated task can know and say about itself.

use std::{fmt, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{Signal, job::Job};

/// The gated task that this code runs in. Outside one it has no deadline, and reports go nowhere,
/// so a function need not know how it was called.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), tidegate::CallError> {
/// use std::time::Duration;
///
/// let gate = tidegate::Gate::new(4);
/// let request = gate.request().timeout(Duration::from_secs(2));
/// let left = request.call(async { tidegate::current().time_left() }).await?;
/// assert_eq!(left, Some(Duration::from_secs(2)));
/// # Ok(()) }
/// ```
pub fn current() -> Current {
    Current(crate::job::current())
}

/// A gated task's view of itself. See [`current`].
#[derive(Clone)]
pub struct Current(Option<Arc<Job>>);

impl Current {
    /// When its caller stops waiting for it.
    pub fn deadline(&self) -> Option<Instant> {
        self.0.as_ref()?.deadline()
    }

    /// The deadline that the calls it makes inherit: a little before its own.
    pub fn deadline_for_child(&self) -> Option<Instant> {
        self.0.as_ref()?.deadline_for_child()
    }

    /// The time until its deadline: what to pass on as the timeout of a remote call.
    pub fn time_left(&self) -> Option<Duration> {
        Some(self.deadline()?.saturating_duration_since(Instant::now()))
    }

    /// Whether its caller has stopped waiting for it. Work that can stop cleanly may then do so.
    pub fn has_caller_left(&self) -> bool {
        self.0.as_ref().is_some_and(|job| job.has_caller_left())
    }

    /// Says how the call went. The slot is still held until the task ends.
    ///
    /// Without this, [`run`](crate::Gate::run) and a fan-out report [`Signal::Success`] for an `Ok`
    /// and [`Signal::Failed`] for an `Err`. Any other task reports nothing, unless it panics or is
    /// aborted, which is `Failed`.
    pub fn report(&self, signal: Signal) {
        self.0.iter().for_each(|job| job.report(signal));
    }

    /// As [`Permit::settle`](crate::Permit::settle).
    pub fn settle(&self, actual: u64) {
        self.0.iter().for_each(|job| job.settle(actual));
    }

    /// As [`Permit::lease_lost`](crate::Permit::lease_lost).
    pub fn lease_lost(&self) -> bool {
        self.0.as_ref().is_some_and(|job| job.lease_lost())
    }
}

impl fmt::Debug for Current {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gate = self.0.as_ref().map(|job| &job.gate.name);
        f.debug_struct("Current")
            .field("gate", &gate)
            .field("time_left", &self.time_left())
            .finish()
    }
}

//! Ending a gate in good order.

use std::time::Duration;

use tokio::time::timeout;

use crate::gate::Gate;

/// An aborted task is gone at its next poll. One that is not gone by now is blocking its thread.
const TIME_TO_ABORT: Duration = Duration::from_secs(1);

/// What [`Gate::shutdown`] found. Running calls are counted by weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shutdown {
    /// The waiters that were refused.
    pub refused: usize,
    /// The calls that ended within the grace.
    pub finished: usize,
    /// The calls that ended once aborted.
    pub aborted: usize,
    /// The calls that could not be stopped: blocking closures, permits held outside a task, and
    /// work that cannot be seen. They still hold their slots.
    pub still_running: usize,
}

impl Gate {
    /// [`close`](Self::close)s the gate, gives running calls `grace` to end, and aborts the tasks
    /// that are left, those of the gates within it included. It then waits up to a second for them
    /// to be gone.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the gate stays closed. Dropped within the grace, it has aborted nothing.
    pub async fn shutdown(&self, grace: Duration) -> Shutdown {
        let core = self.core();
        let (refused, running) = {
            let mut engine = core.lock();
            let before = engine.stats(core.level);
            engine.close(core.level);
            (before.queued, before.in_flight)
        };
        let in_flight = || core.lock_untimed().in_flight(core.level);

        let _ = timeout(grace, self.idle()).await;
        let late = in_flight();
        if core.holders.abort_tasks() {
            let _ = timeout(TIME_TO_ABORT, self.idle()).await;
        }
        let still_running = in_flight();

        let (finished, aborted) =
            (running.saturating_sub(late), late.saturating_sub(still_running));
        tracing::info!(gate = ?self.name(), refused, finished, aborted, still_running, "shut down");
        Shutdown { refused, finished, aborted, still_running }
    }
}

//! A process's part in one shared gate.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::sync_channel,
    },
    time::Duration,
};

use tokio::sync::{mpsc, oneshot, watch};

use crate::status::{State, Status};

/// Asks a gate's drivers to give idle slots back. Each drops it once it has, or has failed to.
pub(crate) type GiveBack = Arc<dyn Send + Sync>;

/// The drivers' end of a [`Replica`].
pub(crate) struct Requests {
    pub received: mpsc::UnboundedReceiver<GiveBack>,
    /// Whether any key has a driver, and so may hold slots of its own.
    pub has_keys: Arc<AtomicBool>,
}

/// The longest that leaving holds a program up. What it could not give back lapses later.
const LONGEST_GOODBYE: Duration = Duration::from_secs(1);

/// This process's part in a shared gate, from [`Store::share`](crate::Store::share).
///
/// The gate stays shared until it is closed or dropped and its last call has ended, whatever
/// becomes of this handle. Keep the handle until the program ends all the same: dropping it gives
/// idle slots back at once, where a process that just exits leaves them to lapse. That blocks for
/// one round trip, and a second at most. [`leave`](Self::leave) does it without blocking.
#[must_use = "keep it until the program ends: dropping it is what gives the slots back on exit"]
pub struct Replica {
    status: watch::Receiver<Status>,
    requests: mpsc::UnboundedSender<GiveBack>,
    has_keys: Arc<AtomicBool>,
}

impl Replica {
    /// Returns the handle, and the requests that will be made through it.
    pub(crate) fn new(status: watch::Receiver<Status>) -> (Self, Requests) {
        let ((requests, received), has_keys) =
            (mpsc::unbounded_channel(), Arc::<AtomicBool>::default());
        (Self { status, requests, has_keys: has_keys.clone() }, Requests { received, has_keys })
    }

    /// What the replica last heard from the store.
    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// Waits until the store is granting slots: a round trip as a rule, a lease on a name's first
    /// use, and for as long as the store is unreachable. Calls need not wait for this.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn ready(&self) {
        // An error means that the gate is closed and there is nothing left to wait for.
        let _ = self.status.clone().wait_for(|status| status.state == State::Connected).await;
    }

    /// Gives back the slots that are not in use. If the gate has been closed and no call is
    /// running, the replica also stops counting as one.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is the same as dropping the handle.
    pub async fn leave(mut self) {
        let (done, waiting) = oneshot::channel::<()>();
        if self.requests.send(Arc::new(done)).is_ok() {
            let _ = tokio::time::timeout(LONGEST_GOODBYE, waiting).await;
        }
        // Leaves `drop` nobody to wait for.
        self.requests = mpsc::unbounded_channel().0;
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        let (done, waiting) = sync_channel::<()>(0);
        let holds_slots = self.status.borrow().leased > 0 || self.has_keys.load(Relaxed);
        if holds_slots && self.requests.send(Arc::new(done)).is_ok() {
            let _ = waiting.recv_timeout(LONGEST_GOODBYE);
        }
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replica").field(&self.status()).finish()
    }
}

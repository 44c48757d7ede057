//! How long a running call is watched once its caller has left.
//!
//! Seeing is better than guessing, so such a call and its permit move into a task that watches for
//! the end of the work. The gate's rule for unseen work says when the call counts as hung.

use std::time::Duration;

use tidegate::{Abandon, Permit};
use tokio::{runtime::Handle, time::Instant};

/// A silence shorter than this is no sign that a call is idle or hung.
pub(crate) const TELLING_SILENCE: Duration = Duration::from_secs(60);

/// How often a watched call is compared with the gate's other calls, whose lengths may change.
pub(crate) const LOOK_AGAIN: Duration = Duration::from_secs(5);

/// The bounds on watching a call whose caller has left.
#[derive(Clone, Copy)]
pub(crate) struct Watch {
    since: Instant,
    longest: Duration,
}

/// A call is watched no longer: it is hung, or the time for it is up.
pub(crate) struct GaveUp;

impl Watch {
    /// `None` if the gate says that the work stops with its caller.
    pub fn start(permit: &Permit) -> Option<Self> {
        (permit.on_abandon() != Abandon::Cancel)
            .then(|| Self { since: Instant::now(), longest: permit.call_timeout() })
    }

    /// The same for a call that may be a subscription, which would never be seen to end. It is
    /// watched for as long as its slot would have been held unseen.
    pub fn of_subscription(self, permit: &Permit) -> Self {
        let usual = self.since.elapsed() + permit.unseen_for().max(TELLING_SILENCE);
        Self { longest: self.longest.min(usual), ..self }
    }

    pub fn time_left(self) -> Duration {
        self.longest.saturating_sub(self.since.elapsed())
    }

    /// How long to wait for the call before asking this again.
    pub fn next_look(self, permit: &Permit) -> Result<Duration, GaveUp> {
        // A permit that a very busy gate did not time never ages, but it is as old as this watch.
        let untimed = self.since.elapsed().saturating_sub(permit.age());
        let wait = permit.hung_in().saturating_sub(untimed).min(self.time_left());
        if wait.is_zero() { Err(GaveUp) } else { Ok(wait.min(LOOK_AGAIN)) }
    }
}

/// Without a runtime nothing can drive the call, so it is dropped.
pub(crate) fn detach(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}

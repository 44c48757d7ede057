//! The gate's handle.

use std::{fmt, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use tidegate_core::{Event, Key, KeyRules, Rules, SettingError, Settings, Stats, nanos};

use crate::{
    holders::Holder,
    shared::{GateRef, Handle},
};

/// Decides which calls to a dependency run, which wait and which are refused.
///
/// Clones are handles to the same gate. It belongs to no runtime, so a `static` one can serve
/// several runtimes, any other executor and plain threads.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), tidegate::Rejected> {
/// let gate = tidegate::Gate::new(4);
/// let permit = gate.acquire().await?;
/// // Call the dependency here.
/// drop(permit);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Gate(pub(crate) Arc<Handle>);

impl Gate {
    #[inline]
    pub(crate) fn core(&self) -> &GateRef {
        &self.0
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        &self.core().name
    }

    /// Changes the limit. Running calls keep their permits, and nobody enters until there is room
    /// under the new limit.
    ///
    /// Calls heavier than it, waiters included, are refused as
    /// [`TooLarge`](crate::Reason::TooLarge). At zero every call is refused as
    /// [`Full`](crate::Reason::Full), with a hint; to hold calls instead, use
    /// [`pause_for`](Self::pause_for). On an adaptive gate this sets the maximum.
    pub fn set_limit(&self, limit: usize) {
        self.core().configure(|rules| rules.with_limit(limit));
        tracing::debug!(gate = ?self.name(), limit, "limit changed");
    }

    /// Replaces all the settings. Running and waiting calls are kept, waiters under the wait that
    /// they arrived with, and no rate is refilled.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`](crate::Builder::build), and then nothing has changed.
    pub fn apply(&self, settings: &Settings) -> Result<(), SettingError> {
        let rules = Rules::new(settings)?;
        self.core().configure(|_| rules);
        Ok(())
    }

    /// Replaces the table of keys that have a limit or rates of their own, which is
    /// [`Settings::key_rules`]. What a key runs and owes is kept.
    ///
    /// # Errors
    ///
    /// If a limit or a rate is zero, and then nothing has changed.
    pub fn set_key_rules(
        &self,
        rules: impl IntoIterator<Item = (Key, KeyRules)>,
    ) -> Result<(), SettingError> {
        let (table, mut outcome) = (rules.into_iter().collect(), Ok(()));
        self.core().configure(|old| {
            old.with_key_rules(table).unwrap_or_else(|error| {
                outcome = Err(error);
                old.clone()
            })
        });
        outcome
    }

    /// Counts this many slots as taken from now on, in place of any number given before. It is for
    /// calls that run at the dependency without this gate's permits, as under a gate that it replaces.
    pub fn withhold(&self, slots: usize) {
        let core = self.core();
        core.lock().withhold(core.level, slots);
    }

    /// The settings in force, as they were given: one that was left to its default is `None`.
    pub fn settings(&self) -> Settings {
        self.core().settings()
    }

    /// Admits nobody for this long. A longer pause already in force is kept.
    ///
    /// Waiters that cannot outlast it are refused at once. When it ends, one call starts, and the
    /// rest follow over a quarter of its length, or a second if that is less.
    pub fn pause_for(&self, length: Duration) {
        self.core().pause(None, length);
    }

    /// [`pause_for`](Self::pause_for) for the calls of one key. Other keys go on.
    pub fn pause_key_for(&self, key: impl Into<Key>, length: Duration) {
        self.core().pause(Some(key.into()), length);
    }

    /// Refuses all waiters and newcomers from now on, here and in the gates within this one.
    /// Running calls keep their permits.
    pub fn close(&self) {
        let core = self.core();
        core.lock().close(core.level);
        tracing::debug!(gate = ?self.name(), "closed");
    }

    /// Whether this gate, or one that it is within, has been closed.
    pub fn is_closed(&self) -> bool {
        let core = self.core();
        core.lock_untimed().is_closed(core.level)
    }

    /// Waits until no permit is held. Unless the gate is closed, another may be taken at once.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn idle(&self) {
        let core = self.core();
        poll_fn(|cx| {
            let mut engine = core.lock();
            if engine.watch_idle(core.level) {
                return Poll::Ready(());
            }
            engine.wake_on(Event::Idle(core.level), cx.waker());
            Poll::Pending
        })
        .await;
    }

    /// Tells the gate's [`breaker`](crate::Builder::breaker) what a health check has found. One that
    /// fails trips it, and one that passes lets the trial call go at once.
    pub fn note_health(&self, is_healthy: bool) {
        let core = self.core();
        core.lock().note_health(core.level, is_healthy);
    }

    /// How many calls are waiting, here and in the gates within this one.
    pub fn queued(&self) -> usize {
        let core = self.core();
        core.lock_untimed().queued(core.level)
    }

    /// Refuses up to `most` waiters as [`QueueFull`](crate::Reason::QueueFull), those that a full
    /// queue would give up first, and returns how many it refused. It is for a server that is
    /// running out of something that waiters hold, such as connections.
    pub fn refuse_waiters(&self, most: usize) -> usize {
        let core = self.core();
        core.lock().refuse_waiters(core.level, most)
    }

    /// Teaches the gate that a call of this [`kind`](crate::Request::kind) ended properly after
    /// `length`. It is for an end that is seen after the call's permit has gone back.
    pub fn note_length(&self, kind: impl Into<Key>, length: Duration) {
        let (core, kind) = (self.core(), kind.into());
        core.lock_untimed().note_length(core.level, Some(kind), nanos(length));
    }

    /// The gate's figures, all from one instant.
    pub fn stats(&self) -> Stats {
        let core = self.core();
        core.lock().stats(core.level)
    }

    /// This gate's running tasks and labelled permits, oldest first.
    pub fn holders(&self) -> Vec<Holder> {
        self.core().holders.list()
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats { name, limit, in_flight, queued, .. } = self.stats();
        (f.debug_struct("Gate").field("name", &name).field("limit", &limit))
            .field("in_flight", &in_flight)
            .field("queued", &queued)
            .finish_non_exhaustive()
    }
}

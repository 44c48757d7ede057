//! The gate's handle.

use std::{fmt, future::poll_fn, task::Poll, time::Duration};

use crate::{
    Builder, Holder, Key, Permit, Rejected, Request, SettingError, Settings, Stats, Turn,
    request::Terms, settings::Rules, shared::Core, sync::Arc, wait,
};

/// Decides which calls to a dependency run, which wait and which are refused.
///
/// Clones are handles to the same gate. It belongs to no runtime and has no background task, so a
/// `static` one can serve several runtimes and plain threads.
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
pub struct Gate(Arc<Handle>);

/// Counted apart from the core, so that the last handle can see to the permits that outlive it.
struct Handle(Arc<Core>);

impl Drop for Handle {
    fn drop(&mut self) {
        Core::orphan(&self.0);
    }
}

impl Gate {
    /// A gate named `default` that runs `limit` calls at once. Up to 1,024 more wait for up to 30 s.
    ///
    /// # Panics
    ///
    /// If `limit` is zero or over a billion. [`Gate::builder`] returns an error instead.
    #[track_caller]
    pub fn new(limit: usize) -> Self {
        match Self::builder("default").limit(limit).build() {
            Ok(gate) => gate,
            Err(error) => panic!("{error}"),
        }
    }

    /// Starts building a gate. Name it for the dependency: rejections, logs and metrics carry it.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    pub(crate) fn from_core(core: Core) -> Self {
        Self(Arc::new(Handle(Arc::new(core))))
    }

    #[inline]
    pub(crate) fn core(&self) -> &Arc<Core> {
        &self.0.0
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        &self.core().name
    }

    /// Takes a permit if one can be had now without passing anyone who is waiting for it.
    ///
    /// # Errors
    ///
    /// Says what stood in the way. It never waits, whatever the policy.
    #[inline]
    pub fn try_acquire(&self) -> Result<Permit, Rejected> {
        wait::try_acquire(self, &Terms::PLAIN)
    }

    /// Takes a permit, waiting for one as the policy allows.
    ///
    /// A wait that is bounded in time needs a tokio runtime with timers enabled.
    ///
    /// # Errors
    ///
    /// Says why the call was refused and when to come back.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place, and passes on a permit that it had been granted. A
    /// future that is kept but no longer polled keeps its place, and then its slot, until it is
    /// dropped. Others still end at their own deadlines.
    #[inline]
    pub fn acquire(&self) -> impl Future<Output = Result<Permit, Rejected>> + Unpin + '_ {
        wait::Acquire::new(self, &Terms::PLAIN)
    }

    /// [`acquire`](Self::acquire) for a plain thread. It needs no runtime, and would stall one: do
    /// not call it from async code.
    ///
    /// # Errors
    ///
    /// As for `acquire`.
    #[inline]
    pub fn acquire_blocking(&self) -> Result<Permit, Rejected> {
        wait::acquire_blocking(self, &Terms::PLAIN)
    }

    /// Takes a permit or a place in the queue before it returns, where [`acquire`](Self::acquire)
    /// does so when first polled. For code that must fix the order of calls and await them elsewhere.
    ///
    /// # Errors
    ///
    /// If the call is refused on arrival.
    #[inline]
    pub fn join(&self) -> Result<Turn, Rejected> {
        wait::join(self, &Terms::PLAIN)
    }

    /// Starts describing a call that has a weight, size, cost, key, priority or deadline.
    #[inline]
    pub fn request(&self) -> Request {
        Request::new(self.clone())
    }

    /// Changes the limit. Running calls keep their permits, and nobody enters until there is room
    /// under the new limit.
    ///
    /// Calls heavier than it, waiters included, are refused as
    /// [`TooLarge`](crate::Reason::TooLarge): at zero, that is every call. To hold calls instead,
    /// use [`pause_for`](Self::pause_for). On an adaptive gate this sets the maximum.
    pub fn set_limit(&self, limit: usize) {
        self.core().apply(|rules| rules.with_limit(limit));
        tracing::debug!(gate = ?self.name(), limit, "limit changed");
    }

    /// Replaces all the settings. Running and waiting calls are kept, waiters under the wait that
    /// they arrived with, and no rate is refilled.
    ///
    /// # Errors
    ///
    /// As for [`Builder::build`], and then nothing has changed.
    pub fn apply(&self, settings: &Settings) -> Result<(), SettingError> {
        let rules = Rules::new(settings)?;
        self.core().apply(|_| rules);
        Ok(())
    }

    /// Keeps this many slots free from now on, for calls that run under a gate which this one
    /// replaces. Not part of the stable API.
    #[doc(hidden)]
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
            if core.lock_untimed().poll_idle(core.level, cx.waker()) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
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

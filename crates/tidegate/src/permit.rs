//! The right to run.

use std::{borrow::Cow, fmt, panic::Location, sync::Weak, time::Duration};

use tokio::time::Instant;

use crate::{Settings, engine::Tally, fast::Claim, holders::Entry};

/// How a call went, as far as the dependency's capacity is concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// The dependency did the work. How long it took is worth learning from.
    Success,
    /// The dependency said that it has too much to do: a 429 or 503, say.
    Overloaded,
    /// The call failed for some other reason, which says nothing about capacity.
    Failed,
}

impl Signal {
    pub(crate) fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Success } else { Self::Failed }
    }
}

/// The right to run one call. Dropping it gives its slots back.
///
/// It is `'static` and `Send`, and may outlive every handle to its gate. Let the work own it: a
/// permit dropped while the dependency is still busy lets one call too many through.
#[must_use = "the slot is given back as soon as the permit is dropped"]
pub struct Permit(pub(crate) Claim);

impl Permit {
    /// Gives the slots back and says how the call went. An adaptive limit learns only from this.
    #[inline]
    pub fn report(self, signal: Signal) {
        self.0.report(signal);
    }

    /// Replaces the call's estimated [`cost`](crate::Request::cost) with what it really cost.
    ///
    /// An excess delays later calls, and a refund lets waiting ones start sooner.
    pub fn settle(&mut self, actual: u64) {
        let estimate = self.0.replace_cost(actual);
        let core = self.0.core();
        core.lock().settle(core.level, estimate, actual);
    }

    /// The slots that it holds.
    pub fn weight(&self) -> usize {
        self.0.hold().weight
    }

    /// Lists the permit in [`Gate::holders`](crate::Gate::holders) under this label.
    #[track_caller]
    pub fn label(&mut self, label: impl Into<Cow<'static, str>>) {
        self.list(label.into(), Location::caller());
    }

    pub(crate) fn list(&mut self, label: Cow<'static, str>, location: &'static Location<'static>) {
        let holders = &self.0.core().holders;
        match self.0.holder {
            Some(id) => holders.relabel(id, label),
            None => {
                let entry = Entry {
                    label: Some(label),
                    location,
                    weight: self.0.hold().weight,
                    since: Instant::now(),
                    job: Weak::new(),
                };
                self.0.holder = Some(holders.insert(entry));
            }
        }
    }

    /// Whether the store may since have given this permit's slots to another replica. Work that
    /// must never pass the limit should stop if so. Always false on a gate without a store.
    pub fn lease_lost(&self) -> bool {
        let core = self.0.core();
        core.lock().is_lease_lost(core.level, self.0.hold())
    }

    /// Pauses this call's key, or its gate if it has no key: what a 429 asks for.
    /// See [`Gate::pause_for`](crate::Gate::pause_for).
    pub fn pause_key_for(&self, length: Duration) {
        self.0.core().pause(self.0.hold().key, length);
    }

    /// Pauses the gate that gave this permit, for every key.
    pub fn pause_gate_for(&self, length: Duration) {
        self.0.core().pause(None, length);
    }

    /// The settings of the gate that gave it, as [`Gate::settings`](crate::Gate::settings).
    pub fn settings(&self) -> Settings {
        self.0.core().settings()
    }

    /// Counts the call in [`Stats::abandoned`](crate::Stats::abandoned): its caller has left.
    /// The permit is still held.
    pub fn note_abandoned(&self) {
        self.count(|tally| tally.abandoned += 1);
    }

    /// Gives the slots back although the work was not seen to end, and counts that in
    /// [`Stats::released_unseen`](crate::Stats::released_unseen).
    pub fn release_unseen(self) {
        self.count(|tally| tally.released_unseen += 1);
        self.report(Signal::Failed);
    }

    pub(crate) fn count(&self, count: impl Fn(&mut Tally)) {
        let core = self.0.core();
        core.lock_untimed().count(core.level, count);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("gate", &self.0.core().name)
            .field("weight", &self.weight())
            .finish()
    }
}

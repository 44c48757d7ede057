//! The handle through which a store supplies a gate with slots. Not part of the stable API.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use tokio::time::Instant;

pub use crate::engine::{
    allowance::Stretch,
    supplier::{Demand, Head},
    supply::{Lack, Outlook},
};
use crate::{
    Gate, Key,
    engine::{NEVER, nanos},
    shared::Core,
    sync::Arc,
};

impl Key {
    /// The hash, which is the same in every process.
    #[doc(hidden)]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    /// The reverse of `to_bits`.
    #[doc(hidden)]
    pub fn from_bits(bits: u64) -> Option<Self> {
        std::num::NonZeroU64::new(bits).map(Self)
    }
}

/// A store's answer to its gate.
#[derive(Clone, Copy, Debug)]
pub struct Grant {
    /// The weight that may run.
    pub slots: usize,
    /// The lowest limit among the replicas.
    pub limit: usize,
    /// How long the slots last, or `None` for until the next grant.
    pub term: Option<Term>,
    /// What the other replicas are doing.
    pub outlook: Outlook,
    /// What was drawn from the shared rates, if anything was asked of them.
    pub rates: Option<Rates>,
}

/// How long a grant of slots lasts.
#[derive(Clone, Copy, Debug)]
pub struct Term {
    /// No call starts from this instant on.
    pub admit_until: Instant,
    /// Running calls have lost their lease from this instant on.
    pub valid_until: Instant,
}

/// What was drawn from the shared rates.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rates {
    /// Replaces the allowance of starts.
    pub starts: Option<Stretch>,
    /// Replaces the allowance of cost.
    pub cost: Option<Stretch>,
    /// The store has no more to give for this long.
    pub none_for: Duration,
    /// It is not worth asking again for this long.
    pub ask_in: Duration,
}

/// Supplies one gate, which admits nothing beyond what has been granted here.
///
/// Once it is dropped, the gate refuses every call.
pub struct Supplier(Arc<Core>);

impl Supplier {
    /// Takes charge of `gate`, with nothing granted, unless it already has a supplier. A supplier
    /// is not a handle to its gate, and does not keep it open.
    pub fn attach(gate: &Gate) -> Option<Self> {
        let core = gate.core();
        let first = core.lock().attach_supplier(core.level);
        first.then(|| Self(core.clone()))
    }

    /// Looks at the gate, and clears the news.
    pub fn demand(&self) -> Demand {
        self.0.lock().demand(self.0.level)
    }

    /// Ready when, since the last `demand`, a call has lacked something worth asking for, a slot
    /// has come free that should go back, or the gate has been changed, paused or closed.
    pub fn poll_news(&self, cx: &mut Context<'_>) -> Poll<()> {
        // The old waker is dropped here, outside the lock.
        let mut waker = Some(cx.waker().clone());
        let news = self.0.lock_untimed().poll_news(self.0.level, &mut waker);
        if news { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Replaces the last grant.
    pub fn grant(&self, grant: Grant) {
        let mut engine = self.0.lock_untimed();
        let now = engine.read_clock();
        let at = |instant| now.engine.saturating_add(now.left_until(instant));
        if let Some(Rates { starts, cost, none_for, ask_in }) = grant.rates {
            let after = |wait| now.engine.saturating_add(nanos(wait));
            engine.grant_rates(self.0.level, [starts, cost], after(none_for), after(ask_in));
        }
        let term =
            grant.term.map_or((NEVER, NEVER), |term| (at(term.admit_until), at(term.valid_until)));
        engine.grant_slots(self.0.level, (grant.slots, grant.limit), term, grant.outlook);
    }

    /// Lowers the grant to at most `slots`, and returns the weight in flight at that same instant.
    /// The supplier must go on holding the greater of the two, and may give away the rest.
    pub fn trim(&self, slots: usize) -> usize {
        self.0.lock_untimed().trim(self.0.level, slots)
    }

    /// Says that the store is unreachable. Until the next grant, calls that the last one does not
    /// cover are refused. Those that are waiting when it runs out are refused by saying so again.
    pub fn cut_off(&self) {
        self.0.lock().cut_off(self.0.level);
    }

    /// Takes up to `most` of the pauses made on this gate, with the time that each has left.
    pub fn take_pauses(&self, most: usize) -> Vec<(Option<Key>, Duration)> {
        let mut engine = self.0.lock_untimed();
        let now = engine.read_clock();
        let pauses = engine.take_pauses(self.0.level, most);
        pauses.into_iter().map(|(key, until)| (key, now.wait_until(until))).collect()
    }

    /// Applies a pause that another replica made.
    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.0.lock().pause_here(self.0.level, key, nanos(length));
    }
}

impl Drop for Supplier {
    fn drop(&mut self) {
        self.trim(0);
        self.cut_off();
    }
}

//! The handle through which a store supplies a gate with slots.

use std::{
    task::{Context, Poll},
    time::Duration,
};

pub use tidegate_core::adaptive::{AdaptiveDemand, DeploymentLimit, Relayed, Samples};
pub use tidegate_core::supply::{Demand, Head, Lack, Outlook, Stretch};
use tidegate_core::{Event, Key, NEVER, nanos};
use tokio::time::Instant;

use crate::{gate::Gate, shared::GateRef};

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
pub struct Supplier(GateRef);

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
        let mut engine = self.0.lock_untimed();
        if engine.watch_news(self.0.level) {
            return Poll::Ready(());
        }
        engine.wake_on(Event::News(self.0.level), cx.waker());
        Poll::Pending
    }

    /// Replaces the last grant.
    pub fn grant(&self, grant: Grant) {
        let instant = Instant::now();
        let mut engine = self.0.lock_at(instant);
        let now = engine.now();
        let after = |wait| now.saturating_add(nanos(wait));
        let at = |end: Instant| after(end.saturating_duration_since(instant));
        let supply = engine.supply(self.0.level);
        if let Some(Rates { starts, cost, none_for, ask_in }) = grant.rates {
            supply.grant_rates(now, [starts, cost], after(none_for), after(ask_in));
        }
        let term =
            grant.term.map_or((NEVER, NEVER), |term| (at(term.admit_until), at(term.valid_until)));
        supply.grant_slots(now, (grant.slots, grant.limit), term, grant.outlook);
        engine.resupplied(self.0.level);
    }

    /// Lowers the grant to at most `slots`, and returns the weight in flight at that same instant.
    /// The supplier must go on holding the greater of the two, and may give away the rest.
    pub fn trim(&self, slots: usize) -> usize {
        let mut engine = self.0.lock_untimed();
        engine.supply(self.0.level).trim(slots);
        engine.in_flight(self.0.level)
    }

    /// Says that the store is unreachable. Until the next grant, calls that the last one does not
    /// cover are refused. Those that are waiting when it runs out are refused by saying so again.
    pub fn cut_off(&self) {
        let mut engine = self.0.lock();
        engine.supply(self.0.level).cut_off();
        engine.resupplied(self.0.level);
    }

    /// Takes up to `most` of the pauses made on this gate, with the time that each has left.
    pub fn take_pauses(&self, most: usize) -> Vec<(Option<Key>, Duration)> {
        let mut engine = self.0.lock();
        let (now, pauses) = (engine.now(), engine.supply(self.0.level).take_pauses(most));
        let left = |until: u64| Duration::from_nanos(until.saturating_sub(now));
        pauses.into_iter().map(|(key, until)| (key, left(until))).collect()
    }

    /// Looks at the gate's limit, if that is adaptive. The first sample after
    /// [`take_samples`](Self::take_samples) is news, and so is a run of refusals.
    pub fn adaptive(&self) -> Option<AdaptiveDemand> {
        self.0.lock_untimed().adaptive_demand(self.0.level)
    }

    /// Has an adaptive gate give up its own limit for that of its grants, and record its calls.
    pub fn follow_deployment(&self) {
        self.0.lock().follow_deployment(self.0.level);
    }

    /// Takes the calls that have been recorded, for whoever runs the [`DeploymentLimit`].
    pub fn take_samples(&self) -> Samples {
        self.0.lock().take_samples(self.0.level)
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

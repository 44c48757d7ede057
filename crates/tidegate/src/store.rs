//! The joint between a gate and a store that several processes share.
//!
//! A store attaches a [`Supplier`] to a gate, which from then on admits only what it has been
//! granted. The gate never calls the store, so a store may use any runtime or none, and a slow one
//! holds no lock of the gate's. `tidegate-redis` is built on nothing but this module.
//!
//! # A supplier's loop
//!
//! 1. Read the gate's [`demand`](Supplier::demand).
//! 2. To give slots back, [`trim`](Supplier::trim) the grant first. Go on counting as this
//!    process's whichever is more: the slots kept, or the weight that `trim` found in flight.
//! 3. Tell the store, and pass on its answer as a [`Grant`].
//! 4. Wait for [news](Supplier::poll_news) from the gate, or from the store.
//!
//! The work is done when the demand is [`closed`](Demand::closed) and nothing is in flight.
//!
//! # What keeps the limit
//!
//! - The slots that are counted for all the processes never add up to more than the limit.
//! - A store that can lose sight of a process gives each grant a [`Term`]. It keeps a lost
//!   process's slots until admissions have stopped, and for [`Demand::call_length`] after that.
//! - A store that has lost its state grants nothing new until the holders have told it of theirs.
//!
//! A gate that has a rate also needs [`Rates`] in its grants. Sharing [pauses](Supplier::take_pauses),
//! [keys](Supplier::keys) and an [adaptive limit](Supplier::adaptive) is up to the store, and what it
//! leaves out holds within each process.
//!
//! # Example
//!
//! One turn of the loop, for two gates and a store that is a plain array.
//!
//! ```
//! use tidegate::{Gate, store::{Grant, Supplier}};
//!
//! fn supply(supplier: &Supplier, held: &mut [usize; 2], me: usize) {
//!     let demand = supplier.demand();
//!     let wanted = demand.in_flight + demand.queued_weight as usize;
//!     let slots = wanted.min(demand.limit - held[1 - me]);
//!     held[me] = slots.max(supplier.trim(slots));
//!     supplier.grant(Grant::new(slots, demand.limit));
//! }
//!
//! let gates = [(); 2].map(|()| Gate::builder("db").limit(1).build().unwrap());
//! let suppliers = gates.each_ref().map(|gate| Supplier::attach(gate).unwrap());
//! let mut held = [0; 2];
//! let mut turn = || (0..2).for_each(|me| supply(&suppliers[me], &mut held, me));
//!
//! let [first, _second] = gates.each_ref().map(|gate| gate.join().unwrap());
//! turn();
//! assert_eq!(gates.each_ref().map(|gate| gate.stats().in_flight), [1, 0]);
//! drop(first);
//! turn();
//! assert_eq!(gates.each_ref().map(|gate| gate.stats().in_flight), [0, 1]);
//! ```

use std::{
    task::{Context, Poll},
    time::Duration,
};

pub use tidegate_core::adaptive::{AdaptiveDemand, DeploymentLimit, Relayed, Samples};
pub use tidegate_core::supply::{
    Charge, Claim, Demand, Denial, DirectStore, Grant, Head, Lack, Look, Occupancy, OnShortage,
    Outlook, Rates, Shortfall, Stretch, Term, Usage,
};
use tidegate_core::{Event, Key, nanos, supply::Topic};

pub use crate::direct::{DirectLink, unseen_length};
use crate::{gate::Gate, shared::GateRef};

/// Supplies one gate, or one of its keys, which admits nothing beyond what has been granted here.
///
/// Once a gate's supplier is dropped, the gate refuses every call. A key gets a new supplier when
/// it next has a call.
pub struct Supplier {
    gate: GateRef,
    key: Option<Key>,
}

impl Supplier {
    /// Takes charge of `gate`, with nothing granted, unless it already has a supplier. A supplier
    /// is not a handle to its gate, and does not keep it open.
    pub fn attach(gate: &Gate) -> Option<Self> {
        let core = gate.core();
        let first = core.lock().attach_supplier(core.level);
        first.then(|| Self { gate: core.clone(), key: None })
    }

    /// Shares the keys' own limits and rates too, unless they are shared already. From now on a key
    /// that has either admits nothing until a supplier of its own grants it.
    pub fn keys(&self) -> Option<KeySuppliers> {
        let first = self.gate.lock().share_keys(self.gate.level);
        first.then(|| KeySuppliers(self.gate.clone()))
    }

    /// The key that this supplies, or `None` if it supplies the whole gate.
    pub fn key(&self) -> Option<Key> {
        self.key
    }

    /// Looks at the gate or the key, and clears the news.
    pub fn demand(&self) -> Demand {
        self.gate.lock().demand(self.gate.level, self.key)
    }

    /// Ready when, since the last `demand`, a call has lacked something worth asking for, a slot
    /// has come free that should go back, or the gate has been changed, paused or closed.
    pub fn poll_news(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut engine = self.gate.lock_untimed();
        if engine.watch_news(self.gate.level, self.key) {
            return Poll::Ready(());
        }
        engine.wake_on(self.news(), cx.waker());
        Poll::Pending
    }

    fn news(&self) -> Event {
        Event::News(self.gate.level, self.key.map_or(Topic::Gate, Topic::Key))
    }

    /// Replaces the last grant.
    pub fn grant(&self, grant: Grant) {
        self.gate.lock().grant(self.gate.level, self.key, &grant);
    }

    /// Lowers the grant to at most `slots`, and returns the weight in flight at that same instant.
    /// The supplier must go on holding the greater of the two, and may give away the rest.
    pub fn trim(&self, slots: usize) -> usize {
        self.gate.lock_untimed().trim(self.gate.level, self.key, slots)
    }

    /// Says that the store is unreachable. Until the next grant, calls that the last one does not
    /// cover are refused. Those that are waiting when it runs out are refused by saying so again.
    pub fn cut_off(&self) {
        self.gate.lock().cut_off(self.gate.level, self.key);
    }

    /// Takes up to `most` of the pauses made on this gate, with the time that each has left. A
    /// key's supplier finds none: the gate's takes the keys' pauses too.
    pub fn take_pauses(&self, most: usize) -> Vec<(Option<Key>, Duration)> {
        if self.key.is_some() {
            return Vec::new();
        }
        let mut engine = self.gate.lock();
        let (now, pauses) = (engine.now(), engine.take_pauses(self.gate.level, most));
        let left = |until: u64| Duration::from_nanos(until.saturating_sub(now));
        pauses.into_iter().map(|(key, until)| (key, left(until))).collect()
    }

    /// Applies a pause that another replica made.
    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.gate.lock().pause_here(self.gate.level, key, nanos(length));
    }

    /// Looks at the gate's limit, if that is adaptive, which a key's never is. The first sample
    /// after [`take_samples`](Self::take_samples) is news, and so is a run of refusals.
    pub fn adaptive(&self) -> Option<AdaptiveDemand> {
        self.key.is_none().then(|| self.gate.lock_untimed().adaptive_demand(self.gate.level))?
    }

    /// Has an adaptive gate give up its own limit for that of its grants, and record its calls.
    pub fn follow_deployment(&self) {
        self.gate.lock().follow_deployment(self.gate.level);
    }

    /// Takes the calls that have been recorded, for whoever runs the [`DeploymentLimit`].
    pub fn take_samples(&self) -> Samples {
        self.gate.lock().take_samples(self.gate.level)
    }
}

impl Drop for Supplier {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.gate.lock().detach_key(self.gate.level, key);
        } else {
            self.trim(0);
            self.cut_off();
        }
    }
}

/// The source of a gate's keys' suppliers, from [`Supplier::keys`]. Poll it for as long as the gate
/// is supplied.
pub struct KeySuppliers(GateRef);

impl KeySuppliers {
    /// The supplier for the next key that has a call and no supplier.
    pub fn poll_next(&self, cx: &mut Context<'_>) -> Poll<Supplier> {
        let mut engine = self.0.lock_untimed();
        if let key @ Some(_) = engine.next_unsupplied_key(self.0.level) {
            return Poll::Ready(Supplier { gate: self.0.clone(), key });
        }
        engine.wake_on(Event::News(self.0.level, Topic::NewKey), cx.waker());
        Poll::Pending
    }
}

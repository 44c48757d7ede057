//! The right to run.

use std::{borrow::Cow, fmt, panic::Location, sync::Arc, time::Duration};

use tidegate_core::{Abandon, Hold, Incident, Key, LevelId, Settings, Signal, Unseen};
use tokio::time::Instant;

use crate::{
    holders::{Entry, HolderId, Holders},
    options::Label,
    shared::GateRef,
};

/// The right to run one call. Dropping it gives its slots back.
///
/// It is `'static` and `Send`, and may outlive every handle to its gate. Let the work own it: a
/// permit dropped while the dependency is still busy lets one call too many through. Where the work
/// cannot be seen to end, give the permit to [`hold_unseen`](Self::hold_unseen).
#[must_use = "the slot is given back as soon as the permit is dropped"]
pub struct Permit {
    // Every field is a whole word. Narrower ones make the processor stall when a permit is moved.
    /// `None` once the slots have gone back.
    gate: Option<GateRef>,
    hold: Hold,
    /// Its entry among the gate's holders, if it has one.
    holder: Option<HolderId>,
}

impl Permit {
    /// `hold` has just been admitted by `gate`.
    #[inline(always)]
    pub(crate) fn new(gate: GateRef, hold: Hold, label: Option<&Label>) -> Self {
        // Listed first, so that the permit never needs an address and can stay in registers.
        let holder = label.map(|label| list(&gate.holders, label, hold.weight));
        Self { gate: Some(gate), hold, holder }
    }

    #[inline]
    pub(crate) fn gate(&self) -> &GateRef {
        self.gate.as_ref().expect("a permit has its gate until it is dropped")
    }

    pub(crate) fn hold_mut(&mut self) -> &mut Hold {
        &mut self.hold
    }

    pub(crate) fn hold(&self) -> &Hold {
        &self.hold
    }

    /// Whether the engine admitted it, and not the fast path.
    pub(crate) fn is_timed(&self) -> bool {
        self.hold.since.is_some()
    }

    /// Gives the slots back and says how the call went. An adaptive limit learns only from this.
    #[inline]
    pub fn report(mut self, signal: Signal) {
        self.release(Some(signal));
    }

    #[inline(always)]
    fn release(&mut self, signal: Option<Signal>) {
        let Some(gate) = self.gate.take() else { return };
        let is_plain = !self.is_timed() && self.holder.is_none();
        if let Err(gate) = if is_plain { gate.give(self.hold.weight) } else { Err(gate) } {
            release_under_lock(&gate, &{ self.hold }, self.holder, signal);
        }
    }

    /// Replaces the call's estimated [`cost`](crate::Request::cost) with what it really cost.
    ///
    /// An excess delays later calls, and a refund lets waiting ones start sooner.
    pub fn settle(&mut self, actual: u64) {
        if let Some(gate) = &self.gate {
            gate.lock().settle(gate.level, &mut self.hold, actual);
        }
    }

    /// The name of the member that the call was given to, if it asked a [`Pool`](crate::Pool).
    pub fn member(&self) -> Option<Arc<str>> {
        self.hold.member.map(|member| self.gate().lock_untimed().name(member).clone())
    }

    pub(crate) fn member_level(&self) -> Option<LevelId> {
        self.hold.member
    }

    /// What it has been charged against the `cost_rate`: its estimate, until it is settled.
    pub fn cost(&self) -> u64 {
        self.hold.cost
    }

    /// The slots that it holds.
    pub fn weight(&self) -> usize {
        self.hold.weight
    }

    /// How long ago it was granted. A gate that admits over 10,000 plain calls a second times only
    /// a sample of them, and the age of the rest is zero.
    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.hold.age(self.gate().lock().now()))
    }

    /// Says what [`kind`](crate::Request::kind) of call it has turned out to be.
    pub fn set_kind(&mut self, kind: impl Into<Key>) {
        self.hold.kind = Some(kind.into());
    }

    /// Lists the permit in [`Gate::holders`](crate::Gate::holders) under this label.
    #[track_caller]
    pub fn label(&mut self, label: impl Into<Cow<'static, str>>) {
        self.list(label.into(), Location::caller());
    }

    pub(crate) fn list(&mut self, label: Cow<'static, str>, location: &'static Location<'static>) {
        let holders = &self.gate().holders;
        match self.holder {
            Some(id) => holders.relabel(id, label),
            None => self.holder = Some(list(holders, &(label, location), self.weight())),
        }
    }

    /// Takes it off the list of holders, and returns the label that it had there.
    pub(crate) fn unlist(&mut self) -> Option<Cow<'static, str>> {
        let id = self.holder.take()?;
        self.gate().holders.remove(id)
    }

    /// Whether the store may since have given this permit's slots to another replica. Work that
    /// must never pass the limit should stop if so. Always false on a gate without a store.
    pub fn lease_lost(&self) -> bool {
        let gate = self.gate();
        gate.lock().is_lease_lost(gate.level, &self.hold)
    }

    /// Pauses this call's key, or its gate if it has no key: what a 429 asks for.
    /// See [`Gate::pause_for`](crate::Gate::pause_for).
    pub fn pause_key_for(&self, length: Duration) {
        self.gate().pause(self.hold.key, length);
    }

    /// Pauses the gate that gave this permit, for every key.
    pub fn pause_gate_for(&self, length: Duration) {
        self.gate().pause(None, length);
    }

    /// The settings of the gate that gave it, as [`Gate::settings`](crate::Gate::settings).
    pub fn settings(&self) -> Settings {
        self.gate().settings()
    }
}

/// Work that cannot be seen to end.
///
/// When a call is cancelled or its connection is lost, the dependency may go on working. Its slot
/// is then held until the call has lasted as long as calls of its kind last: a high quantile, with
/// a margin, of those that were seen to end properly or were seen still running. With too few of
/// those the gate assumes a minute, and twice as long each time that it has had to guess.
impl Permit {
    /// What is to happen to the call if its caller leaves.
    pub fn on_abandon(&self) -> Abandon {
        self.gate().rules(|rules| rules.settings().on_abandon).unwrap_or(Abandon::Finish)
    }

    /// The longest that unseen work holds a slot: the gate's `call_timeout`, or ten minutes.
    pub fn call_timeout(&self) -> Duration {
        Duration::from_nanos(self.gate().rules(tidegate_core::Rules::call_timeout))
    }

    /// Counts the call in [`Stats::abandoned`](crate::Stats::abandoned): its caller has left.
    /// The permit is still held.
    pub fn note_abandoned(&self) {
        self.gate().count(Incident::Abandoned);
    }

    /// Teaches the gate that calls of this kind can last as long as this one has so far.
    pub fn note_running(&self) {
        let gate = self.gate();
        gate.lock().note_running(gate.level, &self.hold);
    }

    /// How much longer the call must be assumed to run, if it is lost from sight now.
    pub fn unseen_for(&self) -> Duration {
        Duration::from_nanos(self.unseen().runs_for)
    }

    /// How long until the call counts as hung, if its caller has left: when it has lasted ten times
    /// as long as its kind does, and at least a minute.
    pub fn hung_in(&self) -> Duration {
        Duration::from_nanos(self.unseen().hung_in)
    }

    fn unseen(&self) -> Unseen {
        let gate = self.gate();
        gate.lock().unseen(gate.level, &self.hold)
    }

    /// The call is running now and will not be seen again. The gate keeps its slots for
    /// [`unseen_for`](Self::unseen_for), with no task, and then takes them back. Under
    /// [`Abandon::Cancel`], which says that the dependency really stops, they come back at once.
    pub fn hold_unseen(mut self) {
        if self.on_abandon() == Abandon::Cancel {
            return self.report(Signal::Failed);
        }
        self.unlist();
        self.gate.take().iter().for_each(|gate| gate.lock().hold_unseen(gate.level, self.hold));
    }

    /// Gives the slots back although the work was not seen to end, as when it is assumed to have
    /// ended or is hung, and counts that in [`Stats::released_unseen`](crate::Stats::released_unseen).
    pub fn release_unseen(mut self) {
        self.unlist();
        self.gate.take().iter().for_each(|gate| gate.lock().release_unseen(gate.level, &self.hold));
    }
}

#[inline(never)]
fn list(holders: &Holders, (label, location): &Label, weight: usize) -> HolderId {
    let (label, since) = (label.clone(), Instant::now());
    holders.insert(Entry::Permit { label, location, weight, since })
}

#[inline(never)]
fn release_under_lock(
    gate: &GateRef,
    hold: &Hold,
    holder: Option<HolderId>,
    signal: Option<Signal>,
) {
    if let Some(holder) = holder {
        gate.holders.remove(holder);
    }
    // An untimed permit may have been granted just now, by a loan that is still out.
    if hold.since.is_none() && holder.is_some() && gate.clone().give(hold.weight).is_ok() {
        return;
    }
    let mut engine = gate.lock();
    engine.release(gate.level, hold, signal);
    if hold.key.is_none() && hold.bytes == 0 && hold.cost == 0 {
        engine.lend_on_leaving(gate);
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        self.release(None);
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gate, weight) = (&self.gate().name, self.weight());
        f.debug_struct("Permit").field("gate", gate).field("weight", &weight).finish()
    }
}

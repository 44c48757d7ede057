//! The things that can stand between a call and its start.
//!
//! Each is a small type that implements [`Constraint`] and knows nothing of the others, of queues
//! or of the tree of gates. A call starts only when none of them objects, and then takes its share
//! of all of them in one step. To add one, write the type and give it a field in `constraints.rs`.

pub(crate) mod breaker;
pub(crate) mod bytes;
pub(crate) mod key_rates;
pub(crate) mod keys;
pub(crate) mod member_quotas;
mod pacer;
pub(crate) mod pause;
pub(crate) mod quota;
pub(crate) mod rates;
pub(crate) mod slots;

use crate::{
    call::{Call, Hold, Load, Signal},
    rejected::Reason,
    settings::Rules,
    stats::Stats,
    time::Nanos,
};

/// The facts of a gate that every constraint may depend on.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub now: Nanos,
    /// The weight that is running, before the change that the constraint is being told of.
    pub in_flight: usize,
    /// The limit in force: the least of all the constraints' limits.
    pub limit: usize,
}

/// What keeps a call from starting now.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub reason: Reason,
    /// When it ends, if time alone ends it.
    pub until: Option<Nanos>,
    /// Whether the gate itself has room, and only its supplier has not granted it.
    pub awaits_supplier: bool,
}

impl Block {
    pub fn new(reason: Reason) -> Self {
        Self { reason, until: None, awaits_supplier: false }
    }

    pub fn until(reason: Reason, until: Nanos) -> Self {
        Self { until: Some(until), ..Self::new(reason) }
    }

    /// Whether only the end of a running call can lift it.
    pub fn needs_a_release(self) -> bool {
        self.until.is_none() && !self.awaits_supplier
    }
}

/// One condition on starting a call. Most methods do nothing unless they are given a body.
#[allow(unused_variables)]
pub(crate) trait Constraint {
    /// Takes on new settings, and keeps what running calls hold.
    fn configure(&mut self, now: Nanos, rules: &Rules) {}

    /// The most weight that it lets run at once.
    fn limit(&self) -> usize {
        usize::MAX
    }

    /// Why waiting would be of no use to this call, whoever else ends or leaves the queue.
    fn permanent_rejection(&self, now: Nanos, call: &Call) -> Option<Reason> {
        None
    }

    /// What keeps this call's key from starting. That holds up no other key.
    fn blocks_key(&mut self, context: Context, call: &Call) -> Option<Block> {
        None
    }

    /// What keeps this call from starting. That holds up everyone behind it.
    fn blocks(&mut self, context: Context, call: &Call) -> Option<Block> {
        None
    }

    /// A time after `now` before which this call surely cannot start behind `ahead`, and why.
    fn not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        None
    }

    /// The same for what binds only this call's key, whose own waiters are those `ahead`.
    fn key_not_before(&self, now: Nanos, call: &Call, ahead: Load) -> Option<(Nanos, Reason)> {
        None
    }

    /// A time before which a refused caller had better not come back, beyond `not_before`.
    fn retry_at(&self) -> Nanos {
        0
    }

    /// The call starts. `waited` says that it may be late for a time that the constraint named.
    fn take(&mut self, context: Context, call: &Call, waited: bool) {}

    /// A running call's estimated cost is replaced by what it really cost.
    fn settle(&mut self, now: Nanos, hold: &Hold, actual: u64) {}

    /// A call has run and ended. This comes just before `give_back`.
    fn observe(&mut self, context: Context, hold: &Hold, signal: Option<Signal>) {}

    /// A call gives up its share, whether or not it ran.
    fn give_back(&mut self, context: Context, hold: &Hold) {}

    /// How many plain calls may start and end without this constraint being asked or told.
    ///
    /// It has no default, so that no new constraint is passed by the fast path unawares.
    fn spare_starts(&self, now: Nanos) -> u64;

    /// This many of its spare starts have been used.
    fn take_spare_starts(&mut self, now: Nanos, starts: u64) {}

    /// Adds what it knows to the gate's figures.
    fn describe(&self, context: Context, stats: &mut Stats) {}
}

/// For `spare_starts`: any number if a constraint has nothing to say to plain calls, or else none.
pub(crate) fn all_if(idle: bool) -> u64 {
    if idle { u64::MAX } else { 0 }
}

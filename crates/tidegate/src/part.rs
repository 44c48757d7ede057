//! Parts of a gate, which learn the dependency's quotas.

use std::time::Duration;

use tidegate_core::{Key, Quota, QuotaReading, nanos};

use crate::{gate::Gate, permit::Permit, shared::Handle};

impl Gate {
    /// A new part of this gate, for the calls that share one of the dependency's quotas, such as
    /// those to one model. Its backlog and its pauses hold up no other part.
    ///
    /// It has this gate's name and follows its settings, and its waiters count against this gate's
    /// `queue`. It paces its calls to what [`Permit::read_quotas`] tells it. If it `expects_quotas`,
    /// it starts four calls, and twice as many each half second, until it has been told.
    pub fn part(&self, expects_quotas: bool) -> Self {
        Self(Handle::part_of(&self.0, expects_quotas))
    }

    /// Has this member of a [`Pool`](crate::Pool) learn the quotas of its own calls, for each
    /// [`kind`](crate::Request::kind), from [`Permit::read_quotas`]. Two members may be two accounts,
    /// whose quotas the pool's parts would take for one. If it `is_per_key`, so may two keys.
    pub fn learn_quotas_as_member(&self, is_per_key: bool) {
        let core = self.core();
        core.lock().learn_member_quotas(core.level, is_per_key);
    }

    /// Pauses one kind of call at a member that [learns quotas](Self::learn_quotas_as_member), for
    /// `key` if it does so for each key. Any other gate pauses that key, or else all its calls.
    pub fn pause_kind_for(&self, kind: Key, key: Option<Key>, length: Duration) {
        let core = self.core();
        core.lock().pause_kind(core.level, kind, key, nanos(length));
    }

    /// The quotas that this [`part`](Self::part) or member has learned.
    pub fn quotas(&self) -> Vec<Quota> {
        let core = self.core();
        core.lock().quotas(core.level)
    }

    /// Whether both are handles to one gate.
    pub fn is(&self, other: &Self) -> bool {
        self.core().is(other.core())
    }
}

impl Permit {
    /// Tells the [`part`](Gate::part) that gave this permit what the call's answer says of the
    /// dependency's quotas, even if that is nothing, and whether the call `was_refused` for want of
    /// one. Call it as soon as the answer begins, and before [`settle`](Self::settle).
    pub fn read_quotas(&self, readings: &[QuotaReading], was_refused: bool) {
        let gate = self.gate();
        gate.lock().read_quotas(gate.level, self.hold(), readings, was_refused);
    }
}

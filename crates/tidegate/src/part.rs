//! Parts of a gate, which learn the dependency's quotas.

use tidegate_core::{Quota, QuotaReading};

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

    /// The quotas that this [`part`](Self::part) has learned.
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

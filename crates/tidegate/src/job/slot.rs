//! What a job runs on, and the ways to give it back.

use std::sync::Arc;

use tidegate_core::{Hold, Signal};
use tokio::time::Instant;

use super::{Job, children::Borrowed};
use crate::{permit::Permit, shared::GateRef};

/// What a job runs on. Dropping it gives it back.
pub(crate) enum Slot {
    Own(Permit),
    /// A copy of the hold of a permit that the job's host keeps.
    Hosted(Hold),
    /// Its parent's, by `share_slot`.
    Borrowed(Borrowed),
    /// An item's slot at its own gate, and one at its fan-out's.
    Both(Box<[Slot; 2]>),
}

/// How a slot goes back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Release {
    /// Now: the work has ended.
    Report(Option<Signal>),
    /// Now, although the work was not seen to end.
    AssumeEnded,
    /// When the rule for unseen work says.
    HoldUnseen,
}

impl Slot {
    /// The hold at the job's own gate.
    #[inline]
    pub(super) fn hold(&self) -> &Hold {
        match self {
            Self::Own(permit) => permit.hold(),
            Self::Hosted(hold) | Self::Borrowed(Borrowed { hold, .. }) => hold,
            Self::Both(slots) => slots[0].hold(),
        }
    }

    pub(super) fn hold_mut(&mut self) -> &mut Hold {
        match self {
            Self::Own(permit) => permit.hold_mut(),
            Self::Hosted(hold) | Self::Borrowed(Borrowed { hold, .. }) => hold,
            Self::Both(slots) => slots[0].hold_mut(),
        }
    }

    /// The job whose slot at the job's own gate this is, if it is borrowed.
    pub(super) fn lender(&self) -> Option<&Arc<Job>> {
        match self {
            Self::Own(_) | Self::Hosted(_) => None,
            Self::Borrowed(borrowed) => Some(&borrowed.lender),
            Self::Both(slots) => slots[0].lender(),
        }
    }

    /// Each gate at which it takes slots of its own, and how many. `gate` is the job's.
    pub(super) fn weights<'a>(&'a self, gate: &'a GateRef) -> Vec<(&'a GateRef, usize)> {
        match self {
            Self::Own(permit) => vec![(permit.gate(), permit.weight())],
            Self::Hosted(hold) => vec![(gate, hold.weight)],
            Self::Borrowed(_) => Vec::new(),
            Self::Both(slots) => slots.iter().flat_map(|slot| slot.weights(gate)).collect(),
        }
    }

    /// Whether the engine granted it. Otherwise its gate is busy, and the fast path did.
    #[inline]
    pub(crate) fn is_timed(&self) -> bool {
        self.hold().since.is_some()
    }

    /// When it was granted, if that is known without reading the clock.
    #[inline]
    pub(crate) fn granted_at(&self) -> Option<Instant> {
        match self {
            Self::Own(permit) => Self::grant_of(permit),
            Self::Hosted(_) | Self::Borrowed(_) => None,
            Self::Both(slots) => slots[1].granted_at(),
        }
    }

    /// As `granted_at`, for a permit.
    #[inline]
    pub(super) fn grant_of(permit: &Permit) -> Option<Instant> {
        Some(permit.gate().tree.instant_of(permit.hold().since?.get()))
    }

    #[inline]
    pub(super) fn release(self, release: Release) {
        match (self, release) {
            (Self::Own(permit), Release::Report(Some(signal))) => permit.report(signal),
            (Self::Own(permit), Release::AssumeEnded) => permit.release_unseen(),
            (Self::Own(permit), Release::HoldUnseen) => permit.hold_unseen(),
            (Self::Borrowed(borrowed), Release::HoldUnseen) => borrowed.lose_from_sight(),
            (Self::Both(slots), _) => slots.into_iter().for_each(|slot| slot.release(release)),
            (slot, _) => drop(slot),
        }
    }
}

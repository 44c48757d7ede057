//! The terms on which gates are shared through a store.

use std::time::Duration;

/// What a replica does while the store is unreachable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnLoss {
    /// It refuses the calls that its lease does not cover, with
    /// [`StoreUnavailable`](tidegate::Reason::StoreUnavailable). The limit holds.
    #[default]
    Refuse,
    /// It goes on with an equal share of the limit and the rates, by the last known number of
    /// replicas. The limit can be passed if other replicas still reach the store.
    Share,
}

/// What the methods of `Store` with these names have set.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub lease: Duration,
    pub on_loss: OnLoss,
    pub replicas: usize,
}

impl Default for Options {
    fn default() -> Self {
        // Five seconds outlast a pause for garbage collection or a retransmission, and are short
        // next to the time that an orchestrator takes to replace a dead replica.
        Self { lease: Duration::from_secs(5), on_loss: OnLoss::default(), replicas: 0 }
    }
}

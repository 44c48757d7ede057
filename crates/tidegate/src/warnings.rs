//! Mistakes in the use of a gate that are logged once, since every call would repeat them.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

#[derive(Clone, Copy)]
pub(crate) enum Warning {
    /// A call was refused because its parents hold every slot.
    Nested,
    /// A task ended without saying how it went.
    Unreported,
    /// A call was not retried for lack of budget.
    RetryBudget,
    /// A fan-out's item went past the fan-out's own gate.
    Bypassed,
}

/// The warnings that one gate has given.
#[derive(Default)]
pub(crate) struct Warnings(AtomicU8);

impl Warnings {
    /// Whether the warning has yet to be given. From now on it counts as given.
    pub fn is_first(&self, warning: Warning) -> bool {
        let bit = 1 << warning as u8;
        self.0.load(Relaxed) & bit == 0 && self.0.fetch_or(bit, Relaxed) & bit == 0
    }
}

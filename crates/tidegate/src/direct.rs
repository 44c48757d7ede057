//! The handle through which a store that answers at once is joined to a gate.

use std::time::Duration;

use tidegate_core::{Key, Scope, nanos, supply::DirectStore};

use crate::{gate::Gate, shared::GateRef};

/// Joins a gate to a [`DirectStore`], which the gate asks for each call. It is not a handle to the
/// gate, and does not keep it open. Dropping it closes the gate.
pub struct DirectLink(GateRef);

impl DirectLink {
    /// Puts `gate` under `store`, unless it is already shared. Rejections will name `scope`.
    pub fn attach(gate: &Gate, scope: Scope, store: impl DirectStore + 'static) -> Option<Self> {
        let core = gate.core();
        let is_first = core.lock().attach_direct(core.level, scope, Box::new(store));
        is_first.then(|| Self(core.clone()))
    }

    /// Has the gate ask again for the waiter whose turn it is, and say how long its calls last.
    pub fn review(&self) {
        self.0.lock().review_direct(self.0.level);
    }

    /// Applies a pause that was made elsewhere.
    pub fn pause(&self, key: Option<Key>, length: Duration) {
        self.0.lock().pause_here(self.0.level, key, nanos(length));
    }
}

impl Drop for DirectLink {
    fn drop(&mut self) {
        self.0.lock().detach_direct(self.0.level);
    }
}

/// How long the gate's calls must be assumed to run on, if this process ended now.
pub fn unseen_length(gate: &Gate) -> Duration {
    let core = gate.core();
    core.lock().unseen_length(core.level)
}

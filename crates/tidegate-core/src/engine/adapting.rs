//! What an adaptive limit needs from outside its gate: the time of day, or a store.

use super::Engine;
use crate::{
    adaptive::{AdaptiveDemand, Samples},
    call::LevelId,
    time::Nanos,
};

impl Engine {
    /// Says that it is now this long since the Unix epoch. Gates that agree on that measure their
    /// dependency's unloaded latency at the same times, which lets replicas adapt without a store.
    pub fn set_time_of_day(&mut self, id: LevelId, since_epoch: Nanos) {
        let origin = since_epoch.wrapping_sub(self.now());
        self.tree[id].constraints.slots.set_origin(origin);
    }

    /// What the gate's supplier needs to know of its limit, if that is adaptive.
    pub fn adaptive_demand(&mut self, id: LevelId) -> Option<AdaptiveDemand> {
        self.tree[id].constraints.slots.adaptive().map(|adaptive| adaptive.demand())
    }

    /// From now on an adaptive gate leaves its limit to its supplier, and only records its calls.
    pub fn follow_deployment(&mut self, id: LevelId) {
        if let Some(adaptive) = self.tree[id].constraints.slots.adaptive() {
            adaptive.follow_deployment();
        }
        self.dispatcher.dispatch_from(&mut self.tree, id);
    }

    /// The calls that have been recorded since the supplier last took them.
    pub fn take_samples(&mut self, id: LevelId) -> Samples {
        let now = self.now();
        let adaptive = self.tree[id].constraints.slots.adaptive();
        adaptive.map(|adaptive| adaptive.take_samples(now)).unwrap_or_default()
    }
}

//! The bound on the memory that calls' inputs hold.

use super::{Block, Constraint, Context};
use crate::{
    call::{Call, Hold, Load},
    rejected::Reason,
    settings::Rules,
    stats::Stats,
    time::Nanos,
};

#[derive(Default)]
pub(crate) struct ByteBudget {
    most: u64,
    running: u128,
}

impl ByteBudget {
    /// Whether the call's bytes fit beside those of the running calls and of `waiting`.
    pub fn has_room(&self, call: &Call, waiting: Load) -> bool {
        call.bytes == 0 || self.running + waiting.bytes + u128::from(call.bytes) <= self.most.into()
    }
}

impl Constraint for ByteBudget {
    fn configure(&mut self, _: Nanos, rules: &Rules) {
        self.most = rules.max_bytes;
    }

    #[inline]
    fn permanent_rejection(&self, _: Nanos, call: &Call) -> Option<Reason> {
        (call.bytes > self.most).then_some(Reason::TooLarge)
    }

    #[inline]
    fn blocks(&mut self, _: Context, call: &Call) -> Option<Block> {
        (!self.has_room(call, Load::default())).then_some(Block::new(Reason::Bytes))
    }

    #[inline]
    fn take(&mut self, _: Context, call: &Call, _: bool) {
        self.running += u128::from(call.bytes);
    }

    #[inline]
    fn give_back(&mut self, _: Context, hold: &Hold) {
        self.running -= u128::from(hold.bytes);
    }

    /// A plain call has no bytes.
    #[inline]
    fn spare_starts(&self, _: Nanos) -> u64 {
        u64::MAX
    }

    fn describe(&self, _: Context, stats: &mut Stats) {
        stats.bytes = stats.bytes.saturating_add(self.running.try_into().unwrap_or(u64::MAX));
    }
}

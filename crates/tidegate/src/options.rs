//! Everything that is said of a call but its gate.

use std::{borrow::Cow, panic::Location};

use tidegate_core::{Call, NEVER, Patience, nanos};
use tokio::time::Instant;

/// What a permit is listed under among its gate's holders, and where that was said.
pub(crate) type Label = (Cow<'static, str>, &'static Location<'static>);

#[derive(Clone, Debug)]
pub(crate) struct CallOptions {
    pub call: Call,
    /// Counted from when the call reaches the gate.
    pub patience: Patience,
    pub deadline: Option<Instant>,
    pub label: Option<Label>,
    /// Whether, as a task, it may run on its parent's slot.
    pub share_slot: bool,
    /// Whether it was given a priority. Otherwise, as a task, it has its parent's.
    pub has_priority: bool,
}

impl CallOptions {
    pub const PLAIN: Self = Self {
        call: Call::PLAIN,
        patience: Patience::ENDLESS,
        deadline: None,
        label: None,
        share_slot: false,
        has_priority: false,
    };

    /// Whether a free slot is all that it needs. A timeout needs no clock until it has to wait.
    #[inline]
    pub fn may_skip_lock(&self) -> bool {
        self.call.is_plain()
            && self.call.kind.is_none()
            && self.patience.finish_within > 0
            && self.deadline.is_none_or(|deadline| deadline > Instant::now())
    }

    /// Its patience, with its deadline, if it reaches the gate at `now`.
    #[inline]
    pub fn patience_at(&self, now: Instant) -> Patience {
        let left = self.deadline.map_or(NEVER, |at| nanos(at.saturating_duration_since(now)));
        Patience { finish_within: self.patience.finish_within.min(left), ..self.patience }
    }
}

//! Lending free slots to a fast path that admits plain calls without the engine.
//!
//! A busy gate with nothing to decide lends out its free slots and a number of admissions, and is
//! told how many were used before it is next asked anything. The loan's size does three jobs:
//!
//! - only slots below the peak are lent, so the admission that raises the peak reaches the engine;
//! - when the admissions run out, the next one reaches the engine, which counts them all;
//! - that admission is timed, so holds are sampled. A quiet gate lends nothing and times them all.
//!
//! A loan ends with the window in which the gate was found busy, so a burst does not leave the
//! calls that follow it untimed.

use crate::time::{MILLISECOND, Nanos};

const WINDOW: Nanos = 100 * MILLISECOND;
/// A gate that admits more than this in one window is busy. Timing them costs about 0.1% of a core.
/// The loom models need the fast path from the start.
const QUIET_ADMISSIONS: u32 = if cfg!(tidegate_loom) { 0 } else { 1000 };

/// Slots and admissions that a fast path may use without asking the engine.
#[derive(Clone, Copy, Debug)]
pub struct Loan {
    /// The slots that are free. A release adds to them, up to [`MOST_SLOTS`](Self::MOST_SLOTS).
    pub free: u32,
    /// The calls that may still be admitted.
    pub admissions: u32,
}

impl Loan {
    /// A gate that has run more weight than this at once lends nothing.
    pub const MOST_SLOTS: u32 = (1 << 22) - 1;
    /// Sending one admission in 1,024 to the engine adds about 0.1 ns to each.
    pub const MOST_ADMISSIONS: u32 = (1 << 10) - 1;
}

#[derive(Default)]
pub(crate) struct Lender {
    window_ends: Nanos,
    admissions: u32,
    out: Option<Loan>,
}

impl Lender {
    #[inline]
    pub fn count_admission(&mut self, now: Nanos) {
        if now >= self.window_ends {
            (self.window_ends, self.admissions) = (now.saturating_add(WINDOW), 0);
        }
        self.admissions = self.admissions.saturating_add(1);
    }

    #[inline]
    pub fn is_busy(&self, now: Nanos) -> bool {
        self.admissions > QUIET_ADMISSIONS && now < self.window_ends
    }

    pub fn lend(&mut self, loan: Loan) -> Loan {
        *self.out.insert(loan)
    }

    /// When the loan must be called in.
    #[inline]
    pub fn due(&self) -> Nanos {
        self.window_ends
    }

    pub fn take_back(&mut self) -> Option<Loan> {
        self.out.take()
    }
}

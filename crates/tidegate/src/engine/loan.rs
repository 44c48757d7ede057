//! Lending free slots to the fast path.
//!
//! A busy gate with nothing to decide lends out its free slots and a number of admissions, and
//! hears how many were used when it next takes the lock. Three jobs fall out of the loan's size:
//!
//! - only slots below the peak are lent, so the admission that raises the peak takes the lock;
//! - when the admissions run out, the next one takes the lock, which adds them to a 64-bit count;
//! - that admission is timed, so holds are sampled. A quiet gate lends nothing and times them all.

use super::{Engine, LevelId, Nanos};

const WINDOW: Nanos = 100_000_000;
/// A gate that admits more than this in one window is busy. Timing them costs about 0.1% of a core.
/// The loom models need the fast path from the start.
const QUIET_ADMISSIONS: u32 = if cfg!(test) { 0 } else { 1000 };
/// One admission in this many takes the lock on a busy gate, which adds about 0.1 ns to each.
const STRIDE: u32 = 1024;

#[derive(Clone, Copy)]
pub(crate) struct Loan {
    pub free: u32,
    pub admissions: u32,
}

#[derive(Default)]
pub(super) struct Lender {
    window_ends: Nanos,
    admissions: u32,
    out: Option<Loan>,
}

impl Lender {
    pub fn count_admission(&mut self, now: Nanos) {
        if now >= self.window_ends {
            (self.window_ends, self.admissions) = (now.saturating_add(WINDOW), 0);
        }
        self.admissions = self.admissions.saturating_add(1);
    }

    fn is_busy(&self, now: Nanos) -> bool {
        self.admissions > QUIET_ADMISSIONS && now < self.window_ends
    }
}

impl Engine {
    pub fn is_lent(&self, id: LevelId) -> bool {
        self.levels[id].lender.out.is_some()
    }

    /// Until `repay`, the engine's counts for this gate are stale and it must not be used.
    pub fn lend(&mut self, id: LevelId) -> Option<Loan> {
        let level = &mut self.levels[id];
        if !level.has_nothing_to_decide(self.now) || !level.lender.is_busy(self.now) {
            return None;
        }
        let free = level.rules.limit.min(level.tally.peak).checked_sub(level.in_flight)?;
        level.lender.out = Some(Loan { free: free as u32, admissions: STRIDE - 1 });
        level.lender.out
    }

    pub fn repay(&mut self, id: LevelId, left: Loan) {
        let level = &mut self.levels[id];
        if let Some(lent) = level.lender.out.take() {
            level.in_flight = level.in_flight + lent.free as usize - left.free as usize;
            level.tally.queue_delay.record(0, u64::from(lent.admissions - left.admissions));
        }
    }
}

//! Lending free slots to the fast path.
//!
//! A busy gate with nothing to decide lends out its free slots and a number of admissions, and
//! hears how many were used when it next takes the lock. Three jobs fall out of the loan's size:
//!
//! - only slots below the peak are lent, so the admission that raises the peak takes the lock;
//! - when the admissions run out, the next one takes the lock, which adds them to a 64-bit count;
//! - that admission is timed, so holds are sampled. A quiet gate lends nothing and times them all.
//!
//! A gate with a rate lends half the starts that it has in hand, and is charged for them when it
//! next knows the time. That is never earlier than they happened, so the rate's bound holds.

use super::{Engine, LevelId, Nanos};

const WINDOW: Nanos = 100_000_000;
/// A gate that admits more than this in one window is busy. Timing them costs about 0.1% of a core.
/// The loom models need the fast path from the start.
const QUIET_ADMISSIONS: u32 = if cfg!(test) { 0 } else { 1000 };
/// One admission in this many takes the lock on a busy gate, which adds about 0.1 ns to each.
const STRIDE: u32 = 1024;
/// Of the calls that wait at a busy gate, one in this many has its hold timed.
const WAITER_STRIDE: u32 = 16;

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
    /// The engine's time at the last release that did not read the clock.
    untimed_at: Option<Nanos>,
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

    /// Whether a release has gone by since the clock said `now`.
    pub fn is_stale(&self, now: Nanos) -> bool {
        self.untimed_at == Some(now)
    }

    /// Whether the next waiter to start is left out of the sample.
    pub fn may_go_untimed(&self, now: Nanos) -> bool {
        self.is_busy(now) && !self.admissions.is_multiple_of(WAITER_STRIDE)
    }
}

impl Engine {
    pub fn is_lent(&self, id: LevelId) -> bool {
        self.levels[id].lender.out.is_some()
    }

    /// Until `repay`, the engine's counts for this gate are stale and it must not be used.
    #[inline]
    pub fn lend(&mut self, id: LevelId) -> Option<Loan> {
        let level = &mut self.levels[id];
        if level.waiting.calls > 0 || !level.lender.is_busy(self.now) || !level.is_simple(self.now)
        {
            return None;
        }
        let free = level.rules.limit.min(level.tally.peak).checked_sub(level.in_flight)?;
        let starts = level.rate.as_ref().map_or(u64::MAX, |rate| rate.in_hand(self.now) / 2);
        level.lender.out =
            Some(Loan { free: free as u32, admissions: starts.min(u64::from(STRIDE - 1)) as u32 });
        level.lender.out
    }

    /// Returns the admissions that a rate has yet to be `charge`d for.
    pub fn repay(&mut self, id: LevelId, left: Loan) -> u64 {
        let level = &mut self.levels[id];
        let Some(lent) = level.lender.out.take() else { return 0 };
        let admitted = u64::from(lent.admissions - left.admissions);
        level.in_flight = level.in_flight + lent.free as usize - left.free as usize;
        level.tally.queue_delay.record(0, admitted);
        if level.rate.is_some() { admitted } else { 0 }
    }

    pub fn charge(&mut self, id: LevelId, starts: u64) {
        if let Some(rate) = &mut self.levels[id].rate {
            rate.take(self.now, starts, false);
        }
    }

    /// Whether the release of an untimed hold can do without the clock, which is a fifth of the
    /// cost of a hand-off.
    ///
    /// It can on a busy gate where time decides nothing, if the clock has been read since the last
    /// such release. A waiter that it hands over is dated early, and any other when it looks.
    #[inline]
    pub fn may_release_untimed(&mut self, id: LevelId) -> bool {
        let (level, now) = (&mut self.levels[id], self.now);
        level.lender.is_busy(now)
            && level.waiting.calls > 0
            && level.is_simple(now)
            && !level.is_timed()
            && level.lender.untimed_at.replace(now) != Some(now)
    }
}

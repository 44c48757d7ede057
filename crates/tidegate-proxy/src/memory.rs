//! One bound on the memory that callers can make the proxy hold.
//!
//! Each connection has an [`Account`], and each buffer that grows with what its caller does has a
//! [`Charge`] to it. A connection's first few kilobytes are free, so an ordinary HTTP/1.1 call is
//! never refused and touches nothing that threads share. `max_connections` bounds those.
//!
//! The rest comes out of the [`MemoryBound`], of which the greedy may use only a part. So when
//! unfinished heads or a few crowded connections have taken all that they can, room is left for
//! everyone else.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

/// What a connection may hold uncounted: the buffer for a head of 8 KiB, and a small body.
const FREE: usize = 32 * 1024;
/// A connection that holds more than this may use only three quarters of the bound.
const LARGE_ACCOUNT: usize = 512 * 1024;

/// What all connections may hold together, beyond what is free.
#[derive(Default)]
pub(crate) struct MemoryBound {
    limit: AtomicUsize,
    used: AtomicUsize,
}

impl MemoryBound {
    pub fn set_limit(&self, bytes: u64) {
        self.limit.store(bytes.try_into().unwrap_or(usize::MAX), Relaxed);
    }

    pub fn used(&self) -> usize {
        // Two threads may note one connection's growth and shrinking out of order.
        self.used.load(Relaxed).cast_signed().max(0).cast_unsigned()
    }
}

/// What one connection holds.
pub(crate) struct Account {
    bound: Arc<MemoryBound>,
    held: AtomicUsize,
}

impl Account {
    pub fn new(bound: Arc<MemoryBound>) -> Arc<Self> {
        Arc::new(Self { bound, held: AtomicUsize::new(0) })
    }

    /// Whether it may hold `more`, and leave all but `quarters` of the bound untouched.
    fn has_room(&self, more: usize, quarters: usize) -> bool {
        let held = self.held.load(Relaxed) + more;
        let quarters = if held > LARGE_ACCOUNT { quarters.min(3) } else { quarters };
        held <= FREE || self.bound.used() + more <= self.bound.limit.load(Relaxed) / 4 * quarters
    }

    fn replace(&self, old: usize, new: usize) {
        let change = new.wrapping_sub(old);
        let before = self.held.fetch_add(change, Relaxed);
        let counted = |held: usize| held.saturating_sub(FREE);
        let change = counted(before.wrapping_add(change)).wrapping_sub(counted(before));
        if change != 0 {
            self.bound.used.fetch_add(change, Relaxed);
        }
    }
}

/// The size of one buffer, which counts against its account until this is dropped.
pub(crate) struct Charge {
    account: Arc<Account>,
    bytes: AtomicUsize,
    was_refused: AtomicBool,
}

impl Charge {
    pub fn new(account: &Arc<Account>) -> Self {
        Self { account: account.clone(), bytes: 0.into(), was_refused: false.into() }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Counts `bytes` even past the bound, for what is already held and cannot be given up.
    pub fn set(&self, bytes: usize) {
        if self.bytes() != bytes {
            self.account.replace(self.bytes.swap(bytes, Relaxed), bytes);
        }
    }

    /// Counts `bytes` if there is room for them.
    pub fn try_set(&self, bytes: usize) -> bool {
        self.try_set_within(bytes, 4)
    }

    /// The same for a head that has not ended, of which nothing is known. These get half the bound.
    pub fn try_set_for_head(&self, bytes: usize) -> bool {
        self.try_set_within(bytes, 2)
    }

    /// The same over HTTP/2, where a refusal ends all the calls of a connection. So these get three
    /// quarters, and a large connection is not refused: there are few, and each has one such head.
    pub fn try_set_for_http2_head(&self, bytes: usize) -> bool {
        if self.account.held.load(Relaxed) > LARGE_ACCOUNT {
            self.set(bytes);
        }
        self.try_set_within(bytes, 3)
    }

    fn try_set_within(&self, bytes: usize, quarters: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes());
        let fits = more == 0 || self.account.has_room(more, quarters);
        if fits {
            self.set(bytes);
        } else {
            self.was_refused.store(true, Relaxed);
        }
        fits
    }

    /// Whether it has ever asked for more than there was room for.
    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Relaxed)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: usize = 64 << 20;

    fn bound() -> Arc<MemoryBound> {
        let bound = Arc::new(MemoryBound::default());
        bound.set_limit(LIMIT as u64);
        bound
    }

    /// New connections, for as long as `take` succeeds on them.
    fn fill(bound: &Arc<MemoryBound>, take: impl Fn(&Charge) -> bool) -> Vec<Charge> {
        std::iter::repeat_with(|| Charge::new(&Account::new(bound.clone())))
            .take_while(take)
            .collect()
    }

    #[test]
    fn each_kind_of_holder_leaves_room_for_the_next_and_all_is_given_back() {
        let bound = bound();
        let is_at =
            |quarters: usize| (LIMIT / 4 * quarters).checked_sub(bound.used()).unwrap() < 1 << 20;
        let heads = fill(&bound, |it| it.try_set_for_head(120 << 10));
        assert!(is_at(2));
        let large = fill(&bound, |it| it.try_set(1 << 20));
        assert!(is_at(3));
        let modest = fill(&bound, |it| it.try_set(FREE + 1000));
        assert!(is_at(4));
        assert!(Charge::new(&Account::new(bound.clone())).try_set_for_head(FREE));
        drop((heads, large, modest));
        assert_eq!(bound.used(), 0);
    }

    #[test]
    fn a_connection_s_charges_share_what_is_free() {
        let bound = bound();
        let account = Account::new(bound.clone());
        let (first, second) = (Charge::new(&account), Charge::new(&account));
        first.set(FREE);
        assert_eq!(bound.used(), 0);
        second.set(100);
        assert_eq!(bound.used(), 100);
        drop(first);
        assert_eq!(bound.used(), 0);
        assert!(!second.try_set(LIMIT) && second.was_refused() && second.bytes() == 100);
    }
}

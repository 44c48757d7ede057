//! The fast path: one compare-and-swap to acquire and one to release. All of the crate's `unsafe`
//! is here, and `models` checks it under loom.
//!
//! The [`Word`] holds what the engine has lent (see `engine::loan`). Whoever takes the lock first
//! swaps the loan out and leaves `LOCKED`, which sends everyone else to the lock too. So at any
//! moment either the word or the engine has the true counts, never both.
//!
//! A [`Claim`] points at its gate without a reference count of its own, since the count would
//! double the cost. What keeps the gate alive is the claim's weight:
//!
//! 1. While a `Gate` handle exists, it holds a reference.
//! 2. The last handle takes the lock, which leaves the word `LOCKED` for good. If any weight is in
//!    flight it parks a reference, and the release that brings the weight to zero takes that out.
//!
//! So a claim may use its gate until it gives up its weight, and not after. Weight is never zero.
#![allow(unsafe_code)]

use std::{
    mem::ManuallyDrop,
    ptr::NonNull,
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use tokio::time::Instant;

use crate::{
    Signal,
    engine::{Hold, Loan, Ticket},
    holders::HolderId,
    shared::Core,
    sync::{Arc, AtomicU64},
};

/// Bits 0-31: free slots. Bits 32-62: admissions left. Bit 63: nothing is lent.
pub(crate) struct Word(AtomicU64);

const ADMISSION: u64 = 1 << 32;
const LOCKED: u64 = 1 << 63;

impl Word {
    pub fn new() -> Self {
        Self(AtomicU64::new(LOCKED))
    }

    /// Only under the lock.
    pub fn lend(&self, loan: Loan) {
        self.0.store(u64::from(loan.admissions) * ADMISSION + u64::from(loan.free), Release);
    }

    /// Only under the lock.
    pub fn reclaim(&self) -> Loan {
        let word = self.0.swap(LOCKED, AcqRel);
        Loan { free: word as u32, admissions: (word / ADMISSION) as u32 }
    }

    /// `LOCKED` has no free slots, so it needs no test of its own.
    #[inline]
    pub fn take(&self, weight: usize) -> bool {
        let take = |word: u64| {
            (word as u32 as usize >= weight && word >= ADMISSION)
                .then(|| word - ADMISSION - weight as u64)
        };
        self.0.fetch_update(Acquire, Relaxed, take).is_ok()
    }

    /// The gate may be freed as soon as this succeeds. That is allowed while `&self` is still in
    /// scope because `Word` is nothing but an atomic, as with the count in an `Arc`.
    #[inline]
    fn give(&self, weight: usize) -> bool {
        let give = |word: u64| (word < LOCKED).then(|| word + weight as u64);
        self.0.fetch_update(Release, Relaxed, give).is_ok()
    }
}

/// Weight that a gate counts as in flight, given back on drop.
///
/// Every field is a whole word. Narrower ones make the processor stall whenever a permit is moved.
pub(crate) struct Claim {
    core: NonNull<Core>,
    hold: Hold,
    /// Its entry among the gate's holders, if it has one.
    pub holder: Option<HolderId>,
}

// SAFETY: a claim is a shared reference to `Core` in all but name, and `Core` is `Send + Sync`.
unsafe impl Send for Claim where Core: Send + Sync {}
// SAFETY: as above.
unsafe impl Sync for Claim where Core: Send + Sync {}

impl Claim {
    /// `hold` must have just been admitted by `core`, and given to no other claim.
    #[inline]
    pub fn new(core: &Arc<Core>, hold: Hold) -> Self {
        // SAFETY: an `Arc` is never null. Its raw pointer, unlike a reference, reaches its counts.
        let core = unsafe { NonNull::new_unchecked(Arc::as_ptr(core).cast_mut()) };
        Self { core, hold, holder: None }
    }

    pub fn hold(&self) -> &Hold {
        &self.hold
    }

    /// Returns the cost that it had.
    pub fn replace_cost(&mut self, cost: u64) -> u64 {
        std::mem::replace(&mut self.hold.cost, cost)
    }

    #[inline]
    pub fn core(&self) -> &Core {
        // SAFETY: the claim still has its weight, so the gate is alive.
        unsafe { self.core.as_ref() }
    }

    pub fn share_core(&self) -> Arc<Core> {
        // SAFETY: the pointer came from an `Arc` that is alive, as above. The borrowed copy is
        // never dropped, so the count only gains the clone.
        let borrowed = ManuallyDrop::new(unsafe { Arc::from_raw(self.core.as_ptr().cast_const()) });
        Arc::clone(&borrowed)
    }

    /// See `Engine::renew`. The weight stays as it is.
    pub fn renew(&mut self, ticket: Option<Ticket>, signal: Signal, now: Instant) -> bool {
        let core = self.core();
        let mut engine = core.lock_untimed();
        engine.tell_time(now);
        let renewed = engine.renew(core.level, &self.hold, signal, ticket);
        drop(engine);
        renewed.map(|hold| self.hold = hold).is_some()
    }

    /// Dropping it, with word of how the call went.
    #[inline]
    pub fn report(self, signal: Signal) {
        ManuallyDrop::new(self).release(Some(signal));
    }

    /// Only once, as the last use of the claim.
    #[inline]
    fn release(&self, signal: Option<Signal>) {
        let plain = self.hold.since.is_none() && self.holder.is_none();
        if !(plain && self.core().word.give(self.hold.weight)) {
            self.release_under_lock(signal);
        }
    }

    #[inline(never)]
    fn release_under_lock(&self, signal: Option<Signal>) {
        // The lock is still in use after the weight has gone, hence a counted reference.
        let core = self.share_core();
        if let Some(holder) = self.holder {
            core.holders.remove(holder);
        }
        if self.hold.since.is_some() || !core.word.give(self.hold.weight) {
            core.release(&self.hold, signal);
        }
    }
}

impl Drop for Claim {
    #[inline]
    fn drop(&mut self) {
        self.release(None);
    }
}

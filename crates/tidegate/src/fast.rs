//! The fast path: one compare-and-swap to acquire and one to release. All of the crate's `unsafe`
//! is here, and `models` checks it under loom.
//!
//! [`Counted`] is a reference-counted pointer, like `Arc`, whose count shares a word with the
//! engine's [`Loan`]. So taking slots and a reference to the gate is one atomic step, and so is
//! giving both back.
//!
//! Memory safety rests on one invariant, which this file keeps by itself: **the count is the number
//! of `Counted` values that point at the allocation**. No operation lets the loan's bits carry into
//! the count, whatever it is given, so a wrong loan can miscount slots but never free a gate.
//!
//! Whoever takes the gate's lock first takes the loan out, which sends everyone else to the lock
//! too. So at any moment either the word or the engine has the true counts, never both.
#![allow(unsafe_code)]

use std::{
    marker::PhantomData,
    mem::ManuallyDrop,
    ops::Deref,
    ptr::NonNull,
    sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release},
};

use tidegate_core::Loan;

use crate::sync::{AtomicU64, fence};

// From the lowest bit: the free slots, the admissions left, whether a loan is out, and the count.
const FREE: u64 = Loan::MOST_SLOTS as u64;
const ADMISSION: u64 = FREE + 1;
const ADMISSIONS: u64 = Loan::MOST_ADMISSIONS as u64 * ADMISSION;
const LENT: u64 = ADMISSIONS + ADMISSION;
const REFERENCE: u64 = LENT << 1;
const LOAN: u64 = REFERENCE - 1;
/// Half of what the count can hold, so that it cannot wrap before a thread sees that it is too high.
const TOO_MANY: u64 = 1 << 63;
const _: () = assert!(ADMISSION.is_power_of_two() && LENT == 1 << 32);

struct Allocation<T> {
    word: AtomicU64,
    value: T,
}

/// A counted reference to a `T`, and to the slots that have been lent with it.
pub(crate) struct Counted<T>(NonNull<Allocation<T>>, PhantomData<Allocation<T>>);

// SAFETY: as with `Arc`, any thread that has one can read the `T`, and may be the one to drop it.
unsafe impl<T: Send + Sync> Send for Counted<T> {}
// SAFETY: a shared one can be cloned, so the same holds.
unsafe impl<T: Send + Sync> Sync for Counted<T> {}

impl<T> Counted<T> {
    pub fn new(value: T) -> Self {
        let allocation = Box::new(Allocation { word: AtomicU64::new(REFERENCE), value });
        Self(NonNull::from(Box::leak(allocation)), PhantomData)
    }

    #[inline]
    fn word(&self) -> &AtomicU64 {
        // SAFETY: `self` is counted, so the allocation is alive. Only the word is borrowed: as with
        // the count of an `Arc`, another thread may free it once it has been decremented.
        unsafe { &(*self.0.as_ptr()).word }
    }

    /// Puts out a loan. It must not be called again before `reclaim`, or the two would mix.
    pub fn lend(&self, loan: Loan) {
        let bits = (u64::from(loan.admissions) * ADMISSION) | u64::from(loan.free) | LENT;
        self.word().fetch_or(bits & LOAN, Release);
    }

    /// Takes back what is left of the loan.
    pub fn reclaim(&self) -> Loan {
        let word = self.word().fetch_and(!LOAN, AcqRel);
        Loan { free: (word & FREE) as u32, admissions: ((word & ADMISSIONS) / ADMISSION) as u32 }
    }

    /// Takes `weight` slots from the loan, and a new reference with them.
    #[inline]
    pub fn take(&self, weight: usize) -> Option<Self> {
        let weight = weight as u64;
        let take = |word: u64| {
            (word & FREE >= weight && word & ADMISSIONS != 0 && word < TOO_MANY)
                .then(|| word + REFERENCE - ADMISSION - weight)
        };
        self.word().fetch_update(Acquire, Relaxed, take).ok().map(|_| Self(self.0, PhantomData))
    }

    /// Gives `weight` slots to the loan, and this reference up with them. It is handed back instead
    /// if no loan is out, or if it is the last.
    #[inline]
    pub fn give(self, weight: usize) -> Result<(), Self> {
        let (this, weight) = (ManuallyDrop::new(self), weight as u64);
        let give = |word: u64| {
            (word & LENT != 0 && weight <= FREE - (word & FREE) && word >= 2 * REFERENCE)
                .then(|| word - REFERENCE + weight)
        };
        let given = this.word().fetch_update(Release, Relaxed, give);
        given.map(drop).map_err(|_| ManuallyDrop::into_inner(this))
    }
}

impl<T> Deref for Counted<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `self` is counted, so the allocation outlives the borrow.
        unsafe { &self.0.as_ref().value }
    }
}

impl<T> Clone for Counted<T> {
    #[inline]
    fn clone(&self) -> Self {
        if self.word().fetch_add(REFERENCE, Relaxed) >= TOO_MANY {
            // A billion references: they are being leaked, and to go on would wrap the count.
            std::process::abort();
        }
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Counted<T> {
    #[inline]
    fn drop(&mut self) {
        if self.word().fetch_sub(REFERENCE, Release) < 2 * REFERENCE {
            fence(Acquire);
            // SAFETY: this was the last reference, and the fence orders every other use before it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

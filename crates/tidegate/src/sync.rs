//! The synchronisation types: loom's under `cfg(tidegate_loom)`, the standard library's otherwise.

#[cfg(tidegate_loom)]
pub(crate) use loom::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicU64, fence},
};
#[cfg(not(tidegate_loom))]
pub(crate) use std::sync::{
    Mutex, MutexGuard,
    atomic::{AtomicU64, fence},
};

/// Ignores poisoning: permits are released in `drop`, where a second panic would abort.
pub(crate) fn unpoisoned<T>(result: std::sync::LockResult<T>) -> T {
    result.unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Takes an engine's lock, standing back for a few microseconds at a time while it is taken.
///
/// The engine's state is some twenty cache lines. Two cores that take strict turns at it spend
/// their time moving those lines, so it is faster for both if one does several steps in a row.
/// Tasks that take turns on two cores run about 1.6 times as fast for it.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    #[cold]
    fn contended<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        const TRIES: u32 = 8;
        const SPINS: u32 = 128;
        for _ in 0..TRIES {
            (0..SPINS).for_each(|_| std::hint::spin_loop());
            if let Ok(guard) = mutex.try_lock() {
                return guard;
            }
        }
        unpoisoned(mutex.lock())
    }
    // Under loom every try would be one more step to interleave.
    if cfg!(tidegate_loom) {
        return unpoisoned(mutex.lock());
    }
    mutex.try_lock().unwrap_or_else(|_| contended(mutex))
}

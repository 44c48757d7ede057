//! The synchronisation types: loom's in this crate's unit tests, the standard library's elsewhere.
//!
//! A unit test that touches a `Gate` is therefore a loom model. Other tests of the gate are in
//! `tests/`.

#[cfg(test)]
pub(crate) use loom::sync::{Arc, Mutex, MutexGuard, atomic::AtomicU64};
#[cfg(not(test))]
pub(crate) use std::sync::{Arc, Mutex, MutexGuard, atomic::AtomicU64};

/// Ignores poisoning: permits are released in `drop`, where a second panic would abort.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

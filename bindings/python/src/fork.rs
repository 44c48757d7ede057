//! Keeping a forked child away from its parent's slots, locks and connections.
//!
//! Whatever refers to a gate notes the process that made it. In a child it is neither used nor
//! dropped, since a thread that did not survive the fork may have held its locks.

use std::{
    cell::RefCell,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use pyo3::prelude::*;
use tidegate::ForkGuard;

use crate::wakes;

static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static GUARDS: RefCell<Option<(ForkGuard, wakes::Mailbox)>> = const { RefCell::new(None) };
}

/// A process, by how many forks it is from the one that imported the module.
#[derive(Clone, Copy, PartialEq)]
pub struct Process(u32);

impl Process {
    #[inline]
    pub fn this() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub fn is_this(self) -> bool {
        self == Self::this()
    }
}

#[pyfunction]
pub fn before_fork() {
    GUARDS.set(Some((ForkGuard::before_fork(), wakes::lock_mailbox())));
}

#[pyfunction]
pub fn after_fork_in_parent() {
    GUARDS.take();
}

#[pyfunction]
pub fn after_fork_in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Some((timer, mut mailbox)) = GUARDS.take() {
        timer.in_child();
        std::mem::forget(std::mem::take(&mut *mailbox));
    }
}

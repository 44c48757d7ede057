//! Telling Java which parked threads to unpark, without calling into the JVM.
//!
//! A release returns the thread that it woke, and its caller unparks that. Every other wake, such
//! as the timer's or a store's, is queued for one Java thread that does nothing else.

use std::{
    cell::Cell,
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError},
    task::Wake,
};

use crate::jni::natives;

/// No thread has this id.
const NOBODY: i64 = 0;

static WOKEN: Mutex<VecDeque<i64>> = Mutex::new(VecDeque::new());
static HAS_WOKEN: Condvar = Condvar::new();

thread_local! {
    /// `Some` while `first_woken_by` runs on this thread.
    static FIRST_WOKEN: Cell<Option<i64>> = const { Cell::new(None) };
}

/// The id of a Java thread that waits at a gate.
pub(crate) struct JavaThread(pub i64);

impl Wake for JavaThread {
    fn wake(self: Arc<Self>) {
        if FIRST_WOKEN.get() == Some(NOBODY) {
            return FIRST_WOKEN.set(Some(self.0));
        }
        WOKEN.lock().unwrap_or_else(PoisonError::into_inner).push_back(self.0);
        HAS_WOKEN.notify_one();
    }
}

/// Runs `release`, and returns the first thread that it woke, which the caller must unpark, or zero.
pub(crate) fn first_woken_by(release: impl FnOnce()) -> i64 {
    /// After a panic too, this thread must stop keeping wakes to itself.
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            FIRST_WOKEN.set(None);
        }
    }
    let _reset = Reset;
    FIRST_WOKEN.set(Some(NOBODY));
    release();
    FIRST_WOKEN.get().unwrap_or(NOBODY)
}

natives! {
    /// Blocks until a thread is to be unparked.
    fn nextWoken(env) -> i64 {
        let woken = WOKEN.lock().unwrap_or_else(PoisonError::into_inner);
        let woken = HAS_WOKEN.wait_while(woken, |woken| woken.is_empty());
        woken.unwrap_or_else(PoisonError::into_inner).pop_front().unwrap_or(NOBODY)
    }
}

//! Sharing a value among threads that clone it all the time.
//!
//! axum clones a service for every call. With one `Arc`, moving its count between two cores costs
//! as much as the rest of an admission, so each thread gets a copy of the value to count on.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Threads beyond this many share copies.
const COPIES: usize = 16;

/// Keeps each copy's count in a cache line of its own.
#[repr(align(128))]
pub(crate) struct Apart<T>(T);

/// A value, copied for each thread.
pub(crate) enum Spread<T> {
    All(Arc<[Arc<Apart<T>>; COPIES]>),
    One(Arc<Apart<T>>),
}

impl<T: Clone> Spread<T> {
    pub fn new(value: T) -> Self {
        Self::All(Arc::new(std::array::from_fn(|_| Arc::new(Apart(value.clone())))))
    }

    /// A handle that is to be cloned in its turn, and so keeps every copy.
    #[inline]
    pub fn share(&self) -> Self {
        match self {
            Self::All(all) => Self::All(all.clone()),
            Self::One(_) => self.clone(),
        }
    }
}

/// Gives the calling thread's copy.
impl<T> Clone for Spread<T> {
    #[inline]
    fn clone(&self) -> Self {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static THREAD: usize = THREADS.fetch_add(1, Relaxed));
        Self::One(Arc::clone(match self {
            Self::All(all) => &all[THREAD.with(|thread| thread % COPIES)],
            Self::One(one) => one,
        }))
    }
}

impl<T> Deref for Spread<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::All(all) => &all[0].0,
            Self::One(one) => &one.0,
        }
    }
}

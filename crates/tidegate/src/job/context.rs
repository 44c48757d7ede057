//! Which job the running code belongs to.

use std::{cell::RefCell, sync::Arc, thread::LocalKey};

use super::{Hosting, Job};

thread_local! {
    static CURRENT: RefCell<Option<Arc<Job>>> = const { RefCell::new(None) };
    /// A hosted task in its first poll. It is the current one while there is no other.
    static HOSTED: RefCell<Option<Hosting>> = const { RefCell::new(None) };
}

/// The job that a call made from here is nested in.
#[inline]
pub(crate) fn current() -> Option<Arc<Job>> {
    let hosted = || HOSTED.try_with(|hosted| hosted.borrow_mut().as_mut()?.make_job()).ok()?;
    CURRENT.try_with(|current| current.borrow().clone()).ok()?.or_else(hosted)
}

/// Runs `code` with `job` as the current one. The reference is moved in and out again, because
/// counting a new one for every poll would cost more than the rest of this.
#[inline]
pub(crate) fn enter<T>(job: &mut Option<Arc<Job>>, code: impl FnOnce() -> T) -> T {
    let _entered = Swapped::new(&CURRENT, job);
    code()
}

/// As `enter`, for a hosted task whose job is made only if `code` asks for it.
#[inline]
pub(crate) fn enter_hosted<T>(hosting: &mut Option<Hosting>, code: impl FnOnce() -> T) -> T {
    let _entered = Swapped::new(&HOSTED, hosting);
    enter(&mut None, code)
}

/// A value that has changed places with a thread-local's until this is dropped.
struct Swapped<'a, T: 'static>(&'static LocalKey<RefCell<T>>, &'a mut T);

impl<'a, T> Swapped<'a, T> {
    #[inline(always)]
    fn new(local: &'static LocalKey<RefCell<T>>, value: &'a mut T) -> Self {
        let mut swapped = Self(local, value);
        swapped.swap();
        swapped
    }

    #[inline(always)]
    fn swap(&mut self) {
        let _ = self.0.try_with(|local| std::mem::swap(&mut *local.borrow_mut(), self.1));
    }
}

impl<T> Drop for Swapped<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.swap();
    }
}

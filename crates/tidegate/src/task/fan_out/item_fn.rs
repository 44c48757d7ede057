//! What makes an item's call.

use futures_util::{FutureExt, future::NeverError};

/// Makes the call for an item: a closure, or one wrapped by
/// [`infallible`](crate::FanOut::infallible).
pub trait ItemFn<T> {
    /// The call's future.
    type Call;

    /// Makes the call.
    fn call(&self, item: T) -> Self::Call;
}

impl<T, F: Fn(T) -> Fut, Fut> ItemFn<T> for F {
    type Call = Fut;

    #[inline]
    fn call(&self, item: T) -> Fut {
        self(item)
    }
}

/// A closure whose calls cannot fail. See [`FanOut::infallible`](crate::FanOut::infallible).
#[derive(Debug)]
pub struct NeverFails<F>(pub(super) F);

impl<T, F: Fn(T) -> Fut, Fut: Future> ItemFn<T> for NeverFails<F> {
    type Call = NeverError<Fut>;

    #[inline]
    fn call(&self, item: T) -> Self::Call {
        (self.0)(item).never_error()
    }
}

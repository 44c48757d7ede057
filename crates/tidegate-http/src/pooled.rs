//! What a layer over a [`Pool`](tidegate::Pool) and the code around it tell each other.

use std::sync::{Arc, Mutex};

use http::Extensions;
use tidegate::{Permit, Signal};

/// A request extension: the name of the member of a [`Pool`](tidegate::Pool) that the call was given
/// to. A layer over [`Pool::gate`](tidegate::Pool::gate) adds it for the service behind it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChosenMember(pub Arc<str>);

impl ChosenMember {
    /// Adds it to a request's extensions, if `permit` is a pool's.
    #[inline]
    pub fn note(permit: &Permit, extensions: &mut Extensions) {
        if let Some(name) = permit.member() {
            extensions.insert(Self(name));
        }
    }
}

/// A request extension for a call that a member did not run. The layer then keeps the call's place
/// in the queue, and gives it to another member: see [`tidegate::Request::instead_of`].
#[derive(Clone, Debug)]
pub struct InsteadOf(Arc<Mutex<Option<(Permit, Signal)>>>);

impl InsteadOf {
    /// `permit` is the earlier attempt's, [taken](crate::GateBody::take_permit) from its response.
    /// It is returned with `signal` once the call has joined the queue again.
    pub fn new(permit: Permit, signal: Signal) -> Self {
        Self(Arc::new(Mutex::new(Some((permit, signal)))))
    }

    #[inline]
    pub(crate) fn take(extensions: &mut Extensions) -> Option<(Permit, Signal)> {
        extensions.remove::<Self>()?.0.lock().ok()?.take()
    }
}

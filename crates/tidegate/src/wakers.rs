//! Who is to be woken by which of the engine's events.

use std::task::Waker;

use foldhash::HashMap;
use tidegate_core::{Event, Ticket};

/// Waking or dropping a waker can run anyone's code, so neither is done under the lock: each
/// method moves those that are finished with into a [`WakeList`].
#[derive(Default)]
pub(crate) struct Wakers {
    /// By the index of each waiter's ticket.
    waiters: Vec<Option<Waker>>,
    watchers: HashMap<Event, Vec<Waker>>,
}

impl Wakers {
    /// Says whom to wake when a waiter is answered, or with `None` that it has gone.
    #[inline]
    pub fn set_waiter(&mut self, ticket: Ticket, waker: Option<&Waker>, list: &mut WakeList) {
        if self.waiters.len() <= ticket.index() {
            self.waiters.resize(ticket.index() + 1, None);
        }
        let known = &mut self.waiters[ticket.index()];
        if !known.as_ref().zip(waker).is_some_and(|(known, new)| known.will_wake(new))
            && let Some(replaced) = std::mem::replace(known, waker.cloned())
        {
            list.rest.get_or_insert_default().to_drop.push(replaced);
        }
    }

    pub fn add_watcher(&mut self, event: Event, waker: &Waker) {
        let watchers = self.watchers.entry(event).or_default();
        if !watchers.iter().any(|known| known.will_wake(waker)) {
            watchers.push(waker.clone());
        }
    }

    #[inline]
    pub fn take(&mut self, event: Event, list: &mut WakeList) {
        if let Event::Answered(ticket) = event {
            let waker = self.waiters.get_mut(ticket.index()).and_then(Option::take);
            waker.into_iter().for_each(|waker| list.push(waker));
        } else {
            self.watchers.remove(&event).into_iter().flatten().for_each(|waker| list.push(waker));
        }
    }
}

/// Tasks that are woken when it is dropped. The usual single one needs no allocation.
#[derive(Default)]
pub(crate) struct WakeList {
    first: Option<Waker>,
    rest: Option<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    to_wake: Vec<Waker>,
    to_drop: Vec<Waker>,
}

impl WakeList {
    #[inline]
    fn push(&mut self, waker: Waker) {
        match self.first {
            None => self.first = Some(waker),
            Some(_) => self.rest.get_or_insert_default().to_wake.push(waker),
        }
    }
}

impl Drop for WakeList {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(first) = self.first.take() {
            first.wake();
        }
        if let Some(rest) = self.rest.take() {
            rest.wake();
        }
    }
}

impl Rest {
    #[cold]
    #[allow(clippy::boxed_local, reason = "the box is freed here, out of the usual path")]
    fn wake(self: Box<Self>) {
        self.to_wake.into_iter().for_each(Waker::wake);
    }
}

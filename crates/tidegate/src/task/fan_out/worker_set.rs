//! The workers of a fan-out that runs in place.
//!
//! It does the job of `FuturesUnordered` for a few long-lived futures that are woken often. A wake
//! sets one bit, where that takes six atomic steps, and those would be a fifth of an item's cost.

use std::{
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::{Context, Wake, Waker},
};

use futures_util::task::AtomicWaker;
use slab::Slab;

const GROUP: usize = u64::BITS as usize;

pub(super) struct WorkerSet<W> {
    workers: Slab<Pin<Box<W>>>,
    /// One for each place in `workers`. A wake that was meant for an earlier worker does no harm.
    wakers: Vec<Waker>,
    groups: Vec<Arc<Group>>,
    parent: Arc<AtomicWaker>,
}

/// Sixty-four places.
struct Group {
    woken: AtomicU64,
    parent: Arc<AtomicWaker>,
}

struct PlaceWaker {
    group: Arc<Group>,
    bit: u64,
}

impl Wake for PlaceWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Whoever set an earlier bit has woken the parent, which has yet to take them.
        if self.group.woken.fetch_or(self.bit, SeqCst) == 0 {
            self.group.parent.wake();
        }
    }
}

impl<W> Default for WorkerSet<W> {
    fn default() -> Self {
        Self {
            workers: Slab::new(),
            wakers: Vec::new(),
            groups: Vec::new(),
            parent: Arc::default(),
        }
    }
}

impl<W: Future<Output = ()>> WorkerSet<W> {
    /// Adds a worker, which the next `poll` polls. That does not wake the parent.
    pub fn push(&mut self, worker: W) {
        let place = self.workers.insert(Box::pin(worker));
        let (group, bit) = (place / GROUP, 1 << (place % GROUP));
        if group == self.groups.len() {
            let (woken, parent) = (AtomicU64::new(0), self.parent.clone());
            self.groups.push(Arc::new(Group { woken, parent }));
        }
        if place == self.wakers.len() {
            self.wakers
                .push(Arc::new(PlaceWaker { group: self.groups[group].clone(), bit }).into());
        }
        self.groups[group].woken.fetch_or(bit, SeqCst);
    }

    /// Polls each worker that has been woken, once, and drops those that end.
    pub fn poll(&mut self, parent: &Waker) {
        self.parent.register(parent);
        for (number, group) in self.groups.iter().enumerate() {
            let mut woken =
                if group.woken.load(SeqCst) == 0 { 0 } else { group.woken.swap(0, SeqCst) };
            while woken != 0 {
                let place = number * GROUP + woken.trailing_zeros() as usize;
                woken &= woken - 1;
                let cx = &mut Context::from_waker(&self.wakers[place]);
                if self.workers.get_mut(place).is_some_and(|it| it.as_mut().poll(cx).is_ready()) {
                    self.workers.remove(place);
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.workers.len()
    }

    pub fn clear(&mut self) {
        self.workers.clear();
    }
}

//! Items that wait for a slot.
//!
//! They wait in *lines* of items that the gate would serve in order anyway. Only the first of a
//! line asks the gate, so a fan-out of any size takes turns with the gate's other callers.
//!
//! No line is forgotten: **a line with items either has a waiter that will wake it, or has been
//! woken, or is being served by someone who will leave it in one of those states.**

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Wake, Waker},
};

use foldhash::HashMap;

use super::outcome::{Finished, Outcome};
use crate::{
    Key, Rejected,
    sync::unpoisoned,
    task::{
        admission::{Admission, Applicant},
        retry::Retry,
    },
};

/// An item that is not running.
pub(super) struct Pending<T, E> {
    pub index: usize,
    pub item: T,
    /// Its own request, if the fan-out's does not do.
    pub own: Option<Box<Applicant>>,
    /// If it has run before, its retry and the error that led to it.
    pub retry: Option<Box<(Retry, E)>>,
}

impl<T, E> Pending<T, E> {
    /// An item that has run once is never given back as if it had not.
    pub fn give_up<O>(self, rejected: Option<Rejected>) -> Finished<T, O, E> {
        let outcome = match (self.retry, rejected) {
            (Some(retry), _) => Outcome::Failed(retry.1),
            (None, Some(rejected)) => Outcome::Rejected(self.item, rejected),
            (None, None) => Outcome::NotStarted(self.item),
        };
        Finished::new(self.index, outcome)
    }
}

/// A gate's address, a key and a priority.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct LineId(usize, Option<Key>, i32);

impl LineId {
    pub fn of(applicant: &Applicant) -> Self {
        let request = &applicant.request;
        let call = &request.options.call;
        Self(Arc::as_ptr(&request.gate.0).addr(), call.key, call.priority)
    }
}

/// The lines that the driver is to look at. It has a lock of its own, because gates wake lines.
#[derive(Default)]
pub(super) struct WokenLines(Mutex<(Vec<Arc<LineWaker>>, Option<Waker>)>);

impl WokenLines {
    /// Moves them into `lines`. `driver` is woken when there are more.
    pub fn take(&self, lines: &mut Vec<Arc<LineWaker>>, driver: &Waker) {
        let driver = driver.clone();
        let mut woken = unpoisoned(self.0.lock());
        lines.append(&mut woken.0);
        let _replaced = woken.1.replace(driver);
        drop(woken);
    }

    pub fn wake_driver(&self) {
        let driver = unpoisoned(self.0.lock()).1.take();
        driver.into_iter().for_each(Waker::wake);
    }
}

/// Puts its line among the woken, once until the driver has looked.
pub(super) struct LineWaker {
    pub id: LineId,
    is_woken: AtomicBool,
    woken: std::sync::Weak<WokenLines>,
}

impl LineWaker {
    /// The driver is about to look at the line.
    pub fn reset(&self) {
        self.is_woken.store(false, SeqCst);
    }
}

impl Wake for LineWaker {
    fn wake(self: Arc<Self>) {
        if !self.is_woken.swap(true, SeqCst)
            && let Some(lines) = self.woken.upgrade()
        {
            let mut woken = unpoisoned(lines.0.lock());
            woken.0.push(self);
            let driver = woken.1.take();
            drop(woken);
            driver.into_iter().for_each(Waker::wake);
        }
    }
}

struct Line<T, E> {
    items: VecDeque<Pending<T, E>>,
    /// The first item's wait, if it has asked.
    asked: Option<Box<Admission>>,
    waker: Arc<LineWaker>,
    /// How many workers it may start at once. See `next_burst`.
    burst: usize,
}

/// The first item of a line, taken off it to ask the gate.
pub(super) struct Claim<T, E> {
    pub pending: Pending<T, E>,
    /// Its wait, if it has asked already, and its line's waker.
    pub asked: Option<(Box<Admission>, Arc<LineWaker>)>,
}

pub(super) struct Lines<T, E> {
    lines: HashMap<LineId, Line<T, E>>,
    woken: Arc<WokenLines>,
}

impl<T, E> Lines<T, E> {
    pub fn new(woken: Arc<WokenLines>) -> Self {
        Self { lines: HashMap::default(), woken }
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn has_asked(&self, id: LineId) -> bool {
        self.lines.get(&id).is_some_and(|line| line.asked.is_some())
    }

    /// Makes the line if there is none, and then says so: someone must see to a new line.
    fn line(&mut self, id: LineId) -> (&mut Line<T, E>, bool) {
        let mut is_new = false;
        let line = self.lines.entry(id).or_insert_with(|| {
            is_new = true;
            let (is_woken, woken) = (AtomicBool::new(false), Arc::downgrade(&self.woken));
            let waker = Arc::new(LineWaker { id, is_woken, woken });
            Line { items: VecDeque::new(), asked: None, waker, burst: 1 }
        });
        (line, is_new)
    }

    /// Adds items at the back. Returns the line's waker if the line is new.
    pub fn extend(
        &mut self,
        id: LineId,
        items: impl IntoIterator<Item = Pending<T, E>>,
    ) -> Option<Arc<LineWaker>> {
        let (line, is_new) = self.line(id);
        line.items.extend(items);
        is_new.then(|| line.waker.clone())
    }

    /// Puts an item at the front, with its wait if it has one, and returns the line's waker.
    ///
    /// If another item has asked meanwhile, this one goes behind that. Its wait is then returned,
    /// to be withdrawn.
    pub fn put_first(
        &mut self,
        id: LineId,
        pending: Pending<T, E>,
        asked: Option<Box<Admission>>,
    ) -> (Arc<LineWaker>, Option<Box<Admission>>) {
        let (line, _) = self.line(id);
        if line.asked.is_some() {
            line.items.insert(1, pending);
            return (line.waker.clone(), asked);
        }
        line.items.push_front(pending);
        line.asked = asked;
        (line.waker.clone(), None)
    }

    /// Takes the line's first item, or removes the line if it has none.
    #[inline]
    pub fn claim(&mut self, id: LineId) -> Option<Claim<T, E>> {
        let line = self.lines.get_mut(&id)?;
        let Some(pending) = line.items.pop_front() else {
            self.lines.remove(&id);
            return None;
        };
        Some(Claim { pending, asked: line.asked.take().map(|it| (it, line.waker.clone())) })
    }

    /// How many workers to start for the line before giving them a chance to show that they are
    /// enough. It doubles each time, until the line runs out.
    pub fn next_burst(&mut self, id: LineId) -> usize {
        let Some(line) = self.lines.get_mut(&id) else { return 1 };
        let doubled = line.burst.saturating_mul(2);
        std::mem::replace(&mut line.burst, doubled)
    }

    /// Takes out every wait and every item.
    pub fn drain(&mut self) -> (Vec<Admission>, Vec<Pending<T, E>>) {
        let waits = self.lines.values_mut().filter_map(|line| Some(*line.asked.take()?)).collect();
        (waits, self.lines.drain().flat_map(|(_, line)| line.items).collect())
    }
}

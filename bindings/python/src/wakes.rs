//! Turning the gate's wakes into calls of Python functions.
//!
//! A wake may come under one of this crate's locks, or on the timer's or a store's thread, where
//! waiting for the GIL would hold up every gate. So it only queues its callback. One that is caused
//! inside [`delivering`] is called by that thread on its way out. Any other goes to the mailbox,
//! which a Python thread empties.

use std::{
    cell::{Cell, RefCell},
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    task::Wake,
};

use pyo3::prelude::*;

/// A function of no arguments that wakes a waiter. Calling it twice does no harm.
pub struct Callback(pub Py<PyAny>);

pub type Mailbox = MutexGuard<'static, Vec<Arc<Callback>>>;

static MAILBOX: Mutex<Vec<Arc<Callback>>> = Mutex::new(Vec::new());
static HAS_MAIL: Condvar = Condvar::new();

#[derive(Clone, Copy, PartialEq)]
enum Delivery {
    Off,
    NothingDue,
    Due,
}

thread_local! {
    static DELIVERY: Cell<Delivery> = const { Cell::new(Delivery::Off) };
    static DUE: RefCell<Vec<Arc<Callback>>> = const { RefCell::new(Vec::new()) };
}

/// Locks a mutex whose data is sound even after a panic.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn lock_mailbox() -> Mailbox {
    lock(&MAILBOX)
}

fn post(callbacks: impl IntoIterator<Item = Arc<Callback>>) {
    lock_mailbox().extend(callbacks);
    HAS_MAIL.notify_one();
}

impl Wake for Callback {
    fn wake(self: Arc<Self>) {
        if DELIVERY.get() == Delivery::Off {
            return post([self]);
        }
        DELIVERY.set(Delivery::Due);
        DUE.with_borrow_mut(|due| due.push(self));
    }
}

/// Runs `change`, and then calls the callbacks that it woke. If one raises, as it may on Ctrl-C,
/// it and the rest are left to the mailbox.
#[inline]
pub fn delivering<T>(py: Python<'_>, change: impl FnOnce() -> T) -> PyResult<T> {
    /// Ends the delivery even after a panic.
    struct Outer(Delivery);
    impl Drop for Outer {
        #[inline]
        fn drop(&mut self) {
            DELIVERY.set(self.0);
        }
    }
    let outer = Outer(DELIVERY.replace(Delivery::NothingDue));
    let result = change();
    let is_due = DELIVERY.get() == Delivery::Due;
    drop(outer);
    if is_due {
        call_due(py)?;
    }
    Ok(result)
}

fn call_due(py: Python<'_>) -> PyResult<()> {
    let mut due = DUE.take().into_iter();
    while let Some(callback) = due.next() {
        if let Err(error) = callback.0.call0(py) {
            post([callback].into_iter().chain(due));
            return Err(error);
        }
    }
    Ok(())
}

/// Waits, without the GIL, until the mailbox has callbacks, and takes them.
#[pyfunction]
pub fn next_wakes(py: Python<'_>) -> Vec<Py<PyAny>> {
    let mail = py.detach(|| {
        let mailbox = HAS_MAIL.wait_while(lock_mailbox(), |mail| mail.is_empty());
        std::mem::take(&mut *mailbox.unwrap_or_else(PoisonError::into_inner))
    });
    mail.iter().map(|callback| callback.0.clone_ref(py)).collect()
}

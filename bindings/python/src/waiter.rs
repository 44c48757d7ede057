//! Asking a gate, and waiting for its answer on an event loop or a thread.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tidegate::{Rejected, Request, Turn};

use crate::{
    fork::Process,
    options::Options,
    permit::{self, Inherited, Permit},
    rejected,
    wakes::{Callback, delivering, lock},
};

/// How long a blocked thread may take to answer Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

/// What a call that was not refused has.
#[derive(IntoPyObject)]
pub enum Joined<'py> {
    Now(Bound<'py, Permit>),
    Later(Bound<'py, Waiter>),
}

impl<'py> Joined<'py> {
    /// Asks the gate of `request`, as a child of the current call.
    pub fn ask(py: Python<'py>, request: Request, options: &Options) -> PyResult<Self> {
        let parent = permit::current(py)?.map(Bound::unbind);
        let inherited = options.inherit(parent.as_ref().map(Py::get));
        let request = options.describe(request, inherited);
        let turn = delivering(py, || match &parent {
            Some(parent) => parent.get().enter(|| request.join()),
            None => request.join(),
        })?;
        Self::of(py, turn, inherited, parent)
    }

    #[inline]
    pub fn of(
        py: Python<'py>,
        turn: Result<Turn, Rejected>,
        inherited: Inherited,
        parent: Option<Py<Permit>>,
    ) -> PyResult<Self> {
        Ok(match turn.map_err(|why| rejected::raise(py, why))? {
            Turn::Now(permit) => Self::Now(Bound::new(py, Permit::new(permit, inherited, parent))?),
            Turn::Later(waiter) => {
                let (queued, process) = (Mutex::new(Some(waiter)), Process::this());
                Self::Later(Bound::new(py, Waiter { queued, inherited, parent, process })?)
            }
        })
    }
}

/// A call in a gate's queue.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Waiter {
    /// `None` once it has had its answer or has left.
    queued: Mutex<Option<tidegate::Waiter>>,
    inherited: Inherited,
    parent: Option<Py<Permit>>,
    process: Process,
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Waiter {
    fn take(&self) -> Option<tidegate::Waiter> {
        let waiter = lock(&self.queued).take();
        if self.process.is_this() {
            return waiter;
        }
        mem::forget(waiter);
        None
    }

    fn look(&self, py: Python<'_>, waker: &Waker) -> PyResult<Option<Permit>> {
        // It is taken out because a poll drops the last callback, which may run Python code.
        let mut waiter = self.take().ok_or_else(|| {
            PyRuntimeError::new_err("the call has left the queue, or waited in a parent process")
        })?;
        let polled = delivering(py, || {
            let polled = Pin::new(&mut waiter).poll(&mut Context::from_waker(waker));
            *lock(&self.queued) = polled.is_pending().then_some(waiter);
            polled
        })?;
        let Poll::Ready(answer) = polled else { return Ok(None) };
        let permit = answer.map_err(|why| rejected::raise(py, why))?;
        let parent = self.parent.as_ref().map(|parent| parent.clone_ref(py));
        Ok(Some(Permit::new(permit, self.inherited, parent)))
    }
}

#[pymethods]
impl Waiter {
    /// The permit, or None if there is no answer yet. `wake` is then called, on any thread.
    fn poll(&self, py: Python<'_>, wake: Py<PyAny>) -> PyResult<Option<Permit>> {
        self.look(py, &Arc::new(Callback(wake)).into())
    }

    /// Blocks without the GIL until there is an answer. A signal's exception gives up the place.
    pub fn wait(&self, py: Python<'_>) -> PyResult<Permit> {
        let waker = Arc::new(Unpark(thread::current())).into();
        loop {
            if let Some(permit) = self.look(py, &waker)? {
                return Ok(permit);
            }
            py.detach(|| thread::park_timeout(SIGNAL_CHECK));
            if let Err(interrupt) = py.check_signals() {
                self.leave(py)?;
                return Err(interrupt);
            }
        }
    }

    /// Gives up the place, and passes on a permit that has been granted and not collected.
    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        delivering(py, || drop(self.take()))
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.take();
    }
}

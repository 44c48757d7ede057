//! A running call, and the context variable that makes it the parent of the calls made inside it.
//!
//! The variable is never reset when a call ends, as a block may be left in another context than it
//! was entered in. A reader goes on from a permit that has ended to the one that it was made in.

use std::{
    future::poll_fn,
    mem,
    pin::pin,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Poll, Waker},
    time::Duration,
};

use pyo3::{
    exceptions::PyValueError,
    prelude::*,
    sync::PyOnceLock,
    types::{IntoPyDict, PyNone},
};
use tidegate::{Abandon, HostedTask, Key, Signal};
use tokio::time::Instant;

use crate::{
    fork::Process,
    wakes::{delivering, lock},
};

/// The context variable, and its methods, which are looked up once.
pub struct Context {
    pub variable: Py<PyAny>,
    get: Py<PyAny>,
    set: Py<PyAny>,
}

impl Context {
    #[inline]
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static CONTEXT: PyOnceLock<Context> = PyOnceLock::new();
        CONTEXT.get_or_try_init(py, || {
            let default = [("default", PyNone::get(py))].into_py_dict(py)?;
            let variable = py.import("contextvars")?.call_method(
                "ContextVar",
                ("tidegate",),
                Some(&default),
            )?;
            let (get, set) = (variable.getattr("get")?.unbind(), variable.getattr("set")?.unbind());
            Ok(Self { variable: variable.unbind(), get, set })
        })
    }

    /// The permit that was last made current here, which may have ended.
    #[inline]
    pub fn latest(py: Python<'_>) -> PyResult<Option<Bound<'_, Permit>>> {
        Ok(Self::get(py)?.get.bind(py).call0()?.cast_into_exact().ok())
    }

    #[inline]
    pub fn set(permit: &Bound<'_, Permit>) -> PyResult<()> {
        Self::get(permit.py())?.set.call1(permit.py(), (permit,)).map(drop)
    }
}

/// The permit of the gated call that this code runs in, or None outside one.
#[pyfunction]
#[inline]
pub fn current(py: Python<'_>) -> PyResult<Option<Bound<'_, Permit>>> {
    Ok(Context::latest(py)?.and_then(first_running))
}

#[inline]
fn first_running(mut permit: Bound<'_, Permit>) -> Option<Bound<'_, Permit>> {
    loop {
        let state = lock(&permit.get().state);
        if permit.get().process.is_this() && !matches!(state.held, Held::Ended) {
            drop(state);
            return Some(permit);
        }
        let parent = state.parent.as_ref().map(|it| it.bind(permit.py()).clone());
        drop(state);
        permit = parent?;
    }
}

/// What a call has from its options or its parent, and passes on to its children.
#[derive(Clone, Copy, Default)]
pub struct Inherited {
    pub key: Option<Key>,
    pub priority: i32,
    pub deadline: Option<Instant>,
}

enum Held {
    Alone(tidegate::Permit),
    /// It has made a call of its own, so the gate must know it for a parent.
    Parent(Box<HostedTask>),
    Ended,
}

struct State {
    held: Held,
    parent: Option<Py<Permit>>,
    signal: Option<Signal>,
    caller_left_at: Option<Instant>,
}

/// The right to run one call. It goes back when its block or its work ends.
#[pyclass(frozen, module = "tidegate")]
pub struct Permit {
    state: Mutex<State>,
    pub inherited: Inherited,
    pub process: Process,
    /// Its place among its gate's open `with` blocks, or [`Self::NO_BLOCK`].
    pub block: AtomicUsize,
}

impl Permit {
    pub const NO_BLOCK: usize = usize::MAX;

    #[inline]
    pub fn new(permit: tidegate::Permit, inherited: Inherited, parent: Option<Py<Self>>) -> Self {
        let state = State { held: Held::Alone(permit), parent, signal: None, caller_left_at: None };
        let block = AtomicUsize::new(Self::NO_BLOCK);
        Self { state: Mutex::new(state), inherited, process: Process::this(), block }
    }

    pub fn note_signal(&self, signal: Signal) {
        lock(&self.state).signal = Some(signal);
    }

    pub fn is_block(&self) -> bool {
        self.block.load(Relaxed) != Self::NO_BLOCK
    }

    pub fn parent<'py>(&self, py: Python<'py>) -> Option<Bound<'py, Self>> {
        lock(&self.state).parent.as_ref().map(|parent| parent.bind(py).clone())
    }

    /// Runs `code` as the gate's current task, so that a call which it makes is nested in this one.
    pub fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        if !self.process.is_this() {
            return code();
        }
        let state = &mut *lock(&self.state);
        state.held = match mem::replace(&mut state.held, Held::Ended) {
            Held::Alone(permit) => {
                let mut permit = Some(permit);
                let mut host =
                    || permit.take().map(|it| HostedTask::new(it, self.inherited.deadline));
                let task = match state.parent.as_ref().filter(|_| state.caller_left_at.is_none()) {
                    Some(parent) => parent.get().enter(&mut host as &mut dyn FnMut() -> _),
                    None => host(),
                };
                task.map_or(Held::Ended, |task| Held::Parent(Box::new(task)))
            }
            held => held,
        };
        match &mut state.held {
            Held::Parent(task) => run_as(task, code),
            _ => code(),
        }
    }

    /// Looks at the gate's permit, unless the call has ended.
    pub fn inspect<T>(&self, look: impl FnOnce(&tidegate::Permit) -> T) -> Option<T> {
        match &lock(&self.state).held {
            Held::Alone(permit) if self.process.is_this() => Some(look(permit)),
            Held::Parent(task) if self.process.is_this() => task.permit().map(look),
            _ => None,
        }
    }

    /// Ends the call, unless it has ended. `release` gets the gate's permit and what the work reported.
    #[inline]
    pub fn end_with(
        &self,
        py: Python<'_>,
        release: impl FnOnce(tidegate::Permit, Option<Signal>),
    ) -> PyResult<()> {
        let mut state = lock(&self.state);
        let (held, signal) = (mem::replace(&mut state.held, Held::Ended), state.signal);
        let parent = state.parent.take();
        drop(state);
        if let Some(parent) = parent {
            // Otherwise calls that each start the next and then end would make an endless chain.
            let running = first_running(parent.into_bound(py)).map(Bound::unbind);
            lock(&self.state).parent = running;
        }
        delivering(py, || match held {
            held if !self.process.is_this() => mem::forget(held),
            Held::Alone(permit) => release(permit, signal),
            Held::Parent(mut task) => task
                .end()
                .into_iter()
                .zip([release])
                .for_each(|(permit, release)| release(permit, signal)),
            Held::Ended => {}
        })
    }
}

fn run_as<T>(task: &mut HostedTask, code: impl FnOnce() -> T) -> T {
    let mut code = Some(code);
    let work = pin!(poll_fn(|_| Poll::Ready(code.take().map(|code| code()))));
    match task.poll(work, &mut std::task::Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(Some(result))) => result,
        _ => unreachable!("only `Gate::shutdown` aborts a task, and Python has no way to call it"),
    }
}

#[pymethods]
impl Permit {
    /// Replaces the call's estimated cost with what it really cost.
    fn settle(&self, py: Python<'_>, actual: u64) -> PyResult<()> {
        delivering(py, || match &mut lock(&self.state).held {
            _ if !self.process.is_this() => {}
            Held::Alone(permit) => permit.settle(actual),
            Held::Parent(task) => run_as(task, || tidegate::current().settle(actual)),
            Held::Ended => {}
        })
    }

    /// Says how the call went: "success", "overloaded", "failed", "unreachable" or "invalid".
    /// Without this, an exception is "failed" and anything else "success". The slot is still held.
    fn report(&self, signal: &str) -> PyResult<()> {
        let signal = match signal {
            "success" => Signal::Success,
            "overloaded" => Signal::Overloaded,
            "failed" => Signal::Failed,
            "unreachable" => Signal::Unreachable,
            "invalid" => Signal::Invalid,
            _ => {
                return Err(PyValueError::new_err(format!(
                    "{signal:?} is not one of: success, overloaded, failed, unreachable, invalid"
                )));
            }
        };
        self.note_signal(signal);
        Ok(())
    }

    /// The seconds until the call's deadline, or None if it has none.
    #[getter]
    fn time_left(&self) -> Option<f64> {
        Some(self.inherited.deadline?.saturating_duration_since(Instant::now()).as_secs_f64())
    }

    /// Whether nobody waits for the work any more. Work that can stop cleanly may then do so.
    #[getter]
    fn has_caller_left(&self) -> bool {
        lock(&self.state).caller_left_at.is_some()
    }

    /// Whether Redis may since have given this slot to another replica.
    #[getter]
    fn lease_lost(&self) -> bool {
        self.inspect(tidegate::Permit::lease_lost).unwrap_or(false)
    }

    #[inline]
    #[pyo3(name = "_end")]
    pub fn end(&self, py: Python<'_>, has_failed: bool) -> PyResult<()> {
        let seen = if has_failed { Signal::Failed } else { Signal::Success };
        self.end_with(py, |permit, reported| permit.report(reported.unwrap_or(seen)))
    }

    /// Ends a call whose work was not seen to end.
    #[pyo3(name = "_release_unseen")]
    fn release_unseen(&self, py: Python<'_>) -> PyResult<()> {
        self.end_with(py, |permit, _| permit.release_unseen())
    }

    /// Counts that the caller has left, and gives the seconds after which the gate's settings have
    /// the work cancelled, if ever.
    #[pyo3(name = "_abandon")]
    fn abandon(&self) -> Option<f64> {
        let mut state = lock(&self.state);
        state.caller_left_at = Some(Instant::now());
        if let (Held::Parent(task), true) = (&state.held, self.process.is_this()) {
            task.caller_left();
        }
        drop(state);
        let cancel_in = self.inspect(|permit| {
            permit.note_abandoned();
            let is_cancel = permit.on_abandon() == Abandon::Cancel;
            is_cancel.then_some(Duration::ZERO).or(permit.settings().call_timeout)
        });
        Some(cancel_in??.as_secs_f64())
    }

    /// The seconds until a call whose caller has left counts as hung.
    #[pyo3(name = "_hung_in")]
    fn hung_in(&self) -> f64 {
        let alone_for = lock(&self.state).caller_left_at.map(|at| at.elapsed()).unwrap_or_default();
        // A permit from the fast path has no age, but is at least as old as its caller's leaving.
        let left =
            |it: &tidegate::Permit| it.hung_in().saturating_sub(alone_for.saturating_sub(it.age()));
        self.inspect(left).unwrap_or_default().as_secs_f64()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if !self.process.is_this() {
            mem::forget(mem::replace(&mut lock(&self.state).held, Held::Ended));
        }
    }
}

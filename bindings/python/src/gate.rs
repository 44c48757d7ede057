//! The base class of `tidegate.Gate`: `with`, `async with`, and the methods that need no loop.

use std::{
    mem,
    sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed},
};

use pyo3::{
    exceptions::{PyRuntimeError, PyValueError},
    intern,
    prelude::*,
    sync::PyOnceLock,
    types::{PyDict, PyTuple},
};
use slab::Slab;
use tidegate_bindings::{Opened, Replica};
use tidegate_llm::Models;

use crate::{
    fork::Process,
    options::{self, Options},
    permit::{self, Context, Inherited, Permit},
    waiter::Joined,
    wakes::{delivering, lock},
};

#[pyclass(frozen, subclass, module = "tidegate._native")]
pub struct Gate {
    recipe: Recipe,
    built: Mutex<Built>,
}

/// What the gate was made from, so that a forked child can make its own.
struct Recipe {
    name: String,
    settings: Vec<(String, String)>,
    within: Option<Py<Gate>>,
}

/// The gate as one process has it.
struct Built {
    process: Process,
    gate: tidegate::Gate,
    replica: Option<Replica>,
    models: Option<Arc<Models>>,
    /// What `set_limit` and `close` have done, which a forked child cannot ask the parent's gate.
    new_limit: Option<usize>,
    is_closed: bool,
    /// The permits of the `with gate` blocks that are open.
    blocks: Slab<Py<Permit>>,
}

impl Built {
    fn new(recipe: &Recipe, new_limit: Option<usize>, is_closed: bool) -> PyResult<Self> {
        let outer = recipe.within.as_ref().map(|outer| outer.get().handle()).transpose()?;
        let Opened { gate, replica } =
            tidegate_bindings::open(&recipe.name, &recipe.settings, outer.as_ref())
                .map_err(PyValueError::new_err)?;
        new_limit.into_iter().for_each(|limit| gate.set_limit(limit));
        if is_closed {
            gate.close();
        }
        let (process, blocks) = (Process::this(), Slab::new());
        Ok(Self { process, gate, replica, models: None, new_limit, is_closed, blocks })
    }
}

impl Gate {
    /// This process's gate. A forked child builds its own on first use.
    #[inline]
    fn built(&self) -> PyResult<MutexGuard<'_, Built>> {
        let mut built = lock(&self.built);
        if !built.process.is_this() {
            let own = Built::new(&self.recipe, built.new_limit, built.is_closed)?;
            mem::forget(mem::replace(&mut *built, own));
        }
        Ok(built)
    }

    pub fn handle(&self) -> PyResult<tidegate::Gate> {
        Ok(self.built()?.gate.clone())
    }

    /// What the gate has learned of the models that are called through it.
    pub fn models(&self) -> PyResult<Arc<Models>> {
        let Built { gate, models, .. } = &mut *self.built()?;
        Ok(models.get_or_insert_with(|| Arc::new(Models::new(gate.clone()))).clone())
    }

    #[inline]
    fn join_plain<'py>(&self, py: Python<'py>) -> PyResult<Joined<'py>> {
        if permit::current(py)?.is_some() {
            return self.join(py, &Options::default());
        }
        let turn = delivering(py, || self.built().map(|built| built.gate.join()))??;
        Joined::of(py, turn, Inherited::default(), None)
    }

    /// The permit of the innermost block that this context has open. A block that is left in
    /// another context than it was entered in, as a generator's may be, gives back any block's.
    #[inline]
    fn take_block(&self, py: Python<'_>) -> PyResult<Option<Py<Permit>>> {
        let mut next = Context::latest(py)?;
        while let Some(permit) = next {
            let (index, blocks) = (permit.get().block.load(Relaxed), &mut self.built()?.blocks);
            if blocks.get(index).is_some_and(|open| open.is(&permit)) {
                return Ok(blocks.try_remove(index));
            }
            if permit.get().is_block() && !permit.get().process.is_this() {
                return Ok(None);
            }
            next = permit.get().parent(py);
        }
        let blocks = &mut self.built()?.blocks;
        let any = blocks.iter().next().map(|(index, _)| index);
        let none_open = || PyRuntimeError::new_err("the gate was left more often than entered");
        Ok(Some(blocks.remove(any.ok_or_else(none_open)?)))
    }
}

#[pymethods]
impl Gate {
    #[new]
    #[pyo3(signature = (name, *, within = None, **settings))]
    fn new(
        name: String,
        within: Option<Py<Self>>,
        settings: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Self> {
        let settings = settings.map(options::settings_as_text).transpose()?.unwrap_or_default();
        let recipe = Recipe { name, settings, within };
        let built = Mutex::new(Built::new(&recipe, None, false)?);
        Ok(Self { recipe, built })
    }

    /// The gate's name.
    #[getter]
    fn name(&self) -> &str {
        &self.recipe.name
    }

    /// Changes the limit. Running calls keep their permits.
    fn set_limit(&self, py: Python<'_>, limit: usize) -> PyResult<()> {
        let gate = self.handle()?;
        delivering(py, || gate.set_limit(limit))?;
        self.built()?.new_limit = Some(limit);
        Ok(())
    }

    /// Admits nobody for this long, or with `key`, none of that key's calls.
    #[pyo3(signature = (length, *, key = None))]
    fn pause_for(&self, length: &Bound<'_, PyAny>, key: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, length) = (length.py(), options::duration("length", length)?);
        let (gate, key) = (self.handle()?, key.map(options::key).transpose()?);
        delivering(py, || match key {
            Some(key) => gate.pause_key_for(key, length),
            None => gate.pause_for(length),
        })
    }

    /// Refuses all waiters and newcomers from now on. Running calls keep their permits.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let gate = self.handle()?;
        self.built()?.is_closed = true;
        delivering(py, || gate.close())
    }

    fn __enter__(&self, py: Python<'_>) -> PyResult<()> {
        match self.join_plain(py)? {
            Joined::Now(permit) => self.open_block(&permit),
            Joined::Later(waiter) => self.open_block(&Bound::new(py, waiter.get().wait(py)?)?),
        }
    }

    #[pyo3(signature = (kind, _error, _traceback, /))]
    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _error: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        let permit = self.take_block(kind.py())?;
        permit.map_or(Ok(()), |permit| permit.get().end(kind.py(), !kind.is_none()))
    }

    fn __aenter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        match this.get().join_plain(py)? {
            Joined::Now(permit) => this.get().open_block(&permit).and_then(|()| Done::get(py)),
            Joined::Later(waiter) => this.call_method1(intern!(py, "_enter_later"), (waiter,)),
        }
    }

    #[pyo3(signature = (kind, error, traceback, /))]
    fn __aexit__<'py>(
        &self,
        kind: &Bound<'py, PyAny>,
        error: &Bound<'py, PyAny>,
        traceback: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.__exit__(kind, error, traceback)?;
        Done::get(kind.py())
    }

    #[inline]
    #[pyo3(name = "_open_block")]
    fn open_block(&self, permit: &Bound<'_, Permit>) -> PyResult<()> {
        Context::set(permit)?;
        permit.get().block.store(self.built()?.blocks.insert(permit.clone().unbind()), Relaxed);
        Ok(())
    }

    #[pyo3(name = "_join")]
    fn join<'py>(&self, py: Python<'py>, options: &Options) -> PyResult<Joined<'py>> {
        let request = self.built()?.gate.request();
        Joined::ask(py, request, options)
    }

    #[pyo3(name = "_stats_json")]
    fn stats_json(&self) -> PyResult<String> {
        let stats = serde_json::to_string(&self.handle()?.stats());
        stats.map_err(|error| PyRuntimeError::new_err(error.to_string()))
    }

    /// Gives idle slots back to Redis, where a process that just exits would leave them to lapse.
    #[pyo3(name = "_leave_store")]
    fn leave_store(&self, py: Python<'_>) {
        let mut built = lock(&self.built);
        let replica = built.process.is_this().then(|| built.replica.take());
        drop(built);
        py.detach(|| drop(replica));
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        let built = &mut *lock(&self.built);
        if !built.process.is_this() {
            mem::forget((built.gate.clone(), built.replica.take(), built.models.take()));
        }
    }
}

/// An awaitable that is already done. Its iterator is an empty tuple's, which raises nothing.
#[pyclass(frozen, module = "tidegate._native")]
struct Done(Py<PyAny>);

impl Done {
    #[inline]
    fn get(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        static DONE: PyOnceLock<Py<Done>> = PyOnceLock::new();
        let new = || Py::new(py, Self(PyTuple::empty(py).try_iter()?.into_any().unbind()));
        Ok(DONE.get_or_try_init(py, new)?.bind(py).clone().into_any())
    }
}

#[pymethods]
impl Done {
    fn __await__(&self, py: Python<'_>) -> Py<PyAny> {
        self.0.clone_ref(py)
    }
}

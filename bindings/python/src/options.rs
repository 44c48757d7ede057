//! Reading what Python says of a gate or a call.

use std::time::Duration;

use pyo3::{
    exceptions::{PyTypeError, PyValueError},
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyInt, PyString},
};
use tidegate::{Key, Request};
use tokio::time::Instant;

use crate::permit::{self, Inherited, Permit};

/// The settings that are lengths of time.
const DURATIONS: [&str; 3] = ["max_wait", "call_timeout", "lease"];

fn named(setting: &str, problem: impl std::fmt::Display) -> String {
    format!("`{setting}`: {problem}")
}

/// A gate's keyword arguments, as a config file would spell them. `None` leaves a default.
pub fn settings_as_text(given: &Bound<'_, PyDict>) -> PyResult<Vec<(String, String)>> {
    let as_text = |(name, value): (Bound<'_, PyAny>, Bound<'_, PyAny>)| {
        let name: String = name.extract()?;
        let text = if DURATIONS.contains(&name.as_str()) {
            format!("{}ns", duration(&name, &value)?.as_nanos().min(u64::MAX.into()))
        } else if value.is_instance_of::<PyBool>() {
            value.is_truthy()?.to_string()
        } else {
            value.str()?.to_string()
        };
        Ok((name, text))
    };
    given.iter().filter(|(_, value)| !value.is_none()).map(as_text).collect()
}

/// Seconds, a `timedelta`, or text such as "500ms".
pub fn duration(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    let read = if let Ok(text) = value.extract::<String>() {
        tidegate::text::duration(&text).map_err(|error| error.to_string())
    } else {
        let from_seconds = |seconds: f64| {
            (seconds >= 0.0).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        };
        (value.extract().map_or_else(|_| value.extract::<Duration>().ok(), from_seconds))
            .ok_or_else(|| format!("{value:?} is not a duration: give seconds, from 0 up"))
    };
    read.map_err(|problem| PyValueError::new_err(named(name, problem)))
}

pub fn key(value: &Bound<'_, PyAny>) -> PyResult<Key> {
    if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else if value.is_instance_of::<PyString>() || value.is_instance_of::<PyInt>() {
        Ok(value.str()?.to_string_lossy().into())
    } else {
        let kind = value.get_type().name()?;
        Err(PyTypeError::new_err(named("key", format!("give a str, bytes or int, not {kind}"))))
    }
}

/// What is said of a call, read once.
#[pyclass(frozen, module = "tidegate._native")]
#[derive(Clone, Default)]
pub struct Options {
    key: Option<Key>,
    weight: Option<usize>,
    cost: Option<u64>,
    bytes: Option<u64>,
    priority: Option<i32>,
    timeout: Option<Duration>,
    max_wait: Option<Duration>,
    /// Set for a fan-out's items, which share one deadline.
    batch: Option<Inherited>,
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (**given))]
    fn new(given: Option<&Bound<'_, PyDict>>) -> PyResult<Self> {
        let mut options = Self::default();
        for (name, value) in given.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            let name: String = name.extract()?;
            let wrong = |_: PyErr| {
                PyValueError::new_err(named(
                    &name,
                    format!("{value:?} is not a whole number in range"),
                ))
            };
            match name.as_str() {
                "key" => options.key = Some(key(&value)?),
                "weight" => options.weight = Some(value.extract().map_err(wrong)?),
                "cost" => options.cost = Some(value.extract().map_err(wrong)?),
                "bytes" => options.bytes = Some(value.extract().map_err(wrong)?),
                "priority" => options.priority = Some(value.extract().map_err(wrong)?),
                "timeout" => options.timeout = Some(duration(&name, &value)?),
                "max_wait" => options.max_wait = Some(duration(&name, &value)?),
                _ => return Err(PyTypeError::new_err(named(&name, "a call has no such option"))),
            }
        }
        Ok(options)
    }

    /// The options for the items of a fan-out that starts now, and the seconds that it has.
    fn for_batch(
        &self,
        py: Python<'_>,
        timeout: &Bound<'_, PyAny>,
    ) -> PyResult<(Self, Option<f64>)> {
        let given = (!timeout.is_none()).then(|| duration("timeout", timeout)).transpose()?;
        let timed = Self { timeout: self.timeout.into_iter().chain(given).min(), ..self.clone() };
        let batch = timed.inherit(permit::current(py)?.as_ref().map(Bound::get));
        let left = batch.deadline.map(|at| at.saturating_duration_since(Instant::now()));
        Ok((Self { batch: Some(batch), ..timed }, left.map(|left| left.as_secs_f64())))
    }
}

impl Options {
    /// The key, priority and deadline of a call that `parent` makes now.
    pub fn inherit(&self, parent: Option<&Permit>) -> Inherited {
        if let Some(batch) = self.batch {
            return batch;
        }
        let outer = parent.map(|parent| parent.inherited).unwrap_or_default();
        let own = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let parents = (parent.filter(|_| outer.deadline.is_some()))
            .and_then(|parent| parent.enter(|| tidegate::current().deadline_for_child()));
        Inherited {
            key: self.key.or(outer.key),
            priority: self.priority.unwrap_or(outer.priority),
            deadline: own.into_iter().chain(parents).min(),
        }
    }

    pub fn describe(&self, request: Request, inherited: Inherited) -> Request {
        let request = request.priority(inherited.priority);
        let request = inherited.key.into_iter().fold(request, Request::key);
        let request = inherited.deadline.into_iter().fold(request, Request::deadline);
        let request = self.weight.into_iter().fold(request, Request::weight);
        let request = self.cost.into_iter().fold(request, Request::cost);
        let request = self.bytes.into_iter().fold(request, Request::bytes);
        let request = self.max_wait.into_iter().fold(request, Request::max_wait);
        if self.batch.is_some() { request.patient() } else { request }
    }
}

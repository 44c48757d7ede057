//! Raising `tidegate.Rejected`.

use pyo3::{prelude::*, sync::PyOnceLock, types::PyType};
use tidegate::Rejected;

/// The engine's rejection, which the exception keeps so that it can be made into an HTTP response.
#[pyclass(frozen, module = "tidegate._native")]
pub struct Rejection(pub Rejected);

#[cold]
pub fn raise(py: Python<'_>, rejected: Rejected) -> PyErr {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let exception = CLASS.import(py, "tidegate._rejected", "Rejected").and_then(|class| {
        class.call1((
            rejected.to_string(),
            rejected.reason().as_str(),
            rejected.retry_after().map(|hint| hint.as_secs_f64()),
            rejected.gate().to_owned(),
            rejected.limit(),
            rejected.policy().kind().as_str(),
            rejected.scope().as_str(),
            Rejection(rejected),
        ))
    });
    exception.map_or_else(|error| error, PyErr::from_value)
}

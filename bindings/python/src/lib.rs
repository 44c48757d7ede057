//! `tidegate._native`: gates, permits and waiters for the Python package, which builds tasks,
//! fan-outs and middleware on them.
//!
//! Every lock here is taken with the GIL held, and no Python code runs under one. So none is ever
//! contended, or held at a `fork`. Rust's own threads never take the GIL: see `wakes`.
#![cfg(feature = "extension")]

// The modules are in layers, lowest first, and none imports a higher layer.
mod fork;
mod rejected;
mod wakes;

mod permit;

mod options;
mod waiter;

mod gate;

mod http_call;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("CURRENT", &permit::Context::get(module.py())?.variable)?;
    module.add_class::<gate::Gate>()?;
    module.add_class::<http_call::HttpCall>()?;
    module.add_class::<options::Options>()?;
    module.add_class::<permit::Permit>()?;
    module.add_class::<waiter::Waiter>()?;
    module.add_function(wrap_pyfunction!(fork::before_fork, module)?)?;
    module.add_function(wrap_pyfunction!(fork::after_fork_in_child, module)?)?;
    module.add_function(wrap_pyfunction!(fork::after_fork_in_parent, module)?)?;
    module.add_function(wrap_pyfunction!(http_call::rejection_response, module)?)?;
    module.add_function(wrap_pyfunction!(http_call::report_status, module)?)?;
    module.add_function(wrap_pyfunction!(permit::current, module)?)?;
    module.add_function(wrap_pyfunction!(wakes::next_wakes, module)?)
}

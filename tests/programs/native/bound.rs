//! Behind PyO3: run > hook.
use pyo3::prelude::*;

#[pyfunction]
fn run(hook: &PyAny) -> PyResult<()> {
    hook.call0()?; // @run
    Ok(())
}

#[pymodule]
fn bound(_python: Python, module: &PyModule) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(run, module)?)
}

//! `iree_collectives._native`: the engine's sessions and its PJRT plugin, with Python as their host.
//! Pytrees and dtypes are Python's concern.

// Each paragraph imports only from those above it.
mod gil;

mod error;

mod buffer;
mod foreign_calls;

mod backend;
mod compile_cache;
mod exit;
mod files;
mod host;
mod module;

mod session;

use pyo3::prelude::*;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    engine::set_host(&host::Interpreter);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<error::Error>())?;
    module.add_class::<module::Module>()?;
    module.add_class::<session::Array>()?;
    module.add_class::<session::Session>()?;
    module.add_function(wrap_pyfunction!(backend::pjrt_api, module)?)?;
    module.add_function(wrap_pyfunction!(backend::ask_store, module)?)?;
    module.add_function(wrap_pyfunction!(compile_cache::cached, module)?)?;
    module.add_function(wrap_pyfunction!(backend::is_on_one_host, module)?)?;
    module.add_function(wrap_pyfunction!(backend::leaves_eager_ops, module)?)?;
    module.add_function(wrap_pyfunction!(compile_cache::common_cpu, module)?)?;
    module.add_function(wrap_pyfunction!(compile_cache::cpu, module)?)?;
    module.add_function(wrap_pyfunction!(compile_cache::digest, module)?)?;
    module.add_function(wrap_pyfunction!(backend::was_asked_to_terminate, module)?)?;
    module.add_function(wrap_pyfunction!(files::write_whole, module)?)?;
    module.add_function(wrap_pyfunction!(exit::call_briefly, module)?)?;
    module.add_function(wrap_pyfunction!(exit::claim_failure, module)?)?;
    module.add_function(wrap_pyfunction!(exit::prepare_to_exit, module)?)
}

//! Writes files for Python.

use pyo3::{exceptions::PyOSError, prelude::*};
use std::{io, path::PathBuf};

/// The file appears complete or not at all, even if several processes write it at once.
#[pyfunction]
pub fn write_whole(python: Python, path: PathBuf, contents: &[u8]) -> PyResult<()> {
    python.detach(|| ::files::write_whole(&path, |out| out.write_all(contents))).or_else(|error| {
        let of_system = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        let number = of_system.or(error.downcast_ref::<rustix::io::Errno>().map(|it| it.raw_os_error()));
        // The only refusal that is not the system's.
        let number = number.unwrap_or(libc::EISDIR);
        let reason = python.import("os")?.call_method1("strerror", (number,))?.unbind();
        Err(PyOSError::new_err((number, reason, path.into_os_string())))
    })
}

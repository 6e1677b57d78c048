//! The engine's sessions and their arrays, as Python's classes.

use crate::{
    buffer::HostArray,
    error::{invalid, to_python},
    module::Module,
};
use hal::{JobOptions, SessionOptions, Timeout};
use pyo3::prelude::*;

#[pyclass(frozen)]
pub struct Array(engine::Resident);

#[pyclass(frozen)]
pub struct Session(engine::Session);

#[derive(FromPyObject)]
enum Argument {
    Resident(Py<Array>),
    Host(HostArray),
}

impl Argument {
    fn lent(&self) -> engine::Argument<'_> {
        match self {
            Self::Resident(array) => engine::Argument::Resident(&array.get().0),
            Self::Host(array) => engine::Argument::Host(array.lent()),
        }
    }
}

#[pymethods]
impl Array {
    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape.clone()
    }

    fn read_into(&self, mut target: HostArray) -> PyResult<()> {
        self.0.read_into(target.bytes_mut()?).map_err(to_python)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(
        module: &Module,
        function: &str,
        ranks: Option<usize>,
        driver: Option<&str>,
        backend: &str,
        timeout: Option<f64>,
    ) -> PyResult<Self> {
        let timeout = timeout.map_or(Some(Timeout::default()), Timeout::from_seconds);
        let timeout = timeout.ok_or_else(|| invalid("the timeout must be 0 or more seconds"))?;
        let job = JobOptions::default().backend(backend.parse().map_err(invalid)?).timeout(timeout);
        let program =
            SessionOptions::default().ranks(ranks).driver(driver.map(str::parse).transpose().map_err(invalid)?);
        engine::Session::open(&module.0, function, job, program).map(Self).map_err(to_python)
    }

    #[getter]
    fn ranks(&self) -> usize {
        self.0.ranks
    }

    #[getter]
    fn local_ranks(&self) -> Vec<usize> {
        self.0.local_ranks.clone()
    }

    #[getter]
    fn is_open(&self) -> bool {
        self.0.is_open()
    }

    fn put(&self, index: usize, argument: Argument, name: &str) -> PyResult<Array> {
        self.0.put(index, argument.lent(), name).map(Array).map_err(to_python)
    }

    fn call(&self, arguments: Vec<Argument>, names: Vec<String>) -> PyResult<Vec<Array>> {
        let results = self.0.call(&Vec::from_iter(arguments.iter().map(Argument::lent)), &names).map_err(to_python)?;
        Ok(results.into_iter().map(Array).collect())
    }

    fn feed(&self, stream: usize, transfers: HostArray) -> PyResult<()> {
        self.0.feed(stream, transfers.lent()).map_err(to_python)
    }

    fn take(&self, stream: usize) -> PyResult<Array> {
        self.0.take(stream).map(Array).map_err(to_python)
    }

    fn close(&self, waits: bool) -> PyResult<()> {
        self.0.close(waits).map_err(to_python)
    }
}

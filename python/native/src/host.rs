//! The interpreter, as the engine's host: its lock, its signals, its threads, and how its process was started.

use crate::{
    error::{check_signals, interruption, is_in_signal_handler},
    gil,
};
use collectives::Rendezvous;
use engine::{Caller, Host, Result, Start, failure};
use pyo3::prelude::*;
use std::{sync::Arc, time::Duration};
use xxhash_rust::xxh3::xxh3_64;

pub struct Interpreter;

/// `_start.Store`.
#[derive(FromPyObject)]
struct Store {
    process: usize,
    processes: usize,
    put: Py<PyAny>,
    get: Py<PyAny>,
}

fn in_python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> std::result::Result<T, String> {
    let attempt = |python: Python| work(python).map_err(|error| error.value(python).to_string());
    gil::attach(attempt).unwrap_or_else(|| Err("Python is exiting".into()))
}

impl Host for Interpreter {
    fn unlocked(&self, wait: &mut dyn FnMut()) {
        gil::detach(wait);
    }

    fn check_interrupt(&self) -> Result {
        check_signals().map_err(interruption)
    }

    fn is_in_interrupt(&self) -> bool {
        is_in_signal_handler()
    }

    fn caller(&self) -> Result<Caller> {
        let ask = |python: Python| {
            let (name, threads): (String, usize) =
                python.import("iree_collectives._threads")?.call_method0("describe_current")?.extract()?;
            Ok(Caller { name: xxh3_64(name.as_bytes()), has_company: threads > 1 })
        };
        in_python(ask).map_err(failure)
    }

    fn start(&self) -> Result<Start> {
        let ask = |python: Python| {
            let start = python.import("iree_collectives._start")?;
            Ok(match start.call_method0("shared_store")?.extract::<Option<Store>>()? {
                Some(store) => Start::Rendezvous(Arc::new(store)),
                None if start.call_method0("is_worker")?.is_truthy()? => Start::Alone,
                None => Start::Launcher,
            })
        };
        in_python(ask).map_err(failure)
    }
}

impl Rendezvous for Store {
    fn name(&self) -> &'static str {
        "jax.distributed"
    }

    fn process(&self) -> usize {
        self.process
    }

    fn processes(&self) -> usize {
        self.processes
    }

    fn put(&self, key: &str, value: &str) -> std::result::Result<(), String> {
        in_python(|python| self.put.call1(python, (key, value)).map(drop))
    }

    fn get(&self, key: &str, limit: Duration) -> std::result::Result<Option<String>, String> {
        match in_python(|python| self.get.call1(python, (key, limit.as_millis()))?.extract(python)) {
            Err(reason) if reason.starts_with("DEADLINE_EXCEEDED") => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

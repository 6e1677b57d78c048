//! The PJRT plugin, with Python as its compiler and its host.

use crate::{
    buffer::{HostArray, TensorBytes},
    error::raised,
    foreign_calls::ForeignCall,
    gil::{self, Held},
};
use collectives::{StoreRequest, log};
use engine::{
    Body, Callback, CompileSettings, Compiled, Compiler, Devices, Engine, Failure, HostBytes, HostFunction, MemoryKind,
    Moves, Port, Source, Successor, View, failure,
};
use hal::Rank;
use pyo3::{exceptions::PyKeyboardInterrupt, ffi, prelude::*, pybacked::PyBackedBytes, types::PyList};
use std::{
    collections::BTreeSet,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

/// Copying a result up to this size takes less time than taking the GIL again to release it.
const MOST_BYTES_COPIED: usize = 32 << 10;

/// One of Python's, which any thread may use.
struct Object(Held<Py<PyAny>>);

/// `backend.Program`, which says what each field is.
#[derive(FromPyObject)]
struct Program {
    name: String,
    members: Vec<usize>,
    replicas: usize,
    arguments: Vec<Option<(String, Vec<usize>)>>,
    results: Vec<Option<(String, Vec<usize>)>>,
    #[pyo3(default)]
    result_memory_kinds: Vec<String>,
    donated: Vec<usize>,
    description: PyBackedBytes,
    identity: u64,
    vmfb: Option<PyBackedBytes>,
    callbacks: Vec<(Py<PyAny>, String, Vec<String>)>,
    foreign_calls: Vec<ForeignCall>,
    elements: Option<u64>,
    moves: Moves,
    functions: Vec<Py<PyAny>>,
    is_replicated: bool,
    gathered: Vec<usize>,
    calls_on_host: u64,
    compile_as_module: Py<PyAny>,
    source: Py<PyAny>,
}

/// A capsule with the `PJRT_Api`. `compiler` has the methods of a [`Compiler`], which give a `backend.Program`.
#[pyfunction]
pub fn pjrt_api(python: Python, compiler: Py<PyAny>) -> PyResult<Bound<PyAny>> {
    // What jaxlib writes, jaxlib reads.
    let version = python.import("jaxlib.mlir.dialects.stablehlo")?.call_method0("get_current_version")?;
    let numbers = version.to_string().split('.').map(str::parse).collect::<Result<Vec<i64>, _>>().map_err(raised)?;
    let version = numbers.try_into().map_err(|_| raised(format!("jaxlib's StableHLO has the version {version}")))?;
    let api = pjrt::api(Box::new(Object(Held::new(compiler))), version);
    // SAFETY: the table and the name last for ever.
    unsafe { Bound::from_owned_ptr_or_err(python, ffi::PyCapsule_New(api, c"pjrt_c_api".as_ptr(), None)) }
}

/// Whether the backend's ranks have started, and all share memory.
#[pyfunction]
pub fn is_on_one_host() -> bool {
    Devices::running().is_some_and(|devices| devices.is_on_one_host)
}

#[pyfunction]
pub fn leaves_eager_ops() -> PyResult<bool> {
    Ok(CompileSettings::from_environment().map_err(raised)?.leaves_eager_ops)
}

/// `request` is a [`StoreRequest`] in JSON.
#[pyfunction]
pub fn ask_store(python: Python, request: &str) -> PyResult<Vec<(String, String)>> {
    let request: StoreRequest = serde_json::from_str(request).map_err(raised)?;
    let job =
        Engine::existing().and_then(Engine::job).ok_or_else(|| raised("this process has not started the ranks"))?;
    python.detach(|| job.ask_store(request)).map_err(raised)
}

/// Whether SIGTERM has come since the first call, from when on it no longer ends the process.
#[pyfunction]
pub fn was_asked_to_terminate() -> bool {
    static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
        let flag = Arc::<AtomicBool>::default();
        signal_hook::flag::register(libc::SIGTERM, flag.clone()).expect("SIGTERM can be caught");
        flag
    });
    HAS_COME.load(Relaxed)
}

impl Object {
    fn with<T>(&self, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T, Failure> {
        let attempt = |python: Python| work(self.0.bind(python)).map_err(|error| describe(python, &error));
        gil::attach(attempt).unwrap_or_else(|| Err(failure("Python is exiting")))
    }
}

fn describe(python: Python, error: &PyErr) -> Failure {
    if error.is_instance_of::<PyKeyboardInterrupt>(python) {
        // SAFETY: this may be called at any time. jaxlib cannot carry the exception, so it is raised again afterwards.
        unsafe { ffi::PyErr_SetInterrupt() };
    }
    match error.is_instance_of::<crate::error::Error>(python) {
        true => failure(error.value(python)),
        false => {
            failure(format!("{}{error}", error.traceback(python).and_then(|it| it.format().ok()).unwrap_or_default()))
        }
    }
}

impl HostFunction for Object {
    fn call(&self, arguments: Vec<View>) -> Result<Vec<HostBytes>, Failure> {
        self.with(|function| {
            let arguments = PyList::new(function.py(), arguments.into_iter().map(TensorBytes))?;
            let given: Vec<HostArray> = function.call1((arguments,))?.extract()?;
            let keep = |array: HostArray| match array.bytes().len() {
                ..=MOST_BYTES_COPIED => Box::new(array.bytes().to_vec()) as HostBytes,
                _ => Box::new(Held::new(array)),
            };
            Ok(given.into_iter().map(keep).collect())
        })
    }
}

impl Compiler for Object {
    fn compile(&self, code: &[u8], options: &[u8]) -> Result<Compiled, Failure> {
        self.with(|it| it.call_method1("compile", (code, options))?.extract::<Program>()?.into_compiled())
    }

    fn deserialize(&self, serialized: &[u8], options: &[u8]) -> Result<Compiled, Failure> {
        self.with(|it| it.call_method1("deserialize", (serialized, options))?.extract::<Program>()?.into_compiled())
    }
}

impl Source for Object {
    fn costs(&self) -> Result<Vec<(String, f32)>, Failure> {
        self.with(|it| it.call_method0("costs")?.extract())
    }

    fn serialize(&self) -> Result<Vec<u8>, Failure> {
        self.with(|it| Ok(it.call_method0("serialize")?.extract::<PyBackedBytes>()?.to_vec()))
    }
}

/// Once for each reason, and only on the process that has the program's first member.
fn report_fallback(program: &str, reason: &str, members: &[usize]) {
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_first = Devices::running().zip(members.first()).is_none_or(|(devices, first)| devices.local.contains(first));
    if is_first && REPORTED.lock().expect("inserting does not panic").insert(reason.into()) {
        log(&format!("{program} takes IREE's pipeline, which is much slower in loops, because {reason}"));
    }
}

impl Program {
    fn into_compiled(self) -> PyResult<Compiled> {
        let host = |function| Arc::new(Object(Held::new(function))) as Arc<dyn HostFunction>;
        let callback = |(function, trigger, results)| Callback { function: host(function), trigger, results };
        let module = self.vmfb.map(|vmfb| hal::Module::from_bytes(&self.name, &vmfb)).transpose().map_err(raised)?;
        if let Some(reason) = module.as_ref().and_then(hal::Module::fallback_reason) {
            report_fallback(&self.name, reason, &self.members);
        }
        let as_module = Object(Held::new(self.compile_as_module));
        let compile = move || as_module.with(|it| it.call0()?.extract::<Program>()?.into_compiled());
        let body = match module {
            Some(module) => Body::Module {
                module,
                callbacks: self.callbacks.into_iter().map(callback).collect(),
                foreign_calls: self.foreign_calls.into_iter().map(|it| it.0).collect(),
                elements: self.elements,
                moves: self.moves,
            },
            None => Body::Host {
                functions: self.functions.into_iter().map(host).collect(),
                is_replicated: self.is_replicated,
                gathered: self.gathered,
                successor: Successor { after_calls: self.calls_on_host, compile: Box::new(compile) },
            },
        };
        let port = |port: Option<(String, Vec<usize>)>| match port {
            Some((element, lengths)) => Ok(Port::Array(element.parse().map_err(raised)?, lengths)),
            None => Ok(Port::Token),
        };
        let kind = |name: &String| MemoryKind::ALL.into_iter().find(|kind| kind.name() == name).unwrap_or_default();
        Ok(Compiled {
            name: self.name,
            members: self.members.into_iter().map(Rank).collect(),
            replicas: self.replicas,
            arguments: self.arguments.into_iter().map(port).collect::<PyResult<_>>()?,
            results: self.results.into_iter().map(port).collect::<PyResult<_>>()?,
            result_kinds: self.result_memory_kinds.iter().map(kind).collect(),
            donated: self.donated,
            description: self.description.to_vec(),
            identity: self.identity,
            source: Box::new(Object(Held::new(self.source))),
            body,
        })
    }
}

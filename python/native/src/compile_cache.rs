//! Compiles through the user's cache, and shows that a long compile is under way.

use crate::error::{check_signals, raised};
use cache::{Cache, Key, Lookup};
use collectives::{Compiling, INTERRUPT_POLL, log};
use engine::CompileSettings;
use indicatif::{ProgressBar, ProgressStyle};
use pyo3::{exceptions::PyRuntimeWarning, prelude::*, pybacked::PyBackedBytes, types::PyBytes};
use std::{
    ffi::CString,
    io::{self, IsTerminal},
    sync::mpsc::{self, Receiver, RecvTimeoutError::Timeout, Sender},
    thread,
    time::{Duration, Instant},
};

const PATIENCE: Duration = Duration::from_secs(5);
const LONG_ON_A_TERMINAL: Duration = Duration::from_secs(2);
const LONG_IN_A_LOG: Duration = Duration::from_secs(10);

#[pyfunction]
pub fn digest<'py>(python: Python<'py>, parts: Vec<PyBackedBytes>) -> Bound<'py, PyBytes> {
    PyBytes::new(python, &Key::of(parts.iter().map(|part| &**part)).to_bytes())
}

/// What `make` gives, or gave for these `parts`. Without any, it is not kept. `name` is for the user.
#[pyfunction]
pub fn cached<'py>(
    python: Python<'py>,
    name: String,
    parts: Option<Vec<PyBackedBytes>>,
    make: Bound<'py, PyAny>,
) -> PyResult<Bound<'py, PyBytes>> {
    let (progress, _compiling) = (Progress::start(name), Compiling::begin());
    let make = || {
        progress.report(Activity::Compiling);
        Ok::<_, PyErr>(make.call0()?.cast_into::<PyBytes>()?)
    };
    let Some((parts, cache)) = parts.zip(configured()?) else { return make() };
    let key = Key::of(parts.iter().map(|part| &**part));
    let look_up = || {
        let mut search = cache.search(key);
        loop {
            match search.look() {
                Ok(Lookup::Busy) => progress.report(Activity::Waiting),
                outcome => return Ok::<_, PyErr>(outcome),
            }
            thread::sleep(INTERRUPT_POLL / 5);
            check_signals()?;
        }
    };
    let (contents, kept) = match python.detach(look_up)? {
        Ok(Lookup::Found(contents)) => return Ok(PyBytes::new(python, &contents)),
        Ok(Lookup::Missing(vacancy)) => {
            let contents = make()?;
            let bytes = contents.as_bytes();
            let kept = python.detach(|| vacancy.fill(bytes));
            (contents, kept)
        }
        outcome => (make()?, outcome.map(drop)),
    };
    if let Err(error) = kept {
        let (folder, setting) = (cache.folder.display(), CompileSettings::CACHE);
        let text =
            format!("cannot keep compiled programs in {folder}: {error}; set {setting} to another folder, or to off");
        PyErr::warn(python, &python.get_type::<PyRuntimeWarning>(), &CString::new(text)?, 1)?;
    }
    Ok(contents)
}

fn configured() -> PyResult<Option<Cache>> {
    let CompileSettings { cache_folder, cache_bytes, .. } = CompileSettings::from_environment().map_err(raised)?;
    Ok(cache_folder.map(|folder| Cache { folder, most_bytes: cache_bytes, patience: PATIENCE }))
}

/// Its model and features. Hosts with different ones may share a home folder.
#[pyfunction]
pub fn cpu() -> &'static str {
    hal::describe_cpu()
}

/// LLVM's name of the CPU that the job's processes have in common, if that is not this host's own.
#[pyfunction]
pub fn common_cpu() -> PyResult<Option<&'static str>> {
    hal::common_cpu().map_err(raised)
}

#[derive(Clone, Copy)]
enum Activity {
    Compiling,
    Waiting,
}

/// Shows what takes long, until it is dropped: by a spinner on a terminal, and otherwise in one line.
struct Progress(Option<(Sender<Activity>, thread::JoinHandle<()>)>);

impl Progress {
    fn start(name: String) -> Self {
        let (reporter, reports) = mpsc::channel();
        Self(thread::Builder::new().spawn(move || show(&name, &reports)).ok().map(|thread| (reporter, thread)))
    }

    fn report(&self, activity: Activity) {
        self.0.as_ref().map(|(reporter, _)| reporter.send(activity));
    }
}

impl Drop for Progress {
    /// The line is cleared before the program prints anything.
    fn drop(&mut self) {
        self.0.take().map(|(reporter, thread)| (drop(reporter), thread.join()));
    }
}

fn show(name: &str, reports: &Receiver<Activity>) {
    let (start, is_terminal, mut activity) = (Instant::now(), io::stderr().is_terminal(), Activity::Compiling);
    let mut spinner = None;
    loop {
        match reports.recv_timeout(Duration::from_millis(100)) {
            Ok(latest) => activity = latest,
            Err(Timeout) => {}
            Err(_) => return spinner.iter().for_each(ProgressBar::finish_and_clear),
        }
        let text = match activity {
            Activity::Compiling => format!("compiling {name}"),
            Activity::Waiting => format!("waiting for another process to compile {name}"),
        };
        if is_terminal && start.elapsed() > LONG_ON_A_TERMINAL {
            let style = || ProgressStyle::with_template("{spinner} {msg}: {elapsed}").expect("it is well formed");
            let new = || ProgressBar::new_spinner().with_style(style()).with_elapsed(start.elapsed());
            let spinner = spinner.get_or_insert_with(new);
            spinner.set_message(text);
            spinner.tick();
        } else if start.elapsed() > LONG_IN_A_LOG {
            return log(&format!("still {text}, after {} s", LONG_IN_A_LOG.as_secs()));
        }
    }
}

//! Safe handles on MPI, which is linked in or loaded on first use.

use crate::{
    model::{Error, Result},
    system::{Generation, companion, interrupt::INTERRUPT_POLL, lock},
};
use mpi_transport::{Family, Handle, Mpi, Wanted};
use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock, mpsc},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// MPI exists once in a process, and takes one call at a time.
static MPI: Mutex<State> = Mutex::new(State::NotStarted);
/// The process that started it, and what that must do before the application finalizes it.
static STARTER: OnceLock<(Generation, fn())> = OnceLock::new();

fn state() -> Result<MutexGuard<'static, State>> {
    match STARTER.get() {
        Some((generation, _)) if generation.is_inherited() => Err(Error::forked()),
        _ => Ok(lock(&MPI)),
    }
}

/// Ends all use of MPI in this process, which makes it safe to drop unfinished requests.
pub fn abandon() {
    if let Ok(mut state) = state() {
        *state = State::Abandoned;
    }
}

/// MPI calls this as it begins to finalize, and still works until it returns.
extern "C" fn before_finalize() {
    let is_running = state().is_ok_and(|state| matches!(*state, State::Running(_)));
    if let Some((_, leave)) = STARTER.get().filter(|_| is_running) {
        let _ = std::panic::catch_unwind(leave);
        abandon();
    }
}

enum State {
    NotStarted,
    Running(Running),
    /// Never called again, so requests in flight no longer touch their buffers.
    Abandoned,
}

struct Running {
    mpi: Arc<Mpi>,
    /// MPI must stop on the thread that started it.
    stop: mpsc::Sender<()>,
    owner: JoinHandle<()>,
}

/// A private communicator over all processes.
pub struct Transport {
    communicator: Handle,
    pub process: usize,
    pub processes: usize,
}

pub struct Request(Option<Handle>);

fn refusal(error: mpi_transport::Error) -> Error {
    Error::System(error.to_string())
}

/// Runs `function` while MPI is running, and alone.
#[inline]
fn call<T>(function: impl FnOnce(&Mpi) -> Result<T, mpi_transport::Error>) -> Result<T> {
    match &*state()? {
        State::Running(Running { mpi, .. }) => function(mpi).map_err(refusal),
        _ => Err(Error::System("MPI has been shut down, or was abandoned after a failure".into())),
    }
}

fn start(families: &'static [Family], may_wait: &mut impl FnMut() -> Result<()>, leave: fn()) -> Result<()> {
    let mut state = state()?;
    if !matches!(*state, State::NotStarted) {
        return Ok(());
    }
    let interface = mpi_transport::bind(&Wanted { families, prefixes: companion::prefixes() }).map_err(refusal)?;
    STARTER.get_or_init(|| (Generation::current(), leave));
    let ((started, outcome), (stop, stopped)) = (mpsc::channel(), mpsc::channel());
    let own = move || {
        let outcome = Mpi::start(interface, before_finalize).map(Arc::new).map_err(refusal);
        if let (Ok(mpi), Ok(()), Ok(())) = (outcome.clone(), started.send(outcome), stopped.recv()) {
            // SAFETY: this thread started it, and the state no longer lets another call it.
            unsafe { mpi.stop() };
        }
    };
    *state = State::Abandoned;
    let owner =
        thread::Builder::new().name("mpi".into()).spawn(own).map_err(|error| Error::System(error.to_string()))?;
    let mpi = loop {
        match outcome.recv_timeout(INTERRUPT_POLL) {
            Ok(outcome) => break outcome?,
            Err(_) => may_wait()?,
        }
    };
    if mpi.may_race && mpi.process == 0 {
        eprintln!(
            "iree-collectives: warning: MPI was started without MPI_THREAD_MULTIPLE, and our threads call it at any \
             time; the application must not call it until the job has ended"
        );
    }
    *state = State::Running(Running { mpi, stop, owner });
    Ok(())
}

/// Names the library that is running.
pub fn library() -> Result<String> {
    call(|mpi| Ok(mpi.name().into()))
}

/// Finalizes MPI, if a job started it and none has failed. Call it once, before the process exits,
/// after every job has been left. Gives up after `limit`.
pub fn shut_down_mpi(limit: Option<Duration>) -> Result<()> {
    let last = state().map(|mut state| std::mem::replace(&mut *state, State::Abandoned));
    let Ok(State::Running(Running { stop, owner, .. })) = last else { return Ok(()) };
    let start = Instant::now();
    while stop.send(()).is_ok() && !owner.is_finished() {
        if limit.is_some_and(|limit| start.elapsed() > limit) {
            return Err(Error::System("timed out waiting for the other processes to shut MPI down".into()));
        }
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

impl Transport {
    /// Every process must call this. Until all have, it calls `may_wait` now and then, whose error ends the wait.
    ///
    /// `families` suit the launcher. `leave` is called if the application finalizes MPI, and must end all use of it.
    pub fn open(families: &'static [Family], mut may_wait: impl FnMut() -> Result<()>, leave: fn()) -> Result<Self> {
        start(families, &mut may_wait, leave)?;
        // Leaked on failure, since MPI may still write to it.
        let slot = Box::into_raw(Box::default());
        // SAFETY: the slot stays in place.
        let mut request = Request(Some(call(|mpi| unsafe { mpi.duplicate_world(slot) })?));
        while !request.has_ended()? {
            may_wait()?;
            thread::sleep(Duration::from_micros(50));
        }
        // SAFETY: the request has ended, so the slot is ours again and holds a communicator.
        let communicator = *unsafe { Box::from_raw(slot) };
        // SAFETY: the communicator is live.
        call(|mpi| unsafe { mpi.return_errors(communicator) })?;
        let (process, processes) = call(|mpi| Ok((mpi.process, mpi.processes)))?;
        Ok(Self { communicator, process, processes })
    }

    /// # Safety
    /// `bytes` must stay valid until the request ends or MPI is abandoned.
    pub unsafe fn send(&self, to: usize, tag: i32, bytes: &[u8]) -> Result<Request> {
        // SAFETY: guaranteed by the caller.
        call(|mpi| unsafe { mpi.send(self.communicator, to, tag, bytes) }).map(|request| Request(Some(request)))
    }

    /// # Safety
    /// `bytes` must stay valid and unused until the request ends or MPI is abandoned.
    pub unsafe fn receive(&self, from: usize, tag: i32, bytes: &mut [u8]) -> Result<Request> {
        // SAFETY: guaranteed by the caller.
        call(|mpi| unsafe { mpi.receive(self.communicator, from, tag, bytes) }).map(|request| Request(Some(request)))
    }

    /// The sender and the length of a message with this tag, if one waits.
    pub fn probe(&self, tag: i32) -> Result<Option<(usize, usize)>> {
        // SAFETY: the communicator is live.
        call(|mpi| unsafe { mpi.probe(self.communicator, tag) })
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        // SAFETY: the communicator is live, and this is its last use. Without MPI there is nothing to free.
        let _ = call(|mpi| unsafe { mpi.free(self.communicator) });
    }
}

impl Request {
    #[inline]
    pub fn has_ended(&mut self) -> Result<bool> {
        let Some(request) = &mut self.0 else { return Ok(true) };
        // SAFETY: the request is live until a test says that it has ended.
        if call(|mpi| unsafe { mpi.test(request) })? {
            self.0 = None;
        }
        Ok(self.0.is_none())
    }

    pub fn is_known_to_have_ended(&self) -> bool {
        self.0.is_none()
    }
}

impl Drop for Request {
    /// The buffer is about to be freed, so MPI must never run again.
    fn drop(&mut self) {
        if self.0.is_some() {
            abandon();
        }
    }
}

//! A process's view of its job's health, and the monitor thread that keeps it up to date.

use super::{
    activity::Activity,
    control::{Control, Neighbour, Topic},
    post::Post,
    store::{Entries, StoreRequest},
    switchboard::Switchboard,
    transport::Transport,
};
use crate::{
    memory::Pool,
    model::{BackendChoice, Error, Failure, JobOptions, Patience, Result, Timeout},
    mpi,
    system::{Generation, interrupt::Interrupts, lock},
};
use std::{
    sync::{
        Arc, Mutex, OnceLock, Weak,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

const TICK: Duration = Duration::from_millis(50);
/// A longer gap between ticks means that we were suspended, which is not the peers' fault.
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// How long the verdict may take to leave.
const FLUSH_LIMIT: Duration = Duration::from_millis(300);
const GCL_NOTE: &str = "\n  GCL runs one program on all ranks, so under it no rank or group may skip a collective";

pub struct Watch {
    pub process: usize,
    pub processes: usize,
    pub backend: BackendChoice,
    pub options: JobOptions,
    pub(crate) transport: Option<Arc<Transport>>,
    pub switchboard: OnceLock<Arc<Switchboard>>,
    /// The monitor's clock, in microseconds.
    clock: AtomicU64,
    control: Mutex<Control>,
    activities: OnceLock<Vec<Arc<Activity>>>,
    /// By local rank, as the activities are.
    pub pools: OnceLock<Vec<Pool>>,
    pub is_unsupervised: bool,
    /// Set only once MPI has been abandoned, so a rank that sees it may free its buffers.
    failure: OnceLock<Failure>,
    has_left: AtomicBool,
    /// A reply does not say which request it is for.
    store_turn: Mutex<()>,
    generation: Generation,
}

/// The jobs that use MPI.
static CONNECTED: Mutex<Vec<Weak<Watch>>> = Mutex::new(Vec::new());

/// A job that cannot be left has failed, and its other processes say why.
pub fn leave_all() {
    let watches: Vec<_> = lock(&CONNECTED).iter().filter_map(Weak::upgrade).collect();
    watches.iter().for_each(|watch| drop(watch.leave()));
}

impl Watch {
    pub(crate) fn start(transport: Option<Transport>, options: JobOptions, is_unsupervised: bool) -> Result<Arc<Self>> {
        let transport = transport.map(Arc::new);
        let (process, processes) =
            transport.as_ref().map_or((0, 1), |transport| (transport.process(), transport.processes()));
        let post = transport.clone().filter(|_| processes > 1).map(Post::new);
        let watch = Arc::new(Self {
            process,
            processes,
            backend: options.backend,
            options,
            transport,
            switchboard: OnceLock::new(),
            clock: 0.into(),
            control: Control::new(post, options.timeout).into(),
            activities: OnceLock::new(),
            pools: OnceLock::new(),
            is_unsupervised,
            failure: OnceLock::new(),
            has_left: false.into(),
            store_turn: Mutex::default(),
            generation: Generation::current(),
        });
        if watch.uses_mpi() {
            let mut connected = lock(&CONNECTED);
            connected.retain(|it| it.strong_count() > 0);
            connected.push(Arc::downgrade(&watch));
        }
        let watched = Arc::downgrade(&watch);
        let monitor = thread::Builder::new().name("monitor".into()).spawn(move || monitor(&watched));
        monitor.map_err(|error| Error::System(format!("cannot start a thread: {error}")))?;
        Ok(watch)
    }

    fn uses_mpi(&self) -> bool {
        matches!(self.transport.as_deref(), Some(Transport::Mpi(_)))
    }

    pub fn activities(&self) -> &[Arc<Activity>] {
        self.activities.get().map_or(&[], Vec::as_slice)
    }

    pub fn now(&self) -> Duration {
        Duration::from_micros(self.clock.load(Relaxed))
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.get()
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        match self.failure.get() {
            _ if self.generation.is_inherited() => Err(Error::forked()),
            Some(failure) => Err(failure.clone().into()),
            None if self.has_left.load(Relaxed) => Err(Error::Invalid("this process has left the job".into())),
            None => Ok(()),
        }
    }

    pub fn set_timeout(&self, timeout: Timeout) {
        self.check().iter().for_each(|()| lock(&self.control).timeout = timeout);
    }

    pub fn adopt(&self, activities: Vec<Arc<Activity>>) -> Result<()> {
        lock(&self.control).roster.ranks_per_process = Some(activities.len());
        self.activities.set(activities).map_err(|_| Error::Invalid("a job connects its ranks only once".into()))
    }

    /// From now on, the job ends if that process of this host does.
    pub fn watch_neighbour(&self, process: usize, id: u32) {
        lock(&self.control).neighbour = Some(Neighbour { process, id, last_seen: self.now() });
    }

    /// Ends the job if this thread's wait has been interrupted, since its peers cannot go on without it.
    pub(crate) fn check_interrupt(&self, interrupts: &mut Interrupts) -> Result<(), Failure> {
        match interrupts.has_come() {
            true => Err(self.fail(format!("process {} was interrupted", self.process))),
            false => Ok(()),
        }
    }

    /// Takes one step of the protocol, and settles the failure once there is a verdict.
    fn step<T>(&self, action: impl FnOnce(&mut Control, Duration) -> Result<T>) -> Option<T> {
        let mut control = lock(&self.control);
        if self.failure.get().is_some() {
            return None;
        }
        let outcome = action(&mut control, self.now()).map_err(|error| control.pronounce(error.to_string())).ok();
        let Some(mut verdict) = control.verdict.clone() else { return outcome };
        let start = Instant::now();
        while matches!(control.flush(), Ok(false)) && start.elapsed() < FLUSH_LIMIT {
            thread::sleep(Duration::from_millis(1));
        }
        if self.uses_mpi() {
            mpi::abandon();
        }
        if self.backend == BackendChoice::Gcl && verdict.message.contains("returned") {
            verdict.message += GCL_NOTE;
        }
        self.failure.get_or_init(|| verdict);
        None
    }

    /// Receives until `outcome` has a value or the job has failed.
    fn wait_for<T>(&self, outcome: impl FnMut(&mut Control) -> Result<Option<T>>) -> Result<T, Failure> {
        self.wait_while(|| Ok(()), outcome)
    }

    fn wait_while<T>(
        &self,
        mut may_go_on: impl FnMut() -> Result<(), Failure>,
        mut outcome: impl FnMut(&mut Control) -> Result<Option<T>>,
    ) -> Result<T, Failure> {
        let start = Instant::now();
        loop {
            may_go_on()?;
            match self.step(|control, now| control.receive(now).and_then(|()| outcome(control))) {
                Some(Some(value)) => return Ok(value),
                Some(None) => thread::sleep((start.elapsed() / 10).min(Duration::from_millis(10))),
                None => return Err(self.failure.wait().clone()),
            }
        }
    }

    pub fn gather(&self, topic: Topic, value: String) -> Result<Vec<String>> {
        self.check()?;
        self.step(|control, now| control.contribute(topic, value, now));
        let mut interrupts = Interrupts::since(Instant::now());
        let values =
            self.wait_while(|| self.check_interrupt(&mut interrupts), |control| Ok(control.gathered.take()))?;
        self.wait_for(|control| Ok(control.flush()?.then_some(())))?;
        Ok(values)
    }

    pub fn ask_store(&self, request: StoreRequest) -> Result<Entries> {
        self.check()?;
        let _turn = lock(&self.store_turn);
        self.step(|control, _| control.ask_store(request));
        Ok(self.wait_for(|control| Ok(control.store_reply.take()))?)
    }

    pub fn fail(&self, message: String) -> Failure {
        if self.has_left.load(Relaxed) || self.generation.is_inherited() {
            return Failure { message, is_reporter: true };
        }
        self.step(|control, now| {
            // A process that was frozen may have a verdict waiting. MPI shows it only after some polls.
            (0..16).try_for_each(|_| control.receive(now))?;
            control.report(message.clone());
            Ok(())
        });
        let start = Instant::now();
        let Err(failure) = self.wait_for(|control| {
            if start.elapsed() > control.trust_in_judge() {
                control.pronounce(message.clone());
            }
            Ok(None::<std::convert::Infallible>)
        });
        failure
    }

    #[cold]
    pub fn fail_with(&self, error: Error) -> Error {
        if matches!(error, Error::Failed(_)) { error } else { self.fail(error.to_string()).into() }
    }

    pub fn leave(&self) -> Result<()> {
        self.activities().iter().for_each(|activity| activity.finish_for_good());
        let topic = |purpose: &str, patience| Topic { purpose: purpose.into(), patience, is_for_everyone: false };
        self.gather(topic("finish", Patience::WhileAlive), String::new())?;
        // Messages keep their order, so this gather drains the last heartbeats.
        lock(&self.control).is_leaving = true;
        self.gather(topic("leave", Patience::UntilTimeout), String::new())?;
        // Under the lock, so that the monitor is not in the middle of using MPI when it is shut down.
        let _control = lock(&self.control);
        self.has_left.store(true, Relaxed);
        Ok(())
    }
}

fn monitor(watch: &Weak<Watch>) {
    loop {
        let start = Instant::now();
        thread::sleep(TICK);
        let Some(watch) = watch.upgrade().filter(|watch| watch.check().is_ok()) else { return };
        watch.clock.fetch_add(start.elapsed().min(LONGEST_TICK).as_micros() as u64, Relaxed);
        watch.step(|control, now| {
            if watch.has_left.load(Relaxed) {
                return Ok(());
            }
            control.receive(now)?;
            control.beat(now, watch.activities())
        });
        for (pool, activity) in watch.pools.get().into_iter().flatten().zip(watch.activities()) {
            pool.tend(watch.now(), activity.turn());
        }
    }
}

//! One function of a module, which follows the process's job as that is replaced.

mod loaded;
mod resident;
mod streams;

pub use {loaded::HostArray, resident::Resident};

use crate::{
    failure::{Result, failure},
    host::{host, unlocked},
    job::{
        access::{Access, AccessRequest},
        intent::Purpose,
    },
};
use arrays::GlobalArray;
use collectives::{Generation, lock};
use hal::{Function, JobOptions, Module, Program, SessionOptions};
use loaded::{LoadedFunction, Source};
use resident::{Origin, request};
use std::{
    mem,
    sync::{Arc, Mutex},
    thread,
};
use streams::Queues;

pub struct Session {
    recipe: Recipe,
    number: u32,
    /// Locked only under the host's lock, so that no fork finds it locked. An error says why the session has ended.
    home: Mutex<std::result::Result<Arc<Home>, String>>,
    pub ranks: usize,
    pub local_ranks: Vec<usize>,
}

/// What it takes to load the function.
struct Recipe {
    module: Module,
    function: Arc<Function>,
    job: JobOptions,
    program: SessionOptions,
}

/// The session's state in one process. A forked child makes its own.
struct Home {
    generation: Generation,
    loaded: Mutex<Option<Arc<LoadedFunction>>>,
}

#[derive(Clone, Copy)]
pub enum Argument<'a> {
    Resident(&'a Resident),
    Host(HostArray<'a>),
}

impl<'a> Argument<'a> {
    fn source(self, name: &str) -> Result<Source<'a>> {
        match self {
            Self::Resident(array) => array.contents(name).map(Source::Ranks),
            Self::Host(array) => Ok(Source::Host(array)),
        }
    }
}

impl Home {
    fn new() -> Arc<Self> {
        Arc::new(Self { generation: Generation::current(), loaded: Mutex::new(None) })
    }

    fn loaded(&self) -> Option<Arc<LoadedFunction>> {
        lock(&self.loaded).clone()
    }
}

impl Recipe {
    /// The function on the process's job, where it is loaded first if need be.
    fn load(&self, access: &Access, home: &Home) -> Result<Arc<LoadedFunction>> {
        let count = |processes| self.module.rank_count(self.program.ranks, processes);
        let (queue, earlier) = (access.engine.queue_for(self.job, count)?, home.loaded());
        queue.ranks.set_timeout(self.job.timeout);
        if let Some(loaded) = earlier.as_ref().filter(|it| Arc::ptr_eq(&it.queue, &queue)) {
            return Ok(loaded.clone());
        }
        let processes = queue.job().processes();
        let count = count(processes).map_err(failure)?;
        self.check_idle_processes(count, processes)?;
        let program = Program::load(&queue.ranks, &self.module, self.program.ranks(Some(count))).map_err(failure)?;
        let empty = || program.local_ranks().iter().map(|_| Queues::new(&self.module).into()).collect();
        let queues = earlier.map_or_else(empty, |it| it.queues.clone());
        Ok(lock(&home.loaded)
            .insert(Arc::new(LoadedFunction { program, queue, function: self.function.clone(), queues }))
            .clone())
    }

    /// A process without a rank could not know the shapes of such results.
    fn check_idle_processes(&self, count: usize, processes: usize) -> Result {
        let is_dynamic = self.function.results.iter().any(|port| port.tensor.static_shape().is_none());
        if count.div_ceil(processes) * (processes - 1) >= count && (is_dynamic || !self.module.streams().is_empty()) {
            return Err(failure(format!(
                "{count} ranks leave one of {processes} processes without any, \
                 which a program with dynamic shapes or streams cannot do"
            )));
        }
        Ok(())
    }
}

impl Session {
    fn home(&self) -> Result<Arc<Home>> {
        let mut home = lock(&self.home);
        let home = home.as_mut().map_err(failure)?;
        if home.generation.is_inherited() {
            mem::forget(mem::replace(home, Home::new()));
        }
        Ok(home.clone())
    }

    /// Runs `work` in a turn, without the host's lock. If the job fails meanwhile, the session ends.
    fn with_access<T>(&self, purpose: Purpose, work: impl FnOnce(&Arc<LoadedFunction>) -> Result<T>) -> Result<T> {
        let (home, request, mut reason) = (self.home()?, request(self.recipe.job.timeout)?, None);
        let outcome = unlocked(|| {
            let access = request.acquire(purpose)?;
            let loaded = self.recipe.load(&access, &home)?;
            work(&loaded).inspect_err(|_| reason = loaded.queue.job().failure())
        });
        if let Some(reason) = reason {
            *lock(&self.home) = Err(reason.to_string());
        }
        outcome
    }

    /// The function on any job, for what needs no turn.
    fn loaded(&self) -> Result<Arc<LoadedFunction>> {
        match self.home()?.loaded() {
            Some(loaded) => loaded.queue.check_lasting_failure().map(|()| loaded),
            None => self.with_access(Purpose::Open, |loaded| Ok(loaded.clone())),
        }
    }

    fn array(&self, loaded: &LoadedFunction, port: usize, contents: GlobalArray) -> Resident {
        let (session, timeout) = (self.number, self.recipe.job.timeout);
        Resident::new(contents, Origin { _queue: loaded.queue.clone(), session, port: port as u32, timeout })
    }

    /// Every process must call this, and the methods that call and close, in one order.
    pub fn open(module: &Module, function: &str, job: JobOptions, program: SessionOptions) -> Result<Self> {
        let function = Arc::new(module.function(function)?.clone());
        let (recipe, home, request) =
            (Recipe { module: module.clone(), function, job, program }, Home::new(), request(job.timeout)?);
        unlocked(|| {
            let access = request.acquire(Purpose::Open)?;
            access.engine.outgrow_solitude()?;
            let loaded = recipe.load(&access, &home)?;
            let local_ranks = loaded.program.local_ranks().iter().map(|rank| rank.0).collect();
            let (number, ranks) = (access.count_session(), loaded.program.members().len());
            Ok(Self { recipe, number, home: Mutex::new(Ok(home)), ranks, local_ranks })
        })
    }

    pub fn is_open(&self) -> bool {
        self.home().is_ok_and(|home| home.loaded().is_none_or(|it| it.queue.check_lasting_failure().is_ok()))
    }

    /// `name` stands for the array in messages.
    pub fn put(&self, index: usize, argument: Argument, name: &str) -> Result<Resident> {
        let (loaded, source) = (self.loaded()?, argument.source(name)?);
        let place = |loaded: &Arc<LoadedFunction>| Ok(self.array(loaded, index, loaded.place(index, &source, name)?));
        // Otherwise a thread may load the next batch during a call.
        match source.needs_peers(&loaded.tiling(index, &source, name)?) {
            true => self.with_access(Purpose::Put { session: self.number, port: index as u32 }, place),
            false => unlocked(|| place(&loaded)),
        }
    }

    pub fn call(&self, arguments: &[Argument], names: &[String]) -> Result<Vec<Resident>> {
        self.home()?;
        let sources = arguments.iter().zip(names).map(|(argument, name)| argument.source(name));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        let donated = arguments.iter().zip(&self.recipe.function.arguments).enumerate();
        let donated = donated.filter_map(|(index, (argument, port))| match argument {
            Argument::Resident(array) if port.is_donated => Some((index, *array)),
            _ => None,
        });
        donated.clone().for_each(|(_, array)| array.set_contents(None));
        let outcome = self.with_access(Purpose::Call { session: self.number }, |loaded| {
            let placed = sources.iter().enumerate().map(|(index, source)| loaded.place(index, source, &names[index]));
            let placed = placed.collect::<Result<_>>()?;
            sources.clear();
            let results = loaded.call(placed)?.into_iter().enumerate();
            Ok(results.map(|(index, result)| self.array(loaded, names.len() + index, result)).collect())
        });
        // A call that was refused has taken nothing.
        for (index, array) in donated {
            if let Some(Source::Ranks(contents)) = sources.get(index) {
                array.set_contents(Some(contents.clone()));
            }
        }
        outcome
    }

    pub fn feed(&self, stream: usize, transfers: HostArray) -> Result {
        let loaded = self.loaded()?;
        unlocked(|| loaded.feed((stream, &self.recipe.module.streams()[stream]), transfers))
    }

    pub fn take(&self, stream: usize) -> Result<Resident> {
        let (loaded, function) = (self.loaded()?, &self.recipe.function);
        let transfers = unlocked(|| loaded.take((stream, &self.recipe.module.streams()[stream])))?;
        Ok(self.array(&loaded, function.arguments.len() + function.results.len() + stream, transfers))
    }

    /// Unless it `waits` for the other processes, a thread does.
    pub fn close(&self, waits: bool) -> Result {
        let (was_open, request) = (self.is_open(), request(self.recipe.job.timeout)?);
        let home = mem::replace(&mut *lock(&self.home), Err("the session is closed".into()));
        unlocked(|| {
            drop(home);
            if !was_open || request.engine.spanning_queue().is_none_or(|queue| !queue.ranks.is_running()) {
                return Ok(());
            }
            let request = AccessRequest { caller: Some(host().caller()?), ..request };
            let guard = request.enter(Purpose::Close)?;
            let agree = move || request.agree(guard, Purpose::Close).map(drop);
            if waits { agree() } else { thread::Builder::new().spawn(|| drop(agree())).map(drop).map_err(failure) }
        })
    }
}

//! One rank's thread, and what lives on it.

use crate::{
    error::Result,
    inbox,
    iree::{Device, Driver},
    local_rank::{LocalRank, Means},
    module::Module,
    native::Threads,
    options::SessionOptions,
};
use collectives::{Channel, Crew, Rank};
use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    rc::Rc,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};
use workers::{Projection, ThreadPool};

/// Compiled code keeps its scratch space on the stack.
const STACK_BYTES: usize = 16 << 20;

type Task = Box<dyn FnOnce(&mut RankState) + Send>;

pub struct Worker {
    tasks: mpsc::Sender<Task>,
    thread: JoinHandle<()>,
}

/// Each of a process's workers has a share in it, so it is dropped when the last has ended.
pub struct RunningWorkers(pub Arc<Crew>);

impl Drop for RunningWorkers {
    fn drop(&mut self) {
        self.0.lift_quarantine();
    }
}

/// What a rank has loaded, and what it runs that with.
#[derive(Default)]
pub struct RankState {
    /// By the program's number.
    pub programs: HashMap<u64, LocalRank>,
    /// By driver and worker count.
    devices: HashMap<(Driver, usize), Rc<Device>>,
    /// By worker count.
    thread_pools: HashMap<usize, Rc<ThreadPool>>,
}

impl Worker {
    pub fn start(rank: Rank, running: Arc<RunningWorkers>) -> io::Result<Self> {
        let (tasks, inbox) = mpsc::channel::<Task>();
        let serve = move || {
            running.0.pin_thread(rank);
            let mut state = RankState::default();
            while let Ok(task) = inbox::receive(&inbox, Duration::MAX) {
                task(&mut state);
            }
        };
        Ok(Self { tasks, thread: thread::Builder::new().name(rank.to_string()).stack_size(STACK_BYTES).spawn(serve)? })
    }

    /// A task that the thread can no longer take is dropped, which whoever waits for it notices.
    pub fn send(&self, task: impl FnOnce(&mut RankState) + Send + 'static) {
        let _ = self.tasks.send(Box::new(task));
    }

    /// The thread ends once it has done its tasks.
    pub fn dismiss(self) -> JoinHandle<()> {
        self.thread
    }
}

impl RankState {
    pub fn load(&mut self, number: u64, module: &Module, options: SessionOptions, world: Channel) -> Result<()> {
        let workers = options.workers.map_or(world.cores(), usize::from);
        // Handing work to one worker only adds latency.
        let driver = options.driver.unwrap_or(if workers > 1 { Driver::LocalTask } else { Driver::LocalSync });
        let means = if module.native().is_some() {
            let workers = if driver == Driver::LocalSync { 1 } else { workers };
            Means::Threads(match options.projected_workers {
                Some(count) => Threads::Projected(Projection::new(count.get().into())),
                None => {
                    let start = || Rc::new(ThreadPool::new(workers));
                    Threads::Real(self.thread_pools.entry(workers).or_insert_with(start).clone())
                }
            })
        } else {
            // IREE's queue does not wait for a loop's state before the program sends it to the host.
            let driver = if module.streams().is_empty() { driver } else { Driver::LocalSync };
            Means::Device(match self.devices.entry((driver, workers)) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(place) => {
                    place.insert(Rc::new(Device::new(driver, workers, world.pool().clone())?)).clone()
                }
            })
        };
        world.pool().wake();
        self.programs.insert(number, LocalRank::new(module.clone(), means, world, options)?);
        Ok(())
    }

    pub fn unload(&mut self, number: u64) {
        if let Some(pool) = self.programs.remove(&number).map(|program| program.pool().clone()) {
            pool.trim(self.programs.is_empty());
        }
    }
}

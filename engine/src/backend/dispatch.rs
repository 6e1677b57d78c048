//! How a call of a compiled program reaches the ranks.

use super::{devices::Devices, entry::Entry, host_op::HostOp};
use crate::{
    failure::Result,
    job::{
        movable::MovableCall,
        queue::{AfterFailure, Mover, Queue},
    },
    program::call::Call,
    values::{event::Event, position::QueuePosition},
};
use collectives::lock;
use hal::{Job, LazyProgram, Rank, RankCall, SessionOptions};
use std::{
    sync::{Arc, Mutex, Weak},
    thread::{self, ThreadId},
};

/// It outlasts its executable while a call may have to move to another job.
pub struct Dispatcher {
    devices: &'static Devices,
    members: Vec<Rank>,
    /// The members in this process, each with its position.
    local: Vec<(usize, Rank)>,
    identity: u64,
    pub runner: Runner,
    loaded: Mutex<Vec<Loaded>>,
}

pub enum Runner {
    Module { entry: Arc<Entry>, options: SessionOptions },
    Host { op: Arc<HostOp>, is_replicated: bool },
}

/// The program on one job.
struct Loaded {
    queue: Weak<Queue>,
    times_computations: bool,
    program: Arc<LazyProgram>,
}

/// Where a call is queued, and by whom.
#[derive(Clone, Copy)]
pub struct Route {
    pub position: QueuePosition,
    /// As in the collectives' fingerprints.
    pub caller: u16,
    /// Only for a call with callbacks.
    pub thread: Option<ThreadId>,
}

/// One rank's part in a queued call.
enum Part {
    Own(Call),
    OfMovable { call: Arc<MovableCall>, index: usize, job: Job },
}

impl Part {
    fn run(self, devices: &Devices, Route { position, thread, .. }: Route, work: impl FnOnce(Call)) {
        let occupy = |call| position.occupy(|| work(call));
        let work = |call| match thread {
            Some(thread) => devices.engine.lanes.call_back(position, thread, || occupy(call)),
            None => occupy(call),
        };
        match self {
            Self::Own(call) => work(call),
            Self::OfMovable { call, index, job } => call.run(index, &job, work),
        }
    }
}

struct Requeue(Arc<Dispatcher>, Route);

impl Mover for Requeue {
    fn replace_job(&self) {
        // An error has been passed to the calls.
        let _ = self.0.devices.queue(self.1.position.lane());
    }

    fn queue_on(&self, queue: &Arc<Queue>, parts: Vec<Call>) {
        let (Self(dispatcher, route), events) = (self, Vec::from_iter(parts.iter().map(|part| part.event.clone())));
        // One that needs the failed call's results would only end the new job too.
        let arguments = parts.iter().flat_map(|part| &part.arguments).map(|promise| &*promise.event);
        let inherited = arguments.filter(|event| event.is_settled()).try_for_each(Event::wait);
        let program = inherited.and_then(|()| dispatcher.program_on(queue, false));
        if let Err(reason) = program.and_then(|program| dispatcher.enqueue(queue, program.as_deref(), parts, *route)) {
            events.iter().for_each(|event| event.settle(Err(reason.clone())));
        }
    }
}

impl Dispatcher {
    pub fn new(
        devices: &'static Devices,
        members: Vec<Rank>,
        local: Vec<(usize, Rank)>,
        identity: u64,
        runner: Runner,
    ) -> Self {
        Self { devices, members, local, identity, runner, loaded: Mutex::default() }
    }

    pub fn spans_processes(&self) -> bool {
        self.local.len() < self.members.len()
    }

    pub fn has_collectives(&self) -> bool {
        match &self.runner {
            Runner::Module { entry, .. } => entry.module.manifest().is_none_or(|it| !it.collectives.is_empty()),
            Runner::Host { op, .. } => !op.gathered.is_empty(),
        }
    }

    pub fn thread_if_it_calls_back(&self) -> Option<ThreadId> {
        let calls_back = matches!(&self.runner, Runner::Module { entry, .. } if !entry.callbacks.is_empty());
        calls_back.then(|| thread::current().id())
    }

    /// Does the work on this thread. `program` is from [`Self::program_on`].
    pub fn run_here(&self, queue: &Queue, program: Option<&LazyProgram>, calls: Vec<Call>) -> Result {
        let devices = self.devices;
        match &self.runner {
            Runner::Module { entry, .. } => {
                let works = calls.into_iter().map(|call| |on_rank: RankCall| entry.run(devices, on_rank, call, false));
                program.expect("a module has one").call_here(works);
            }
            Runner::Host { op, .. } => {
                for (&(position, device), call) in self.local.iter().zip(calls) {
                    op.run(devices, &queue.ranks.memory(devices.rank_of(device, queue))?, position, None, call);
                }
            }
        }
        Ok(())
    }

    /// The caller must have the rank lock.
    pub fn enqueue(
        self: &Arc<Self>,
        queue: &Queue,
        program: Option<&LazyProgram>,
        calls: Vec<Call>,
        route: Route,
    ) -> Result {
        let communicates = program.is_some_and(LazyProgram::communicates);
        let (devices, parts) = (self.devices, self.register(queue, calls, communicates, route).into_iter());
        match &self.runner {
            Runner::Module { entry, .. } => {
                let is_recorded = devices.profiler.is_recording();
                let work = |part: Part| {
                    let entry = entry.clone();
                    move |on_rank: RankCall| part.run(devices, route, |it| entry.run(devices, on_rank, it, is_recorded))
                };
                program.expect("a module has one").call(route.caller, parts.map(work))?;
            }
            Runner::Host { op, .. } => {
                let work = |(&(position, device), part): (_, Part)| {
                    let (op, rank) = (op.clone(), devices.rank_of(device, queue));
                    let memory = queue.ranks.memory(rank)?;
                    Ok((rank, move |on_rank: Option<RankCall>| {
                        part.run(devices, route, |call| op.run(devices, &memory, position, on_rank, call))
                    }))
                };
                let works = self.local.iter().zip(parts).map(work).collect::<Result<Vec<_>>>()?.into_iter();
                match program {
                    Some(program) => {
                        program.call(route.caller, works.map(|(_, work)| |on_rank: RankCall| work(Some(on_rank))))?
                    }
                    None => queue.ranks.send(works.map(|(rank, work)| (rank, || work(None))))?,
                }
            }
        }
        Ok(())
    }

    /// Tells the queue of a call, and gives each rank's part in it.
    fn register(self: &Arc<Self>, queue: &Queue, calls: Vec<Call>, communicates: bool, route: Route) -> Vec<Part> {
        let events = calls.iter().map(|call| call.event.clone());
        if !communicates || queue.has_peers() {
            queue.expect(events, if communicates { &AfterFailure::Fails } else { &AfterFailure::GoesOn });
            return calls.into_iter().map(Part::Own).collect();
        }
        let (events, count) = (Vec::from_iter(events), calls.len());
        let call = queue.make_movable(self.local.iter().map(|(_, device)| self.devices.rank_of(*device, queue)), calls);
        queue.expect(events.into_iter(), &AfterFailure::Moves(call.clone(), Arc::new(Requeue(self.clone(), route))));
        (0..count).map(|index| Part::OfMovable { call: call.clone(), index, job: queue.job().clone() }).collect()
    }

    /// `None` for an op that needs no other rank.
    pub fn program_on(&self, queue: &Arc<Queue>, runs_here: bool) -> Result<Option<Arc<LazyProgram>>> {
        if matches!(&self.runner, Runner::Host { op, .. } if op.gathered.is_empty()) {
            return Ok(None);
        }
        // Loading takes all of a program's processes, and they need not all be tracing.
        let profiler = &self.devices.profiler;
        let may_load_again = !(runs_here || self.spans_processes() && self.has_collectives());
        let times_computations = profiler.has_file() || (may_load_again && profiler.is_recording());
        let mut loaded = lock(&self.loaded);
        let fits =
            |it: &&Loaded| it.queue.as_ptr() == Arc::as_ptr(queue) && it.times_computations == times_computations;
        if let Some(found) = loaded.iter().find(fits) {
            return Ok(Some(found.program.clone()));
        }
        let members = Vec::from_iter(self.members.iter().map(|device| self.devices.rank_of(*device, queue)));
        let program = Arc::new(match &self.runner {
            Runner::Module { entry, options } => {
                let options = options.times_computations(times_computations);
                LazyProgram::new(&queue.ranks, &members, self.identity, &entry.module, &entry.moves, options)?
            }
            Runner::Host { .. } => LazyProgram::gathering(&queue.ranks, &members, self.identity)?,
        });
        loaded.retain(|it| it.queue.strong_count() > 0);
        loaded.push(Loaded { queue: Arc::downgrade(queue), times_computations, program: program.clone() });
        Ok(Some(program))
    }
}

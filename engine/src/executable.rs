//! A compiled program, and how a call of it reaches the ranks.

use crate::{
    buffer::{Buffer, Shape},
    call::Call,
    callbacks::Callbacks,
    compiled::{Body, Compiled, MemoryKind, Port, Source},
    devices::Devices,
    element::Element,
    entry::Entry,
    event::Event,
    failure::{Result, failure},
    host_op::HostOp,
    place::Place,
    promise::Promise,
    queue::Queue,
    ticket::Purpose,
};
use collectives::{ANY_CALLER, lock};
use hal::{Driver, ElementType, Footprint, LazyProgram, Rank, SessionOptions, Turn};
use std::{
    ptr,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
};

/// The most elements in a program that takes less time than handing it to a rank's workers would,
const TOO_FEW_FOR_WORKERS: u64 = 1 << 16;
/// and than handing it to the rank's own thread.
const TOO_FEW_FOR_RANKS: u64 = 1 << 12;

pub struct Executable {
    devices: &'static Devices,
    pub name: Arc<str>,
    pub members: Vec<Rank>,
    /// The members in this process, each with its position.
    pub local: Vec<(usize, Rank)>,
    pub replicas: usize,
    pub description: Vec<u8>,
    pub identity: u64,
    pub source: Box<dyn Source>,
    /// `None` for a token.
    arguments: Vec<Option<Shape>>,
    results: Arc<[Port]>,
    pub result_shapes: Vec<Arc<Shape>>,
    pub result_kinds: Vec<MemoryKind>,
    donated: Vec<usize>,
    footprint: Footprint,
    /// The caller does the work, if the arguments are ready.
    is_quick: bool,
    runner: Runner,
    loaded: Mutex<Vec<Loaded>>,
}

/// The program on one job.
struct Loaded {
    queue: Weak<Queue>,
    times_computations: bool,
    program: Arc<LazyProgram>,
}

enum Runner {
    Module { entry: Arc<Entry>, options: SessionOptions },
    Host { op: Arc<HostOp>, is_replicated: bool },
}

/// The bytes that one member needs for a call.
pub struct MemoryUse {
    pub code: usize,
    pub arguments: usize,
    pub results: usize,
    /// Of the results, those that are in the place of a donated argument.
    pub shared: usize,
    pub temporary: usize,
}

/// One local member's results, and the end of its part in the call.
pub type Launched = (Vec<Buffer>, Arc<Event>);

impl Executable {
    pub fn new(devices: &'static Devices, compiled: Compiled) -> Result<Self> {
        let Compiled {
            name,
            members,
            replicas,
            arguments,
            results,
            mut result_kinds,
            donated,
            description,
            identity,
            source,
            body,
        } = compiled;
        let name: Arc<str> = name.into();
        if let Some(stranger) = members.iter().find(|rank| rank.0 >= devices.count) {
            return Err(failure(format!("{name} is for {stranger}, but the job has {} ranks", devices.count)));
        }
        let local = Vec::from_iter(members.iter().copied().enumerate().filter(|(_, it)| devices.local.contains(&it.0)));
        let is_quick = match &body {
            Body::Host { gathered, .. } => gathered.is_empty(),
            Body::Module { module, callbacks, elements, .. } => {
                elements.is_some_and(|count| count <= TOO_FEW_FOR_RANKS / local.len().max(1) as u64)
                    && module.manifest().is_some_and(|it| it.collectives.is_empty())
                    && callbacks.is_empty()
            }
        };
        result_kinds.resize(results.len(), MemoryKind::default());
        let results: Arc<[Port]> = results.into();
        let runner = match body {
            Body::Host { functions, is_replicated, gathered } => Runner::Host {
                op: Arc::new(HostOp { name: name.clone(), functions, gathered, results: results.clone() }),
                is_replicated,
            },
            Body::Module { module, callbacks, foreign_calls, elements, moves } => {
                let is_tiny = elements.is_some_and(|count| count <= TOO_FEW_FOR_WORKERS);
                let options = devices.settings.program.driver(is_tiny.then_some(Driver::LocalSync));
                let callbacks = Callbacks::new(&module, callbacks, foreign_calls)?;
                Runner::Module { entry: Arc::new(Entry::new(name.clone(), module, callbacks, moves)?), options }
            }
        };
        let footprint = match &runner {
            Runner::Module { entry, .. } => entry.module.footprint(&entry.function),
            Runner::Host { .. } => Footprint::default(),
        };
        let shape = |port: &Port| match port {
            Port::Array(element, lengths) => Some(Shape::new(*element, lengths)),
            Port::Token => None,
        };
        // JAX holds a token as an empty array of booleans.
        let result_shape =
            |port| Arc::new(shape(port).unwrap_or_else(|| Shape::new(Element::Whole(ElementType::Bool), &[0])));
        Ok(Self {
            arguments: arguments.iter().map(shape).collect(),
            result_shapes: results.iter().map(result_shape).collect(),
            loaded: Mutex::default(),
            results,
            result_kinds,
            devices,
            name,
            members,
            replicas,
            description,
            identity,
            source,
            local,
            donated,
            footprint,
            is_quick,
            runner,
        })
    }

    /// `arguments` are by local member. Those at the positions in `kept` are not donated.
    pub fn launch(&self, arguments: &[&[&Buffer]], kept: &[i64]) -> Result<Vec<Launched>> {
        if arguments.len() != self.local.len() {
            let (name, given, expected) = (&self.name, arguments.len(), self.local.len());
            return Err(failure(format!("{name} was given arguments for {given} devices, and has {expected} here")));
        }
        let donated = || self.donated.iter().copied().filter(|position| !kept.contains(&(*position as i64)));
        static RUNS: AtomicU64 = AtomicU64::new(1);
        let (devices, run) = (self.local.iter().map(|(_, device)| *device), RUNS.fetch_add(1, Relaxed));
        let mut calls =
            devices.zip(arguments).map(|(it, given)| self.call(it, run, given)).collect::<Result<Vec<_>>>()?;
        arguments.iter().try_for_each(|given| self.check_donations(given, donated()))?;
        let is_ready = || calls.iter().flat_map(Call::awaited).all(Event::is_settled);
        let runs_here = self.is_quick && is_ready() && !self.devices.profiler.is_recording();
        let outer = if runs_here { None } else { self.outer_call(&calls)? };
        let caller = if self.spans_processes() && !runs_here { self.devices.caller()? } else { ANY_CALLER };
        let (queue, _pass) = loop {
            let queue = self.devices.queue(outer)?;
            if runs_here {
                break (queue, None);
            }
            queue.wait_for_room();
            let engine = self.devices.engine.beside(outer);
            let pass = engine.gate.enter(Purpose::Launch.topic(), || queue.check_lasting_failure())?;
            // A session may have replaced the job meanwhile.
            if engine.queue().is_some_and(|current| Arc::ptr_eq(&current, &queue)) {
                break (queue, Some(pass));
            }
        };
        let place = (!runs_here).then(|| Place::next(outer)).transpose()?;
        let program = self.program_on(&queue, runs_here)?;

        for position in donated() {
            arguments.iter().for_each(|given| given[position].delete());
        }
        if let Runner::Host { is_replicated: true, .. } = self.runner {
            calls.truncate(1);
        }
        for call in &mut calls {
            if let Some(place) = place {
                call.event.set_place(place);
                queue.expect(&call.event, program.as_ref().is_some_and(|it| it.communicates()));
            }
            call.results.extend(self.results.iter().filter(|it| is_array(it)).map(|_| Promise::new(&call.event)));
        }
        let launched = self.local.iter().zip(calls.iter().cycle()).map(|((_, it), call)| self.launched(*it, call));
        let launched: Vec<_> = launched.collect();
        self.hand_out(&queue, program.as_deref(), calls, place, caller)
            .inspect_err(|reason| launched.iter().for_each(|(_, event)| event.settle(Err(reason.clone()))))?;
        Ok(launched)
    }

    pub fn memory_use(&self) -> MemoryUse {
        let footprint = &self.footprint;
        MemoryUse {
            code: footprint.code,
            arguments: self.arguments.iter().flatten().map(Shape::bytes).sum(),
            results: self.result_shapes.iter().map(|shape| shape.bytes()).sum(),
            shared: footprint.reused,
            temporary: footprint.scratch,
        }
    }

    fn spans_processes(&self) -> bool {
        self.local.len() < self.members.len()
    }

    /// The running call whose callback needs these, so that they cannot be queued behind it. This then waits for their
    /// arguments, since one that waited in a nested queue could hold up the callbacks that make those.
    fn outer_call(&self, calls: &[Call]) -> Result<Option<Place>> {
        let awaited = || calls.iter().flat_map(Call::awaited);
        let needs_peers =
            self.spans_processes() && (self.has_collectives() || matches!(self.runner, Runner::Module { .. }));
        let outer = match Place::current() {
            Some(_) if needs_peers => {
                let name = &self.name;
                return Err(failure(format!("a callback cannot run {name}, which has ranks in other processes")));
            }
            Some(outer) => awaited().try_for_each(Event::check_wait).map(|()| Some(outer))?,
            None if self.spans_processes() => None,
            // A callback may have handed its work to this thread.
            None => {
                self.devices.call_that_may_wait_for_us().filter(|it| !awaited().any(|event| event.is_held_up_by(it)))
            }
        };
        outer.inspect(|_| awaited().for_each(|event| drop(event.wait())));
        Ok(outer)
    }

    fn has_collectives(&self) -> bool {
        match &self.runner {
            Runner::Module { entry, .. } => entry.module.manifest().is_none_or(|it| !it.collectives.is_empty()),
            Runner::Host { op, .. } => !op.gathered.is_empty(),
        }
    }

    /// JAX's other backends refuse an array that is donated and also passed again, so a script must not rely on it.
    fn check_donations(&self, given: &[&Buffer], donated: impl Iterator<Item = usize>) -> Result {
        let mut donated = Vec::from_iter(donated.map(|position| (ptr::from_ref(given[position]), position)));
        donated.sort_unstable();
        for (other, buffer) in given.iter().enumerate() {
            if let Ok(found) = donated.binary_search_by_key(&ptr::from_ref(*buffer), |(buffer, _)| *buffer)
                && let (_, position) = donated[found]
                && position != other
            {
                let name = &self.name;
                return Err(failure(format!(
                    "argument {position} of {name} is donated, and is also argument {other}; pass a copy for one of them"
                )));
            }
        }
        Ok(())
    }

    /// As yet without results.
    fn call(&self, device: Rank, run: u64, given: &[&Buffer]) -> Result<Call> {
        let (name, expected) = (&self.name, self.arguments.len());
        if given.len() != expected {
            return Err(failure(format!("{name} takes {expected} arguments, but was given {}", given.len())));
        }
        let (mut arguments, mut tokens) = (Vec::with_capacity(expected), Vec::new());
        for (index, (buffer, port)) in given.iter().zip(&self.arguments).enumerate() {
            match port {
                None => tokens.push(buffer.contents()?),
                Some(shape) if *shape == *buffer.shape => arguments.push(buffer.contents()?),
                Some(shape) => {
                    return Err(failure(format!("argument {index} of {name} is {}, expected {shape}", buffer.shape)));
                }
            }
        }
        Ok(Call { device, run, arguments, results: Vec::new(), tokens, event: Arc::default() })
    }

    fn launched(&self, device: Rank, call: &Call) -> Launched {
        let mut arrays = call.results.iter().enumerate();
        let buffer = |((port, shape), kind): ((&Port, &Arc<Shape>), &MemoryKind)| {
            let array = is_array(port).then(|| arrays.next()).flatten();
            let promise = array.map_or_else(|| Promise::new(&call.event), |(_, promise)| promise.clone());
            let is_alias = array.is_some_and(|(it, _)| self.footprint.shared_results.binary_search(&it).is_ok());
            Buffer::new(self.devices, device, shape.clone(), promise, is_alias).labelled(*kind)
        };
        (self.results.iter().zip(&self.result_shapes).zip(&self.result_kinds).map(buffer).collect(), call.event.clone())
    }

    /// Without a `place` in the queue, this thread does the work.
    fn hand_out(
        &self,
        queue: &Queue,
        program: Option<&LazyProgram>,
        calls: Vec<Call>,
        place: Option<Place>,
        caller: u16,
    ) -> Result {
        let (devices, calls) = (self.devices, calls.into_iter());
        match (&self.runner, program.zip(place)) {
            (Runner::Module { entry, .. }, None) => {
                let works = calls.map(|call| |turn: Turn| entry.run(devices, turn, call, false));
                program.expect("a module has one").call_here(works);
            }
            (Runner::Module { entry, .. }, Some((program, place))) => {
                let is_recorded = devices.profiler.is_recording();
                let thread = (!entry.callbacks.is_empty()).then(|| thread::current().id());
                let work = |call: Call| {
                    let (entry, device) = (entry.clone(), call.device);
                    move |turn: Turn| {
                        let run = || place.occupy(|| entry.run(devices, turn, call, is_recorded));
                        match thread {
                            Some(thread) => devices.call_back(device, place, thread, run),
                            None => run(),
                        }
                    }
                };
                program.call(caller, calls.map(work))?;
            }
            (Runner::Host { op, .. }, gathering) => {
                let work = |(&(position, device), call)| {
                    let (op, rank) = (op.clone(), devices.rank_of(device, queue));
                    let memory = queue.ranks.memory(rank)?;
                    Ok((rank, move |turn: Option<Turn>| op.run(devices, &memory, position, turn, call)))
                };
                let works = self.local.iter().zip(calls).map(work).collect::<Result<Vec<_>>>()?.into_iter();
                match (gathering, place) {
                    (Some((program, place)), _) => program
                        .call(caller, works.map(|(_, work)| move |turn: Turn| place.occupy(|| work(Some(turn)))))?,
                    (_, Some(place)) => {
                        queue.ranks.send(works.map(|(rank, work)| (rank, move || place.occupy(|| work(None)))))?
                    }
                    (_, None) => works.for_each(|(_, work)| work(None)),
                }
            }
        }
        Ok(())
    }

    /// `None` for an op that needs no other rank.
    fn program_on(&self, queue: &Arc<Queue>, runs_here: bool) -> Result<Option<Arc<LazyProgram>>> {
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

fn is_array(port: &Port) -> bool {
    matches!(port, Port::Array(..))
}

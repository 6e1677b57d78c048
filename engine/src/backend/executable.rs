//! A compiled program, and the checks and promises of a call of it.

use super::{
    buffer::{Buffer, Shape},
    devices::Devices,
    dispatch::{Dispatcher, Route, Runner},
    entry::Entry,
    host_op::HostOp,
};
use crate::{
    failure::{Kind, Result, failure},
    host::unlocked,
    job::intent::Purpose,
    program::{
        call::Call,
        callbacks::Callbacks,
        compiled::{Body, Compiled, MemoryKind, Port, Source, Successor},
    },
    values::{
        element::Element,
        event::Event,
        position::{MAIN_LANE, QueuePosition},
        promise::Promise,
    },
};
use collectives::{ANY_CALLER, count_call};
use hal::{Driver, ElementType, Footprint, Rank};
use std::{
    ptr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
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
    dispatcher: Arc<Dispatcher>,
    succession: Option<Succession>,
}

struct Succession {
    successor: Successor,
    calls: AtomicU64,
    compiled: OnceLock<Box<Executable>>,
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
        let mut succession = None;
        let runner = match body {
            Body::Host { functions, is_replicated, gathered, successor } => {
                // Processes that made unequal numbers of calls would get different bits for what should be replicated.
                let is_alone = devices.local.len() == devices.count;
                succession = is_alone.then(|| Succession { successor, calls: 0.into(), compiled: OnceLock::new() });
                Runner::Host {
                    op: Arc::new(HostOp { name: name.clone(), functions, gathered, results: results.clone() }),
                    is_replicated,
                }
            }
            Body::Module { module, callbacks, foreign_calls, elements, moves } => {
                if local.len() < members.len() {
                    devices.check_target(&module)?;
                }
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
            dispatcher: Arc::new(Dispatcher::new(devices, members.clone(), local.clone(), identity, runner)),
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
            succession,
        })
    }

    /// `arguments` are by local member. Those at the positions in `kept` are not donated.
    pub fn launch(&self, arguments: &[&[&Buffer]], kept: &[i64]) -> Result<Vec<Launched>> {
        if let Some(successor) = self.successor()? {
            return successor.launch(arguments, kept);
        }
        if arguments.len() != self.local.len() {
            let (name, given, expected) = (&self.name, arguments.len(), self.local.len());
            return Err(failure(format!("{name} was given arguments for {given} devices, and has {expected} here")));
        }
        let donated = || self.donated.iter().copied().filter(|position| !kept.contains(&(*position as i64)));
        let (devices, run) = (self.local.iter().map(|(_, device)| *device), count_call());
        let mut calls =
            devices.zip(arguments).map(|(it, given)| self.call(it, run, given)).collect::<Result<Vec<_>>>()?;
        arguments.iter().try_for_each(|given| self.check_donations(given, donated()))?;
        let runs_here = self.is_quick && !self.devices.profiler.is_recording() && self.are_soon_ready(&calls);
        let (dispatcher, outer) = (&self.dispatcher, QueuePosition::current());
        let lane = if runs_here { MAIN_LANE } else { self.lane_for(&calls, outer)? };
        let caller = if dispatcher.spans_processes() && !runs_here { self.devices.caller()? } else { ANY_CALLER };
        let (queue, _guard) = loop {
            let queue = self.devices.queue(lane)?;
            if runs_here {
                break (queue, None);
            }
            queue.wait_for_room();
            let engine = self.devices.engine.of_lane(lane);
            let guard = engine.rank_lock.enter(Purpose::Launch.topic(), || queue.check_lasting_failure())?;
            // A session may have replaced the job meanwhile.
            if engine.queue().is_some_and(|current| Arc::ptr_eq(&current, &queue)) {
                break (queue, Some(guard));
            }
        };
        let route = (!runs_here).then(|| QueuePosition::next(lane, outer)).transpose()?;
        let route = route.map(|position| Route { position, caller, thread: dispatcher.thread_if_it_calls_back() });
        let program = dispatcher.program_on(&queue, runs_here)?;

        for position in donated() {
            arguments.iter().for_each(|given| given[position].delete());
        }
        if let Runner::Host { is_replicated: true, .. } = dispatcher.runner {
            calls.truncate(1);
        }
        for call in &mut calls {
            route.inspect(|route| call.event.set_position(route.position));
            call.results.extend(self.results.iter().filter(|it| is_array(it)).map(|_| Promise::new(&call.event)));
        }
        let launched = self.local.iter().zip(calls.iter().cycle()).map(|((_, it), call)| self.launched(*it, call));
        let launched: Vec<_> = launched.collect();
        let outcome = match route {
            Some(route) => dispatcher.enqueue(&queue, program.as_deref(), calls, route),
            None => dispatcher.run_here(&queue, program.as_deref(), calls),
        };
        outcome.inspect_err(|reason| launched.iter().for_each(|(_, event)| event.settle(Err(reason.clone()))))?;
        Ok(launched)
    }

    /// Whether the arguments are ready. An op of the host's waits a moment for them: once it is queued, so is each that
    /// depends on it, and the rank's thread then contends with the caller for the host's lock at every op.
    fn are_soon_ready(&self, calls: &[Call]) -> bool {
        let first_unready = || calls.iter().flat_map(Call::awaited).find(|event| !event.is_settled());
        if let (Runner::Host { .. }, Some(event)) = (&self.dispatcher.runner, first_unready()) {
            unlocked(|| event.poll_briefly());
        }
        first_unready().is_none()
    }

    /// Counts a call. The one that reaches the limit compiles, while other threads go on as before.
    fn successor(&self) -> Result<Option<&Self>> {
        let Some(Succession { successor, calls, compiled }) = &self.succession else { return Ok(None) };
        if calls.fetch_add(1, Relaxed) == successor.after_calls {
            match (successor.compile)().and_then(|it| Self::new(self.devices, it)) {
                Ok(executable) => _ = compiled.set(Box::new(executable)),
                Err(error) if error.kind == Kind::Interrupted => return Err(error),
                // The host can evaluate some ops that we refuse.
                Err(_) => {}
            }
        }
        Ok(compiled.get().map(Box::as_ref))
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

    /// Another than the main one if a running call's callback may need these, so that they cannot be queued behind it.
    /// This then waits for their arguments, since one that waited there could hold up the callbacks that make those.
    fn lane_for(&self, calls: &[Call], outer: Option<QueuePosition>) -> Result<usize> {
        let (dispatcher, lanes) = (&self.dispatcher, &self.devices.engine.lanes);
        let awaited = || calls.iter().flat_map(Call::awaited);
        let needs_peers = dispatcher.spans_processes()
            && (dispatcher.has_collectives() || matches!(dispatcher.runner, Runner::Module { .. }));
        if outer.is_some() && needs_peers {
            return Err(failure(format!("a callback cannot run {}, which has ranks in other processes", self.name)));
        }
        let can_need_us = |call: &QueuePosition| !awaited().any(|event| event.is_held_up_by(call));
        let may_be_needed =
            || !dispatcher.spans_processes() && lanes.calls_that_may_wait_for_us().iter().any(can_need_us);
        if outer.is_none() && !may_be_needed() {
            return Ok(MAIN_LANE);
        }
        awaited().try_for_each(Event::check_wait)?;
        // An argument's own failure is passed on by the call.
        let interruption = awaited().filter_map(|event| event.wait().err()).find(|it| it.kind == Kind::Interrupted);
        interruption.map_or_else(|| lanes.free(outer), Err)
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
}

fn is_array(port: &Port) -> bool {
    matches!(port, Port::Array(..))
}

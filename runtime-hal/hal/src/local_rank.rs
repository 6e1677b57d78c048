//! One rank of a program, as the code that runs on its thread sees it.

use crate::{
    computations::{Computations, Log},
    error::{Error, Result},
    host_streams::{HostStreams, StreamError},
    iree::{Context, Device},
    module::{Function, Module, Port},
    native::{Instance, Threads},
    options::SessionOptions,
    tensor::{Tensor, TensorMut},
};
use collectives::{Channel, Operation, Pattern, Pool, Profile, Rank, Reducer, Scalar};
use manifest::ElementType;
use std::{rc::Rc, sync::Arc};
use workers::Workers;

struct NoStreams<'a>(&'a Module);

impl HostStreams for NoStreams<'_> {
    fn read(&mut self, stream: usize, _: &mut [u8]) -> Result<(), StreamError> {
        self.write(stream, &[])
    }

    fn write(&mut self, stream: usize, _: &[u8]) -> Result<(), StreamError> {
        Err(format!("the program uses stream {}, which was not given", self.0.streams()[stream].name).into())
    }
}

/// What a module runs on. The rank keeps these for all its programs.
pub(crate) enum Means {
    Threads(Threads),
    Device(Rc<Device>),
}

enum Runner {
    Native(Instance),
    Vm(Context),
}

pub struct LocalRank {
    runner: Runner,
    module: Module,
    world: Channel,
    log: Option<Arc<Log>>,
}

impl LocalRank {
    pub(crate) fn new(module: Module, means: Means, world: Channel, options: SessionOptions) -> Result<Self> {
        let log = options.times_computations.then(Arc::default);
        let runner = match means {
            Means::Threads(threads) => {
                let (_, native, manifest) = module.native().expect("only such a module gets these");
                Instance::new(native, manifest, &world, threads, log.clone()).map(Runner::Native)
            }
            Means::Device(device) => {
                Context::new(device, module.program(), module.stored(), &world, log.clone()).map(Runner::Vm)
            }
        };
        Ok(Self { runner: runner.map_err(|error| module.explain(error))?, module, world, log })
    }

    pub(crate) fn pool(&self) -> &Pool {
        self.world.pool()
    }

    /// Its number in the program.
    pub fn rank(&self) -> Rank {
        Rank(self.world.position())
    }

    /// The number of ranks that the program runs on.
    pub fn ranks(&self) -> usize {
        self.world.size()
    }

    pub fn allocate(&self, element: ElementType, shape: &[usize]) -> Result<TensorMut> {
        TensorMut::new(self.world.pool(), element, shape)
    }

    /// Calls a function of the program's module. Arguments are not changed: one that the function
    /// updates is copied first, and no other.
    pub fn call(&mut self, function: &Function, arguments: &[Tensor]) -> Result<Vec<Tensor>> {
        self.call_with_streams(function, arguments, &mut NoStreams(&self.module.clone()))
    }

    pub fn call_with_streams(
        &mut self,
        function: &Function,
        arguments: &[Tensor],
        streams: &mut dyn HostStreams,
    ) -> Result<Vec<Tensor>> {
        self.call_donating(function, arguments.to_vec(), streams)
    }

    /// As [`Self::call_with_streams`], but an argument of which the caller has kept no clone is updated in place.
    pub fn call_donating(
        &mut self,
        function: &Function,
        arguments: Vec<Tensor>,
        streams: &mut dyn HostStreams,
    ) -> Result<Vec<Tensor>> {
        let arguments = self.prepare(function, arguments)?;
        // Peers may be in the middle of a collective, and a failed one has already said why.
        let results = self.invoke(function, arguments, true, streams).map_err(|it| self.world.job().fail(it))?;
        self.world.finish_invocation();
        Ok(results)
    }

    /// As [`Self::call_donating`], for a [`RankCall`](crate::RankCall), which counts the calls and decides what ends the job.
    #[doc(hidden)]
    pub fn call_in_turn(
        &mut self,
        function: &Function,
        arguments: Vec<Tensor>,
        streams: &mut dyn HostStreams,
    ) -> Result<Vec<Tensor>> {
        // Another program's failure spares a call that needs no peer.
        let needs_peers = self.module.manifest().is_none_or(|it| !it.collectives.is_empty());
        self.invoke(function, self.prepare(function, arguments)?, needs_peers, streams).map_err(Error::Runtime)
    }

    fn prepare(&self, function: &Function, arguments: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if function.module_digest != self.module.digest() {
            return Err(Error::Invalid(format!("function '{}' is not from {}", function.name, self.module.name())));
        }
        function.check_arguments(&arguments)?;
        let prepare = |(mut tensor, port): (Tensor, &Port)| {
            let needs_its_own = port.is_overwritten || (tensor.is_shared() && !port.is_only_read);
            match &self.runner {
                _ if !needs_its_own || tensor.is_sole_owner() => Ok(tensor),
                Runner::Native(instance) => instance.copy_of(&tensor, self.pool()),
                Runner::Vm(_) => tensor.copied(self.pool(), Workers::Alone),
            }
        };
        arguments.into_iter().zip(&function.arguments).map(prepare).collect()
    }

    fn invoke(
        &mut self,
        function: &Function,
        arguments: Vec<Tensor>,
        ends_with_job: bool,
        streams: &mut dyn HostStreams,
    ) -> Result<Vec<Tensor>, String> {
        let results = match (&mut self.runner, self.module.native()) {
            (Runner::Native(instance), Some(native)) => {
                let job = ends_with_job.then(|| self.world.job());
                instance.invoke(native, function.ordinal, arguments, &self.world, job, streams)
            }
            (Runner::Vm(context), _) => {
                let views = context.invoke(
                    self.module.program(),
                    function.ordinal,
                    arguments.iter().map(Tensor::view),
                    streams,
                );
                views.and_then(|all| {
                    function.results.iter().zip(all).map(|(port, it)| Tensor::new(port.tensor.element, it)).collect()
                })
            }
            (Runner::Native(_), None) => unreachable!("the module is the one that was loaded"),
        };
        results.map_err(|error| format!("{}: {error}", self.world.rank()))
    }

    /// Every rank's tensor, stacked along a new leading axis. They must all have one type and shape.
    pub fn all_gather(&self, tensor: &Tensor) -> Result<Tensor> {
        all_gather(&self.world, tensor)
    }

    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<()> {
        Ok(self.world.barrier()?)
    }

    /// The greatest of the numbers that the ranks give. A profile does not count it.
    pub fn greatest(&self, number: u8) -> Result<u8> {
        let mut greatest = [0];
        self.world.exchange(Pattern::AllReduce(Reducer::Maximum), 1, &[number], &mut greatest)?;
        Ok(greatest[0])
    }

    /// Starts to record this rank's collectives, and its computations if the program was loaded to time those.
    pub fn start_profile(&self) {
        self.world.start_profile();
        self.log.iter().for_each(|log| log.start());
    }

    pub fn finish_profile(&self) -> Profile {
        self.world.finish_profile()
    }

    /// The other half of the profile.
    pub fn finish_timing_computations(&self) -> Computations {
        self.log.as_ref().map(|log| log.finish()).unwrap_or_default()
    }
}

pub(crate) fn all_gather(world: &Channel, tensor: &Tensor) -> Result<Tensor> {
    let mut all = TensorMut::new(world.pool(), tensor.element(), &[&[world.size()], tensor.shape()].concat())?;
    let operation = Operation { pattern: Pattern::AllGather, scalar: Scalar::U8, count: all.len() };
    world.run(&operation, tensor.bytes(), &mut all)?;
    all.freeze()
}

impl Function {
    /// Fails unless the function accepts these tensors.
    pub fn check_arguments(&self, arguments: &[Tensor]) -> Result<()> {
        let (name, expected) = (&self.name, self.arguments.len());
        if arguments.len() != expected {
            return Err(Error::Invalid(format!(
                "'{name}' takes {expected} arguments, but was given {}",
                arguments.len()
            )));
        }
        for (index, (port, given)) in self.arguments.iter().zip(arguments).enumerate() {
            if given.element() != port.tensor.element || !port.tensor.admits_shape(given.shape()) {
                return Err(Error::Invalid(format!(
                    "argument {index} of '{name}' is a {}, but was given a {given:?}",
                    port.tensor
                )));
            }
        }
        Ok(())
    }
}

//! One rank's instance of a native module.

use super::{
    groups::Groups,
    outside::Outside,
    services::{Services, Shared},
    timing::{Stopwatch, Timing},
};
use crate::{
    computations::Log,
    error::Result,
    host_streams::HostStreams,
    iree::Code,
    tensor::{Tensor, TensorMut},
};
use collectives::{Channel, Job};
use cpu::flushing_subnormals;
use kernels::Prepared;
use manifest::{
    Manifest,
    native::{Native, SLACK_BYTES, Site, Storage, Work, slot},
};
use std::{cell::Cell, collections::VecDeque, rc::Rc, sync::Arc};
use workers::{Projection, ThreadPool, Workers};

/// What shares a module's ops.
pub enum Threads {
    Real(Rc<ThreadPool>),
    Projected(Projection),
}

pub struct Instance {
    groups: Groups,
    /// By site.
    kernels: Vec<Option<Prepared>>,
    threads: Threads,
    log: Option<Arc<Log>>,
    is_first_call: Cell<bool>,
}

impl Instance {
    /// Every rank of `world` must call this.
    pub fn new(
        native: &Native,
        manifest: &Manifest,
        world: &Channel,
        threads: Threads,
        log: Option<Arc<Log>>,
    ) -> Result<Self> {
        let prepare = |site: &Site| if let Work::Kernel(call) = &site.work { Some(Prepared::new(call)) } else { None };
        Ok(Self {
            groups: Groups::new(world, manifest)?,
            kernels: native.sites.iter().map(prepare).collect(),
            threads,
            log,
            is_first_call: true.into(),
        })
    }

    fn workers(&self) -> Workers<'_> {
        match &self.threads {
            Threads::Real(pool) => Workers::Pool(pool),
            Threads::Projected(projection) => Workers::Projected(projection),
        }
    }

    fn timing(&self) -> Option<Timing<'_>> {
        self.log.as_deref().map(|log| {
            Timing::new(Stopwatch { log, is_first_call: self.is_first_call.get(), copies: 1 }, self.workers())
        })
    }

    pub fn copy_of(&self, argument: &Tensor, pool: &collectives::Pool) -> Result<Tensor> {
        let timing = self.timing().map(|timing| (timing.now(), timing));
        let copy = argument.copied(pool, self.workers())?;
        timing.inspect(|(start, timing)| timing.charge_argument_copy(*start));
        Ok(copy)
    }

    /// The module must be the one that this was made from. The arguments must suit its function, and those that it
    /// overwrites must have no other owner. A long loop stops once `job` has failed.
    pub fn invoke(
        &self,
        (code, native, manifest): (&Code, &Native, &Manifest),
        ordinal: usize,
        arguments: Vec<Tensor>,
        world: &Channel,
        job: Option<&Job>,
        streams: &mut dyn HostStreams,
    ) -> Result<Vec<Tensor>> {
        let (function, pool) = (&native.functions[ordinal], world.pool());
        let with_slack =
            |tensor: Tensor| if has_slack(tensor.bytes(), pool) { Ok(tensor) } else { self.copy_of(&tensor, pool) };
        let arguments = arguments.into_iter().map(with_slack).collect::<Result<Vec<_>>>()?;
        let scratch = (function.scratch_bytes > 0).then(|| pool.allocate(function.scratch_bytes)).transpose()?;
        let shape = |tensor: &manifest::TensorType| Vec::from_iter(tensor.shape.iter().flatten().copied());
        let allocate = |(tensor, storage): &(manifest::TensorType, _)| {
            (*storage == Storage::New).then(|| TensorMut::new(pool, tensor.element, &shape(tensor))).transpose()
        };
        let mut fresh = function.results.iter().map(allocate).collect::<Result<Vec<_>>>()?;

        let constants = code.constants().expose_provenance();
        let (declared_streams, in_flight) = (&manifest.streams, VecDeque::new());
        // It is dropped before the memory above, and waits for what a failure has left in flight.
        let mut services = Services {
            shared: Shared { sites: &native.sites, kernels: &self.kernels, constants, pool, job },
            workers: self.workers(),
            outside: Some(Outside { groups: &self.groups, declared_streams, streams, in_flight }),
            timing: self.timing(),
            failure: None,
        };
        self.is_first_call.set(false);
        let mut slots = Vec::with_capacity(function.slots);
        slots.resize(slot::PORTS, 0);
        slots[slot::SCRATCH] = scratch.as_ref().map_or(0, |block| block.start().expose_provenance());
        slots.extend(arguments.iter().map(|tensor| tensor.bytes().as_ptr().expose_provenance()));
        slots
            .extend(fresh.iter_mut().map(|tensor| tensor.as_mut().map_or(0, |it| it.as_mut_ptr().expose_provenance())));
        slots.resize(function.slots, 0);
        // SAFETY: the table is as the function's manifest asks, and all that it points to outlasts the call.
        let mut call = || unsafe { services.call(code.function(ordinal), &mut slots) };
        if manifest.keeps_subnormals {
            call()?
        } else {
            flushing_subnormals(call)?
        }

        let mut results = Vec::<Tensor>::with_capacity(fresh.len());
        for ((tensor, storage), fresh) in function.results.iter().zip(fresh) {
            results.push(match (*storage, fresh) {
                (Storage::Argument(position), _) => arguments[position].viewed_as(tensor.element, &shape(tensor))?,
                (Storage::EarlierResult(position), _) => results[position].viewed_as(tensor.element, &shape(tensor))?,
                (Storage::New, fresh) => fresh.expect("it was allocated").freeze()?,
            });
        }
        Ok(results)
    }
}

/// Whether the bytes around these can be read, as they can in a pool, and within a page.
fn has_slack(bytes: &[u8], pool: &collectives::Pool) -> bool {
    const LEAST_PAGE: usize = 4096;
    let (first, last) = (bytes.as_ptr().addr(), bytes.as_ptr().addr() + bytes.len().max(1) - 1);
    pool.surrounds(bytes, SLACK_BYTES)
        || (first % LEAST_PAGE >= SLACK_BYTES && last % LEAST_PAGE < LEAST_PAGE - SLACK_BYTES)
}

//! What native code asks of the runtime during one call.

use super::{
    copies,
    outside::Outside,
    references::References,
    scatter,
    tiles::{self, Turn},
    timing::{Stopwatch, Timing},
};
use crate::{
    computations::Cost,
    error::{Error, Result},
};
use collectives::{Job, Pool, lock};
use kernels::{Bound, Prepared};
use manifest::native::{LibraryFunction, Site, Work, slot};
use smallvec::SmallVec;
use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr, slice,
    sync::Mutex,
};
use workers::Workers;

type Function = unsafe extern "C" fn(slots: *mut usize) -> i32;
type Nest = unsafe extern "C" fn(slots: usize, references: usize, first: usize, end: usize);

pub struct Services<'a> {
    pub shared: Shared<'a>,
    pub workers: Workers<'a>,
    /// A tile has none.
    pub outside: Option<Outside<'a>>,
    pub timing: Option<Timing<'a>>,
    /// Why the code was told to stop.
    pub failure: Option<Error>,
}

/// What a call has in common with its tiles.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub sites: &'a [Site],
    pub kernels: &'a [Option<Prepared>],
    /// Their address.
    pub constants: usize,
    pub pool: &'a Pool,
    /// The job whose failure ends the call.
    pub job: Option<&'a Job>,
}

/// The function in [`slot::SERVE`].
///
/// # Safety
/// The context slot must point to `Services`, and the rest be as the site's work describes.
unsafe extern "C" fn serve(slots: *mut usize, site: usize, table: *const [usize; 2], code: *const ()) -> i32 {
    // SAFETY: guaranteed by the caller, which is on the services' thread and makes one request at a time.
    unsafe {
        let services = &mut *ptr::with_exposed_provenance_mut::<Services>(*slots.add(slot::CONTEXT));
        let error = match catch_unwind(AssertUnwindSafe(|| services.timed(site, References { slots, table }, code))) {
            Ok(Ok(())) => return 0,
            Ok(Err(error)) => error,
            Err(_) => Error::Runtime("iree-collectives panicked; this is a bug".into()),
        };
        services.failure = Some(error);
        1
    }
}

/// The function in [`slot::MATH`].
///
/// # Safety
/// `x` must have `count` elements of its own, and `y` as many for each other operand.
unsafe extern "C" fn math(function: LibraryFunction, x: *mut f64, y: *const f64, count: usize) {
    let other_operands = match function {
        LibraryFunction::SingleFma | LibraryFunction::DoubleFma => 2,
        _ => 1,
    };
    // SAFETY: guaranteed by the caller.
    let (x, y) = unsafe { (slice::from_raw_parts_mut(x, count), slice::from_raw_parts(y, other_operands * count)) };
    kernels::apply_in_place(function, x, y);
}

impl Shared<'_> {
    fn poll(self) -> Result<()> {
        self.job.and_then(Job::failure).map_or(Ok(()), |failure| Err(failure.into()))
    }
}

impl Services<'_> {
    /// # Safety
    /// The table must have the scratch and the ports that the function's manifest asks for.
    pub unsafe fn call(&mut self, function: Function, slots: &mut [usize]) -> Result<()> {
        slots[slot::CONSTANTS] = self.shared.constants;
        slots[slot::CONTEXT] = ptr::from_mut(self).expose_provenance();
        slots[slot::SERVE] = (serve as *const ()).expose_provenance();
        slots[slot::MATH] = (math as *const ()).expose_provenance();
        // SAFETY: guaranteed by the caller.
        match unsafe { function(slots.as_mut_ptr()) } {
            0 => Ok(()),
            _ => {
                Err(self.failure.take().unwrap_or_else(|| Error::Module("the module stopped without a reason".into())))
            }
        }
    }

    /// # Safety
    /// As for [`serve`].
    unsafe fn timed(&mut self, number: usize, tensors: References, code: *const ()) -> Result<()> {
        let start = self.timing.as_ref().map(Timing::now);
        // SAFETY: guaranteed by the caller.
        unsafe { self.work(number, tensors, code)? };
        if let Some((timing, start)) = self.timing.as_mut().zip(start) {
            timing.charge(self.shared.sites, number, start);
        }
        Ok(())
    }

    /// # Safety
    /// As for [`serve`].
    unsafe fn work(&mut self, number: usize, tensors: References, code: *const ()) -> Result<()> {
        let (shared, workers) = (self.shared, self.workers);
        // SAFETY: each arm takes the references and the code that its work lists, as the compiler planned them.
        unsafe {
            match shared.sites[number].work {
                Work::Nest { units, cycles, repeats_work, .. } => {
                    let nest = mem::transmute::<*const (), Nest>(code);
                    let [slots, table] = [tensors.slots.expose_provenance(), tensors.table.expose_provenance()];
                    let pieces = if repeats_work { workers.threads_for(cycles) } else { workers.pieces_for(cycles) };
                    workers.share(pieces.min(units), cycles, |piece| {
                        let part = piece.of(units);
                        nest(slots, table, part.start, part.end)
                    });
                }
                Work::Kernel(ref call) => {
                    let prepared = shared.kernels[number].as_ref().expect("it was prepared");
                    let bind = |(index, shape)| Bound { start: tensors.address(index), shape };
                    let shapes = prepared.shapes.iter().map(Vec::as_slice);
                    prepared.run(call, &SmallVec::<[Bound; 6]>::from_iter(shapes.enumerate().map(bind)), workers);
                }
                Work::Tiles(ref batch) => {
                    let function = mem::transmute::<*const (), Function>(code);
                    let addresses = Vec::from_iter((0..batch.portions().count()).map(|index| tensors.address(index)));
                    // A projection is of the whole batch. Otherwise this thread's tiles are a sample of them all.
                    let stopwatch = self.timing.as_ref().filter(|_| !matches!(workers, Workers::Projected(_)));
                    let (stopwatch, charged) = (stopwatch.map(|it| it.stopwatch), Mutex::new(Cost::default()));
                    tiles::run(
                        batch,
                        &addresses,
                        shared.pool,
                        workers,
                        &|slots, Turn { workers, worker, at_once }| {
                            shared.poll()?;
                            let stopwatch = stopwatch.filter(|_| worker == 0);
                            let timing = stopwatch
                                .map(|it| Timing::new(Stopwatch { copies: it.copies * at_once as u32, ..it }, workers));
                            let mut services = Services { shared, workers, outside: None, timing, failure: None };
                            services.call(function, slots)?;
                            if let Some(timing) = services.timing {
                                let total = &mut *lock(&charged);
                                *total = *total + timing.charged();
                            }
                            Ok(())
                        },
                    )?;
                    self.timing.iter_mut().for_each(|timing| timing.count_as_charged(*lock(&charged)));
                }
                Work::ScatterSum { scalar, elements, terms } => {
                    let (array, result, bytes) = (tensors.address(0), tensors.address(3), elements * scalar.bytes());
                    if array != result {
                        copies::copy(workers, array, result, bytes);
                    }
                    let (offsets, terms) =
                        (tensors.read(1, terms * size_of::<i32>()), tensors.read(2, terms * scalar.bytes()));
                    scatter::sum(scalar, tensors.bytes(3, bytes), offsets, terms, workers);
                }
                Work::Copy { bytes } => copies::copy(workers, tensors.address(0), tensors.address(1), bytes),
                Work::Restore { first_slot, count, spares, bytes } => {
                    let held = slice::from_raw_parts_mut(tensors.slots.add(first_slot), count);
                    let homes = Vec::from_iter((0..count - spares).map(|it| tensors.address(it)));
                    copies::restore(workers, held, &homes, bytes);
                }
                Work::Poll => shared.poll()?,
                Work::Enter | Work::Leave => {}
                _ => self.outside.as_mut().expect("a tile only computes").work(
                    &shared.sites[number],
                    tensors,
                    workers,
                )?,
            }
        }
        Ok(())
    }
}

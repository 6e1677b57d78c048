//! The one way into every kernel.

use crate::{
    fourier, indexing, linalg, math,
    parts::{self, Bound},
    scan, sort,
    tensor::{Operand, Output},
};
use cpu::InstructionSet;
use cpu::keeping_subnormals;
use manifest::{Kernel, KernelCall};
use products::Share;
use std::{ptr, sync::OnceLock};
use workers::Workers;

/// Workers that share one item meet several times.
const FEWEST_CYCLES_IN_A_SHARED_ITEM: u64 = 200_000;
/// With so many items for each worker, an uneven division loses little.
const ENOUGH_ITEMS_FOR_A_WORKER: usize = 4;

/// What a caller needs to divide a call of static shapes among its workers.
pub struct Prepared {
    /// Of the operands, and then the results.
    pub shapes: Vec<Vec<usize>>,
    /// Roughly, for the whole.
    cycles: u64,
    most_shares: usize,
    /// If so, more shares than threads cost more than they gain.
    shares_repeat_work: bool,
}

impl Prepared {
    pub fn new(call: &KernelCall) -> Self {
        let shapes =
            Vec::from_iter(call.operands.iter().chain(&call.results).map(|it| it.static_shape().unwrap_or_default()));
        let counts = Vec::from_iter(shapes.iter().map(|shape| shape.iter().product::<usize>() as f64));
        let largest = counts.iter().copied().fold(1.0, f64::max);
        let batch = call.batch_axes.map_or(1, |axes| shapes[0][..axes].iter().product::<usize>().max(1));
        let (cycles, most_shares, shares_repeat_work) = match call.kernel {
            // For a matrix product the root is the number of multiplications.
            Kernel::Product(_) => {
                ((counts.iter().product::<f64>().sqrt() / 64.0).max(largest / 16.0), usize::MAX, true)
            }
            Kernel::Linalg(_) => (largest * (4.0 + shapes[0].last().map_or(0.0, |it| *it as f64)), batch, false),
            Kernel::Math(_) | Kernel::Sort(_) => (largest * 50.0, batch, false),
            _ => (largest * 8.0, batch, false),
        };
        Self { shapes, cycles: cycles as u64, most_shares, shares_repeat_work }
    }

    /// # Safety
    /// `tensors` must be the call's operands and results. Nothing else may use the results meanwhile.
    pub unsafe fn run(&self, call: &KernelCall, tensors: &[Bound], workers: Workers) {
        let Self { cycles, most_shares, shares_repeat_work, .. } = *self;
        let is_uneven =
            most_shares < ENOUGH_ITEMS_FOR_A_WORKER * workers.count() && !most_shares.is_multiple_of(workers.count());
        let shares_items = is_uneven
            && cycles / most_shares as u64 >= FEWEST_CYCLES_IN_A_SHARED_ITEM
            && match call.kernel {
                Kernel::Sort(_) | Kernel::Scan { .. } | Kernel::Fourier { .. } => true,
                Kernel::Linalg(routine) => linalg::shares_a_matrix(routine),
                _ => false,
            };
        if shares_items {
            // SAFETY: guaranteed by the caller.
            return unsafe { run_with(call, tensors, Share { index: 0, count: 1 }, workers) };
        }
        let count = if shares_repeat_work { workers.threads_for(cycles) } else { workers.pieces_for(cycles) };
        workers.share(count.min(most_shares), cycles, |piece| {
            // SAFETY: guaranteed by the caller, and each share is run once.
            unsafe { run(call, tensors, Share { index: piece.index, count: piece.count }) }
        });
    }
}

/// Does one share of a call.
///
/// # Safety
/// `tensors` must be the call's operands and results. Nothing but its other shares may use the results meanwhile.
pub unsafe fn run(call: &KernelCall, tensors: &[Bound], share: Share) {
    // SAFETY: guaranteed by the caller.
    unsafe { run_with(call, tensors, share, Workers::Alone) }
}

/// # Safety
/// As for [`run`].
unsafe fn run_with(call: &KernelCall, tensors: &[Bound], share: Share, workers: Workers) {
    type Work<'a> = &'a dyn Fn(&[Operand], &mut [Output]);
    // SAFETY: guaranteed by the caller.
    let on_slices = |work: Work| unsafe { parts::lend(call, tensors, share, work) };
    let unflushed = |work: Work| keeping_subnormals(|| on_slices(work));
    match call.kernel {
        Kernel::Math(function) => unflushed(&|given, made| math::apply(function, given, &mut made[0])),
        Kernel::Copy => on_slices(&|given, made| made[0].bytes.copy_from_slice(given[0].bytes)),
        Kernel::Sort(ref keys) => unflushed(&|given, made| sort::sort(keys, given, made, workers)),
        Kernel::Scan { combiner, reverse } => {
            unflushed(&|given, made| scan::scan(combiner, reverse, &given[0], &mut made[0], workers))
        }
        Kernel::Gather(ref windows) => {
            on_slices(&|given, made| indexing::gather(windows, &given[0], &given[1], &mut made[0]))
        }
        Kernel::Scatter { ref windows, combiner, overhang } => {
            unflushed(&|given, made| indexing::scatter(windows, overhang, combiner, &given[0], &given[1], &mut made[0]))
        }
        Kernel::UpdateSlice => on_slices(&|given, made| indexing::update_slice(&given[0], &given[1..], &mut made[0])),
        Kernel::Fourier { inverse } => {
            let rows = tensors[0].shape.iter().rev().skip(1).product();
            unflushed(&|given, made| fourier::transform(inverse, rows, &given[0], &mut made[0], workers))
        }
        Kernel::Linalg(routine) => on_slices(&|given, made| linalg::run(routine, given, made, workers)),
        // Its shares are tiles of the result, which no slice can be.
        Kernel::Product(ref loops) => {
            let whole =
                [(0, &call.operands[0]), (1, &call.operands[1]), (2, &call.results[0])].map(|(index, of_type)| {
                    let Bound { start, shape } = tensors[index];
                    products::Tensor { element: of_type.element, shape, start: ptr::with_exposed_provenance_mut(start) }
                });
            // SAFETY: guaranteed by the caller. The result is a new tensor.
            unsafe { products::multiply(loops, whole, share, instructions()) }
        }
    }
}

static MOST_INSTRUCTIONS: OnceLock<InstructionSet> = OnceLock::new();

/// From now on this process's kernels use no later ones. Only the first call counts.
pub fn limit_instructions(most: InstructionSet) {
    MOST_INSTRUCTIONS.get_or_init(|| most);
}

fn instructions() -> InstructionSet {
    let ours = InstructionSet::of_this_cpu();
    MOST_INSTRUCTIONS.get().map_or(ours, |most| ours.min(*most))
}

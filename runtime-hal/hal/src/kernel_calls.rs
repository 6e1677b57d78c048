//! Runs one share of a kernel's call, on tensors that compiled code gives by address.

use collectives::keeping_subnormals;
use kernels::{Operand, Output};
use manifest::{ElementType, Kernel, KernelCall};
use products::{InstructionSet, Share};
use smallvec::SmallVec;
use std::{borrow::Cow, ops::Range, ptr, slice};

/// A whole tensor.
pub struct Bound<'a> {
    pub start: usize,
    pub shape: &'a [usize],
}

/// One share's part of a tensor.
struct Part {
    shape: SmallVec<[usize; 4]>,
    addresses: Range<usize>,
}

/// Roughly how many cycles a call takes, and into how many shares it can be cut.
pub fn estimate(call: &KernelCall, shapes: &[Vec<usize>]) -> (u64, usize) {
    let counts = Vec::from_iter(shapes.iter().map(|shape| shape.iter().product::<usize>() as f64));
    let largest = counts.iter().copied().fold(1.0, f64::max);
    let for_each_element = match call.kernel {
        // For a matrix product the root is the number of multiplications.
        Kernel::Product(_) => {
            return ((counts.iter().product::<f64>().sqrt() / 64.0).max(largest / 16.0) as u64, usize::MAX);
        }
        Kernel::Linalg(_) => 4.0 + shapes[0].last().map_or(0.0, |length| *length as f64),
        Kernel::Math(_) | Kernel::Sort(_) => 50.0,
        _ => 8.0,
    };
    (
        (largest * for_each_element) as u64,
        call.batch_axes.map_or(1, |axes| shapes[0][..axes].iter().product::<usize>().max(1)),
    )
}

/// # Safety
/// `tensors` must be the call's operands and results. Nothing but its other shares may use the results meanwhile.
pub unsafe fn run(call: &KernelCall, tensors: &[Bound], share: Share) {
    let elements = || call.operands.iter().chain(&call.results).map(|tensor| tensor.element);
    if let Kernel::Product(loops) = &call.kernel {
        let whole = |(element, it): (_, &Bound<'_>)| (element, ptr::with_exposed_provenance_mut(it.start));
        let mut starts = elements().zip(tensors).map(whole);
        let tensors = [0, 1, 2].map(|index| {
            let (element, start) = starts.next().expect("a product has three");
            products::Tensor { element, shape: tensors[index].shape, start }
        });
        // SAFETY: guaranteed by the caller. A product's result is a new tensor.
        return unsafe { products::multiply(loops, tensors, share, InstructionSet::of_this_cpu()) };
    }
    let part = |(index, (element, &Bound { start, shape })): (usize, (ElementType, &Bound))| {
        let bytes = |lengths: &[usize]| lengths.iter().product::<usize>() * element.bytes();
        let Some(axes) = call.batch_axes.filter(|_| call.shared_operand != Some(index)) else {
            return Part { shape: shape.into(), addresses: start..start + bytes(shape) };
        };
        let (batch, item) = (shape[..axes].iter().product::<usize>(), &shape[axes..]);
        let [first, end] = if share.count == 1 {
            [0, batch]
        } else {
            [share.index, share.index + 1].map(|it| batch * it / share.count)
        };
        let shape = [end - first].into_iter().chain(item.iter().copied()).collect();
        Part { shape, addresses: start + first * bytes(item)..start + end * bytes(item) }
    };
    let parts = SmallVec::<[Part; 5]>::from_iter(elements().zip(tensors).enumerate().map(part));
    let (read, written) = parts.split_at(call.operands.len());

    // An empty tensor may have no address.
    let start = |it: &Range<usize>| {
        if it.is_empty() { ptr::dangling_mut() } else { ptr::with_exposed_provenance_mut::<u8>(it.start) }
    };
    let contents = |Part { addresses, .. }: &Part| {
        // SAFETY: the part is inside its tensor, and is copied before anything can write to it.
        let bytes = unsafe { slice::from_raw_parts(start(addresses), addresses.len()) };
        // An operand may be a view of the array that the kernel updates in place.
        let overlaps =
            written.iter().any(|it| it.addresses.start < addresses.end && addresses.start < it.addresses.end);
        if overlaps { Cow::Owned(bytes.to_vec()) } else { Cow::Borrowed(bytes) }
    };
    let contents = SmallVec::<[Cow<[u8]>; 4]>::from_iter(read.iter().map(contents));
    let operands = elements().zip(read).zip(&contents).map(|((element, part), bytes)| Operand {
        element,
        shape: &part.shape,
        bytes,
    });
    let operands = SmallVec::<[Operand; 4]>::from_iter(operands);
    let results = call.results.iter().zip(written).map(|(tensor, Part { shape, addresses })| {
        Output {
            element: tensor.element,
            shape,
            // SAFETY: results are apart from each other, and each share has its own part of them.
            bytes: unsafe { slice::from_raw_parts_mut(start(addresses), addresses.len()) },
        }
    });
    let mut results = SmallVec::<[Output; 4]>::from_iter(results);
    // Changing the mode would take as long as a small solve.
    if !kernels::run_if_small(&call.kernel, &operands, &mut results) {
        keeping_subnormals(|| kernels::run(&call.kernel, &operands, &mut results));
    }
}

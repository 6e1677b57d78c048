//! Lends one share of a call its part of each tensor, as slices.

use crate::tensor::{Operand, Output};
use manifest::{ElementType, KernelCall};
use products::Share;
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

/// Does nothing if the share has no part in the results.
///
/// # Safety
/// As for [`run`](crate::run).
pub unsafe fn lend(call: &KernelCall, tensors: &[Bound], share: Share, work: &dyn Fn(&[Operand], &mut [Output])) {
    let elements = || call.operands.iter().chain(&call.results).map(|tensor| tensor.element);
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
    if written.iter().any(|part| !part.addresses.is_empty()) {
        work(&operands, &mut SmallVec::<[Output; 4]>::from_iter(results));
    }
}

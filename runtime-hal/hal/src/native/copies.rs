//! Moves the bytes of large tensors.

use std::ptr;
use workers::{BYTES_COPIED_IN_A_CYCLE, Workers};

/// # Safety
/// Both addresses must have `bytes` of their own.
pub unsafe fn copy(workers: Workers, from: usize, to: usize, bytes: usize) {
    let cycles = (bytes / BYTES_COPIED_IN_A_CYCLE) as u64;
    workers.share(workers.pieces_for(cycles), cycles, |piece| {
        let part = piece.of(bytes);
        // SAFETY: guaranteed by the caller.
        unsafe {
            ptr::with_exposed_provenance::<u8>(from + part.start)
                .copy_to(ptr::with_exposed_provenance_mut(to + part.start), part.len())
        };
    });
}

/// Brings what is at each of the first addresses that are `held` to its home. Any other holds nothing of use.
///
/// # Safety
/// The homes must be among those addresses, which must each have `bytes` of their own.
pub unsafe fn restore(workers: Workers, held: &mut [usize], homes: &[usize], bytes: usize) {
    while let Some(lost) =
        (0..homes.len()).rev().max_by_key(|it| (held[*it] != homes[*it], held[homes.len()..].contains(&homes[*it])))
    {
        let squatter =
            held.iter().position(|address| *address == homes[lost]).expect("the buffers were only passed round");
        let [from, to] = [held[lost], homes[lost]];
        // SAFETY: guaranteed by the caller.
        unsafe {
            match squatter {
                _ if squatter == lost => return,
                _ if squatter >= homes.len() => copy(workers, from, to, bytes),
                _ => ptr::swap_nonoverlapping(
                    ptr::with_exposed_provenance_mut::<u8>(from),
                    ptr::with_exposed_provenance_mut(to),
                    bytes,
                ),
            }
        }
        held.swap(lost, squatter);
    }
}

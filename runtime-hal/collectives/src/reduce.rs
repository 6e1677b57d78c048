//! The reducers: left folds over any number of arrays, vectorised for the CPU they run on.

mod element;
mod hardware_f16;
mod sharing;
mod stores;

pub use sharing::with_workers;
pub(crate) use stores::Stores;

use cpu::{keeping_subnormals, vectorized};
use element::{Accumulator, Element};
use half::{bf16, f16};
use hardware_f16::HardwareF16;
use manifest::{Reducer, Scalar};
use std::{hint::black_box, ptr};

/// Calls a function with the Rust type of a [`Scalar`], and how many of them to fold at a time:
/// as many as take 256 bytes once widened.
macro_rules! for_scalar {
    ($scalar:expr, $function:ident($($argument:expr),*)) => {
        match $scalar {
            Scalar::I8 => $function::<i8, 256>($($argument),*),
            Scalar::U8 => $function::<u8, 256>($($argument),*),
            Scalar::I16 => $function::<i16, 128>($($argument),*),
            Scalar::U16 => $function::<u16, 128>($($argument),*),
            Scalar::I32 => $function::<i32, 64>($($argument),*),
            Scalar::U32 => $function::<u32, 64>($($argument),*),
            Scalar::I64 => $function::<i64, 32>($($argument),*),
            Scalar::U64 => $function::<u64, 32>($($argument),*),
            Scalar::F16 if cpu::has_f16_conversions() => $function::<HardwareF16, 64>($($argument),*),
            Scalar::F16 => $function::<f16, 64>($($argument),*),
            Scalar::BF16 => $function::<bf16, 64>($($argument),*),
            Scalar::F32 => $function::<f32, 64>($($argument),*),
            Scalar::F64 => $function::<f64, 32>($($argument),*),
        }
    };
}

/// Folds `sources` from left to right, and writes the result to each of `targets`.
///
/// # Safety
/// Each source must be readable and each target writable for `bytes`, and no target may overlap a
/// source unless it is that source. There must be a source. Nothing needs to be aligned.
pub(crate) unsafe fn fold_raw(
    scalar: Scalar,
    reducer: Reducer,
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: usize,
    stores: Stores,
) {
    let Some(workers) = sharing::workers_for(bytes) else {
        // SAFETY: guaranteed by the caller.
        return unsafe { fold_here(scalar, reducer, sources, targets, bytes, stores) };
    };
    let sources = Vec::from_iter(sources.iter().map(|it| it.expose_provenance()));
    let targets = Vec::from_iter(targets.iter().map(|it| it.expose_provenance()));
    sharing::share(workers, bytes, sources.len() + targets.len(), |part| {
        let sources = Vec::from_iter(sources.iter().map(|it| ptr::with_exposed_provenance(it + part.start)));
        let targets = Vec::from_iter(targets.iter().map(|it| ptr::with_exposed_provenance_mut(it + part.start)));
        // SAFETY: guaranteed by the caller, and the parts are apart.
        unsafe { fold_here(scalar, reducer, &sources, &targets, part.len(), stores) };
        stores.finish();
    });
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`. [`Stores::finish`] must come before `target` is used again.
#[inline]
pub(crate) unsafe fn copy_raw(source: *const u8, target: *mut u8, bytes: usize, stores: Stores) {
    // SAFETY: guaranteed by the caller, and the parts are apart.
    unsafe {
        let Some(workers) = sharing::workers_for(bytes) else { return stores.copy(source, target, bytes) };
        let [source, target] = [source.expose_provenance(), target.expose_provenance()];
        sharing::share(workers, bytes, 2, |part| {
            let (from, to) = (source + part.start, target + part.start);
            stores.copy(ptr::with_exposed_provenance(from), ptr::with_exposed_provenance_mut(to), part.len());
            stores.finish();
        });
    }
}

/// As [`fold_raw`], on this thread.
#[inline]
unsafe fn fold_here(
    scalar: Scalar,
    reducer: Reducer,
    sources: &[*const u8],
    targets: &[*mut u8],
    bytes: usize,
    stores: Stores,
) {
    // SAFETY: guaranteed by the caller.
    keeping_subnormals(|| unsafe {
        match stores {
            Stores::Cached => for_scalar!(scalar, fold_typed(reducer, sources, targets, bytes)),
            Stores::Streaming => fold_streaming(scalar, reducer, sources, targets, bytes),
        }
    });
}

/// Goes through a small buffer, so that the usual fold stays free of a second kind of store.
unsafe fn fold_streaming(scalar: Scalar, reducer: Reducer, sources: &[*const u8], targets: &[*mut u8], bytes: usize) {
    const STEP_BYTES: usize = 1024;
    let (mut sources, mut buffer) = (sources.to_vec(), [0u8; STEP_BYTES]);
    for offset in (0..bytes).step_by(STEP_BYTES) {
        let length = STEP_BYTES.min(bytes - offset);
        // SAFETY: as for `fold_raw`; the step lies within every array.
        unsafe {
            for_scalar!(scalar, fold_typed(reducer, &sources, &[buffer.as_mut_ptr()], length));
            targets.iter().for_each(|target| Stores::Streaming.copy(buffer.as_ptr(), target.add(offset), length));
        }
        sources.iter_mut().for_each(|source| *source = source.wrapping_add(length));
    }
    Stores::Streaming.finish();
}

pub(crate) fn fold<'a>(scalar: Scalar, reducer: Reducer, sources: impl Iterator<Item = &'a [u8]>, target: &mut [u8]) {
    let sources: Vec<_> = sources.map(|source| source[..target.len()].as_ptr()).collect();
    assert!(!sources.is_empty());
    // SAFETY: the lengths were checked, and the borrows keep the target apart from the sources.
    unsafe { fold_raw(scalar, reducer, &sources, &[target.as_mut_ptr()], target.len(), Stores::Cached) }
}

/// The type that partial results must travel in, so that only the final one is rounded.
pub(crate) fn accumulator_of(scalar: Scalar) -> Scalar {
    if matches!(scalar, Scalar::F16 | Scalar::BF16) { Scalar::F32 } else { scalar }
}

/// Folds `sources` of a 16-bit float type into `wide`, which is of f32, and so rounds nothing to 16 bits.
pub(crate) fn fold_widening<'a>(
    scalar: Scalar,
    reducer: Reducer,
    sources: impl Iterator<Item = &'a [u8]> + Clone,
    wide: &mut [u8],
) {
    const STEP_BYTES: usize = 8 << 10;
    let mut buffer = [0; STEP_BYTES];
    for (step, total) in wide.chunks_mut(STEP_BYTES).enumerate() {
        let (next, narrow) = (&mut buffer[..total.len()], step * STEP_BYTES / 2..(step * STEP_BYTES + total.len()) / 2);
        for (index, source) in sources.clone().enumerate() {
            let target = if index == 0 { &mut *total } else { &mut *next };
            keeping_subnormals(|| for_scalar!(scalar, widen_typed(&source[narrow.clone()], target)));
            if index > 0 {
                let (sum, length) = (total.as_mut_ptr(), total.len());
                // SAFETY: both have this length, and the target is one of the sources.
                unsafe { fold_raw(Scalar::F32, reducer, &[sum, next.as_ptr()], &[sum], length, Stores::Cached) };
            }
        }
    }
}

/// Divides by `divisor`, and converts back from [`accumulator_of`].
pub(crate) fn finish(scalar: Scalar, wide: &[u8], divisor: usize, narrow: &mut [u8]) {
    keeping_subnormals(|| for_scalar!(scalar, finish_typed(wide, divisor, narrow)));
}

vectorized! {
    unsafe fn fold_typed<T: Element, const N: usize>(
        reducer: Reducer,
        sources: &[*const u8],
        targets: &[*mut u8],
        bytes: usize,
    ) {
        let arrays = Arrays { sources, targets, bytes };
        // SAFETY: as for `fold_raw`.
        unsafe {
            match reducer {
                Reducer::Sum => arrays.fold::<T, N, false>(Accumulator::sum),
                Reducer::Average => arrays.fold::<T, N, true>(Accumulator::sum),
                Reducer::Product => arrays.fold::<T, N, false>(Accumulator::product),
                Reducer::Minimum => arrays.fold::<T, N, false>(Accumulator::minimum),
                Reducer::Maximum => arrays.fold::<T, N, false>(Accumulator::maximum),
            }
        }
    }
}

struct Arrays<'a> {
    sources: &'a [*const u8],
    targets: &'a [*mut u8],
    bytes: usize,
}

/// `AVERAGES` is a constant because the mere chance of a division keeps a block out of registers.
impl Arrays<'_> {
    #[inline(always)]
    unsafe fn fold<T: Element, const N: usize, const AVERAGES: bool>(
        &self,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide + Copy,
    ) {
        // SAFETY: as for `fold_raw`.
        unsafe {
            let done = self.fold_blocks::<T, N, AVERAGES>(0, combine);
            let done = self.fold_blocks::<T, 4, AVERAGES>(done, combine);
            self.fold_blocks::<T, 1, AVERAGES>(done, combine);
        }
    }

    /// Folds whole blocks of `N` from `offset` on, in registers, and returns where it stopped.
    #[inline(always)]
    unsafe fn fold_blocks<T: Element, const N: usize, const AVERAGES: bool>(
        &self,
        mut offset: usize,
        combine: impl Fn(T::Wide, T::Wide) -> T::Wide,
    ) -> usize {
        while offset + size_of::<[T; N]>() <= self.bytes {
            // SAFETY: the block lies within every array.
            unsafe {
                let mut total = T::widen(self.sources[0].add(offset).cast::<[T; N]>().read_unaligned());
                for source in &self.sources[1..] {
                    // Otherwise LLVM vectorises across the arrays, with gathers, and not along the block.
                    black_box(());
                    let next = T::widen(source.add(offset).cast::<[T; N]>().read_unaligned());
                    for index in 0..N {
                        total[index] = combine(total[index], next[index]);
                    }
                }
                let result = T::narrow(if AVERAGES { divided(total, self.sources.len()) } else { total });
                for target in self.targets {
                    black_box(());
                    target.add(offset).cast::<[T; N]>().write_unaligned(result);
                }
            }
            offset += size_of::<[T; N]>();
        }
        offset
    }
}

#[inline(always)]
fn divided<A: Accumulator, const N: usize>(mut block: [A; N], divisor: usize) -> [A; N] {
    if divisor > 1 {
        for value in &mut block {
            *value = value.divided_by(divisor);
        }
    }
    block
}

vectorized! {
    fn widen_typed<T: Element, const N: usize>(narrow: &[u8], wide: &mut [u8]) {
        convert::<T, T::Wide, N>(narrow, wide, T::widen);
    }
}

vectorized! {
    fn finish_typed<T: Element, const N: usize>(wide: &[u8], divisor: usize, narrow: &mut [u8]) {
        convert::<T::Wide, T, N>(wide, narrow, |block| T::narrow(divided(block, divisor)));
    }
}

#[inline(always)]
fn convert<A: Element, B: Element, const N: usize>(from: &[u8], to: &mut [u8], map: impl Fn([A; N]) -> [B; N]) {
    for (from, to) in from.chunks(size_of::<[A; N]>()).zip(to.chunks_mut(size_of::<[B; N]>())) {
        let mut block = [A::zeroed(); N];
        bytemuck::cast_slice_mut(&mut block)[..from.len()].copy_from_slice(from);
        to.copy_from_slice(&bytemuck::cast_slice(&map(block))[..to.len()]);
    }
}

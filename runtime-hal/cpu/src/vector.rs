//! A vector register, of any CPU.

use crate::word::{Element, Sum, Word};
use std::mem::{MaybeUninit, transmute_copy};

pub const MOST_LANES: usize = 16;

/// It has a word or a sum in each lane; the two are of one size.
///
/// # Safety
/// An implementation must be plain data of `LANES` words. Its methods may be called only within [`Self::enter`],
/// and that only on a CPU with its instructions.
#[expect(clippy::missing_safety_doc, reason = "the trait's covers its methods")]
pub unsafe trait Vector: Copy {
    type Word: Word;
    type Sum: Sum;
    const LANES: usize = size_of::<Self>() / size_of::<Self::Sum>();
    /// How many of them a row of a tile has, so that six rows nearly fill the registers.
    const WIDTH: usize;
    /// Terms in a trip of a tile's loop, whose own instructions would otherwise take a fifth of a core's decoding.
    const UNROLLED: usize = 4;

    /// Runs `work`, which must be inlined, with this vector's instructions.
    unsafe fn enter(work: impl FnOnce());
    /// These sums, plus the products of two vectors of words.
    unsafe fn plus_product(self, left: Self, right: Self) -> Self;
    unsafe fn plus(self, sums: Self) -> Self;

    /// Eight rows of eight words become eight columns.
    #[inline(always)]
    unsafe fn transpose(square: [[Self::Word; 8]; 8]) -> [[Self::Word; 8]; 8] {
        std::array::from_fn(|row| std::array::from_fn(|column| square[column][row]))
    }

    #[inline(always)]
    unsafe fn splat(word: Self::Word) -> Self {
        // SAFETY: it is at most that many words.
        unsafe { transmute_copy(&[word; MOST_LANES]) }
    }

    #[inline(always)]
    unsafe fn zero() -> Self {
        // SAFETY: zeros are valid.
        unsafe { std::mem::zeroed() }
    }

    /// `LANES` adjacent elements, which must be readable.
    #[inline(always)]
    unsafe fn load<E: Element<Self::Word>>(start: *const E) -> Self {
        let mut vector = MaybeUninit::<Self>::uninit();
        // SAFETY: guaranteed by the caller, and every lane is written.
        unsafe {
            if size_of::<E>() == size_of::<Self::Word>() {
                return start.cast::<Self>().read_unaligned();
            }
            for lane in 0..Self::LANES {
                vector.as_mut_ptr().cast::<Self::Word>().add(lane).write(start.add(lane).read().widened());
            }
            vector.assume_init()
        }
    }

    /// Writes `LANES` adjacent sums, or `adds` to them.
    #[inline(always)]
    unsafe fn put(self, start: *mut Self::Sum, adds: bool) {
        let place = start.cast::<Self>();
        // SAFETY: guaranteed by the caller.
        unsafe { place.write_unaligned(if adds { self.plus(place.read_unaligned()) } else { self }) }
    }

    /// As [`Self::load`] of words, but for only the first `count`. The others are zero.
    #[inline(always)]
    unsafe fn load_first(start: *const Self::Word, count: usize) -> Self {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let mut vector = Self::zero();
            start.copy_to_nonoverlapping((&raw mut vector).cast(), count);
            vector
        }
    }

    /// Writes only the first `count` lanes.
    #[inline(always)]
    unsafe fn store_first(self, start: *mut Self::Word, count: usize) {
        // SAFETY: guaranteed by the caller.
        unsafe { start.copy_from_nonoverlapping((&raw const self).cast(), count) }
    }

    #[inline(always)]
    unsafe fn total(self) -> Self::Sum {
        let mut sums = [Self::Sum::default(); MOST_LANES];
        // SAFETY: there is room for every lane.
        unsafe { self.put(sums.as_mut_ptr(), false) };
        for half in [8, 4, 2, 1] {
            for lane in 0..if half < Self::LANES { half } else { 0 } {
                sums[lane] = sums[lane].plus(sums[lane + half]);
            }
        }
        sums[0]
    }
}

/// An element type that some CPUs multiply and add several terms of at once.
#[derive(Clone, Copy)]
pub enum Narrow {
    BF16,
    I8,
}

/// Code that is written once for the vectors of any CPU.
pub trait VectorCode {
    /// # Safety
    /// The vectors must suit this CPU.
    unsafe fn with_vectors<Single, Double, Integer>(self)
    where
        Single: Vector<Word = f32, Sum = f32>,
        Double: Vector<Word = f64, Sum = f64>,
        Integer: Vector<Word = i32, Sum = i32>;

    /// Each of `V`'s words holds several terms of type `E`.
    ///
    /// # Safety
    /// As above.
    unsafe fn with_dot_products<V: Vector, E: Element<V::Word>>(self);
}

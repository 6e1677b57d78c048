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
    const UNROLLED: usize;

    /// Runs `work`, which must be inlined, with this vector's instructions.
    unsafe fn enter(work: impl FnOnce());
    /// These sums, plus the products of two vectors of words.
    unsafe fn plus_product(self, left: Self, right: Self) -> Self;
    unsafe fn plus(self, sums: Self) -> Self;
    /// As [`Self::load`] of words, but for only the first `count`. The others are zero.
    unsafe fn load_first(start: *const Self::Word, count: usize) -> Self;
    /// Writes only the first `count` lanes.
    unsafe fn store_first(self, start: *mut Self::Word, count: usize);
    /// Eight rows of eight words become eight columns.
    unsafe fn transpose(square: [[Self::Word; 8]; 8]) -> [[Self::Word; 8]; 8];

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
        // SAFETY: guaranteed by the caller.
        unsafe { load_any(start) }
    }

    /// Writes `LANES` adjacent sums, or `adds` to them.
    #[inline(always)]
    unsafe fn put(self, start: *mut Self::Sum, adds: bool) {
        let place = start.cast::<Self>();
        // SAFETY: guaranteed by the caller.
        unsafe { place.write_unaligned(if adds { self.plus(place.read_unaligned()) } else { self }) }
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

/// [`Vector::load`], with no instruction of its own.
#[inline(always)]
pub unsafe fn load_any<V: Vector, E: Element<V::Word>>(start: *const E) -> V {
    let mut vector = MaybeUninit::<V>::uninit();
    // SAFETY: guaranteed by the caller, and every lane is written.
    unsafe {
        if size_of::<E>() == size_of::<V::Word>() {
            return start.cast::<V>().read_unaligned();
        }
        for lane in 0..V::LANES {
            vector.as_mut_ptr().cast::<V::Word>().add(lane).write(start.add(lane).read().widened());
        }
        vector.assume_init()
    }
}

#[inline(always)]
pub fn transposed_word_by_word<W: Word>(square: [[W; 8]; 8]) -> [[W; 8]; 8] {
    std::array::from_fn(|row| std::array::from_fn(|column| square[column][row]))
}

/// Makes a [`Vector`] of each register. The module that calls this has `tile_width`, `UNROLLED` and `load_f16`, and a
/// `load_first`, a `store_first` and a `transpose` that work on 32-bit units.
macro_rules! vectors {
    ($($name:ident($register:ty): $word:ty => $sum:ty, $features:literal, $plus:ident, |$s:ident, $l:ident, $r:ident| $body:expr;)+) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        // SAFETY: it is one register, and its methods use only the features that `enter` enables.
        unsafe impl $crate::Vector for $name {
            type Word = $word;
            type Sum = $sum;
            const WIDTH: usize = tile_width(size_of::<Self>());
            const UNROLLED: usize = UNROLLED;

            #[target_feature(enable = $features)]
            #[inline(never)]
            unsafe fn enter(work: impl FnOnce()) {
                work()
            }

            #[inline(always)]
            unsafe fn plus_product(self, Self($l): Self, Self($r): Self) -> Self {
                let $s = self.0;
                // SAFETY: guaranteed by the caller.
                Self(unsafe { $body })
            }

            #[inline(always)]
            unsafe fn plus(self, sums: Self) -> Self {
                // SAFETY: guaranteed by the caller.
                Self(unsafe { $plus(self.0, sums.0) })
            }

            #[inline(always)]
            unsafe fn load<E: $crate::Element<$word>>(start: *const E) -> Self {
                let is_f16 = std::any::TypeId::of::<E>() == std::any::TypeId::of::<half::f16>();
                // SAFETY: guaranteed by the caller. An f16 is an element only of f32 words.
                unsafe { if is_f16 { load_f16(start.cast()) } else { $crate::vector::load_any(start) } }
            }

            #[inline(always)]
            unsafe fn load_first(start: *const $word, count: usize) -> Self {
                // SAFETY: guaranteed by the caller.
                unsafe { load_first(start.cast(), count * size_of::<$word>() / size_of::<u32>()) }
            }

            #[inline(always)]
            unsafe fn store_first(self, start: *mut $word, count: usize) {
                // SAFETY: guaranteed by the caller.
                unsafe { store_first(self, start.cast(), count * size_of::<$word>() / size_of::<u32>()) }
            }

            #[inline(always)]
            unsafe fn transpose(square: [[$word; 8]; 8]) -> [[$word; 8]; 8] {
                use std::mem::transmute_copy;
                match size_of::<$word>() {
                    // SAFETY: the types are of one size, and the caller has the instructions.
                    4 => unsafe { transmute_copy(&transpose(transmute_copy(&square))) },
                    _ => $crate::vector::transposed_word_by_word(square),
                }
            }
        }
    )+};
}
pub(crate) use vectors;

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

//! NEON's vectors.

use crate::{
    vector::Vector,
    word::{Element, Pair, Word},
};
use bytemuck::cast;
use std::{
    arch::{aarch64::*, asm},
    mem::transmute_copy,
};

/// Six rows of four take 24 of the 32 registers.
pub const TILE_WIDTH: usize = 4;

/// Four i8.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Quad(u32);

impl Word for Quad {
    const TERMS: usize = 4;
}

impl Element<Quad> for i8 {
    #[inline(always)]
    fn word(term: impl Fn(usize) -> Self) -> Quad {
        Quad(u32::from_le_bytes([term(0) as u8, term(1) as u8, term(2) as u8, term(3) as u8]))
    }
}

/// Adds dot products to `$sums`. Stable Rust has no intrinsics for these instructions.
macro_rules! dot {
    ($extension:literal, $instruction:literal, $sums:ident, $left:ident, $right:ident) => {{
        let mut sums = $sums;
        asm!(
            concat!(".arch_extension ", $extension),
            $instruction,
            inout(vreg) sums,
            in(vreg) $left,
            in(vreg) $right,
            options(pure, nomem, nostack, preserves_flags),
        );
        sums
    }};
}

macro_rules! vectors {
    ($($name:ident($register:ty): $word:ty => $sum:ty, $features:literal, $plus:ident, |$s:ident, $l:ident, $r:ident| $body:expr;)+) => {$(
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name($register);

        // SAFETY: it is one register, and its methods use only the features that `enter` enables.
        unsafe impl Vector for $name {
            type Word = $word;
            type Sum = $sum;
            const WIDTH: usize = TILE_WIDTH;
            // With more, LLVM loads several terms' words early, and spills the sums.
            const UNROLLED: usize = 1;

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
                // SAFETY: every Arm CPU has NEON.
                Self(unsafe { $plus(self.0, sums.0) })
            }

            #[inline(always)]
            unsafe fn load_first(start: *const $word, count: usize) -> Self {
                // SAFETY: guaranteed by the caller, and the registers are of one size.
                unsafe { transmute_copy(&load_first(start.cast(), count * size_of::<$word>() / size_of::<u32>())) }
            }

            #[inline(always)]
            unsafe fn store_first(self, start: *mut $word, count: usize) {
                // SAFETY: as above.
                unsafe { store_first(transmute_copy(&self), start.cast(), count * size_of::<$word>() / size_of::<u32>()) }
            }

            #[inline(always)]
            unsafe fn transpose(square: [[$word; 8]; 8]) -> [[$word; 8]; 8] {
                match size_of::<$word>() {
                    // SAFETY: the types are of one size.
                    4 => unsafe { transmute_copy(&transpose(transmute_copy(&square))) },
                    _ => std::array::from_fn(|row| std::array::from_fn(|column| square[column][row])),
                }
            }
        }
    )+};
}

vectors! {
    F32x4(float32x4_t): f32 => f32, "neon", vaddq_f32, |sums, a, b| vfmaq_f32(sums, b, a);
    F64x2(float64x2_t): f64 => f64, "neon", vaddq_f64, |sums, a, b| vfmaq_f64(sums, b, a);
    I32x4(int32x4_t): i32 => i32, "neon", vaddq_s32, |sums, a, b| vmlaq_s32(sums, b, a);
    I8x16(int32x4_t): Quad => i32, "dotprod", vaddq_s32, |sums, a, b| dot!("dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", sums, a, b);
    Bf16x8(float32x4_t): Pair => f32, "bf16", vaddq_f32, |sums, a, b| dot!("bf16", "bfdot {0:v}.4s, {1:v}.8h, {2:v}.8h", sums, a, b);
}

/// NEON has no masks, and a call of `memcpy` would keep a tile's sums out of registers.
#[inline(always)]
unsafe fn load_first(start: *const u32, count: usize) -> uint32x4_t {
    // SAFETY: the caller can read so many.
    let word = |lane: usize| if lane < count { unsafe { start.add(lane).read() } } else { 0 };
    cast([word(0), word(1), word(2), word(3)])
}

#[inline(always)]
unsafe fn store_first(words: uint32x4_t, start: *mut u32, count: usize) {
    for (lane, word) in cast::<_, [u32; 4]>(words).into_iter().enumerate() {
        if lane < count {
            // SAFETY: the caller can write so many.
            unsafe { start.add(lane).write(word) };
        }
    }
}

/// Each quarter is transposed by two rounds of interleaving, and moved across the diagonal.
#[inline(always)]
fn transpose(rows: [[uint32x4_t; 2]; 8]) -> [[uint32x4_t; 2]; 8] {
    let mut columns = rows;
    for [down, across] in [[0, 0], [0, 1], [1, 0], [1, 1]] {
        let row = |number: usize| rows[4 * down + number][across];
        // SAFETY: every Arm CPU has NEON.
        let (first, second) = unsafe {
            let (even, odd) = (vzipq_u32(row(0), row(2)), vzipq_u32(row(1), row(3)));
            (vzipq_u32(even.0, odd.0), vzipq_u32(even.1, odd.1))
        };
        for (number, column) in [first.0, first.1, second.0, second.1].into_iter().enumerate() {
            columns[4 * across + number][down] = column;
        }
    }
    columns
}

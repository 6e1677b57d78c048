//! NEON's vectors.

use crate::{
    vector::{Vector, vectors},
    word::{Element, Pair, Word},
};
use bytemuck::cast;
use half::f16;
use std::{
    arch::{aarch64::*, asm},
    mem::transmute_copy,
};

/// With more, LLVM loads several terms' words early, and spills the sums.
const UNROLLED: usize = 1;

/// Six rows of four take 24 of the 32 registers.
pub const fn tile_width(_vector_bytes: usize) -> usize {
    4
}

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

vectors! {
    F32x4(float32x4_t): f32 => f32, "neon", vaddq_f32, |sums, a, b| vfmaq_f32(sums, b, a);
    F64x2(float64x2_t): f64 => f64, "neon", vaddq_f64, |sums, a, b| vfmaq_f64(sums, b, a);
    I32x4(int32x4_t): i32 => i32, "neon", vaddq_s32, |sums, a, b| vmlaq_s32(sums, b, a);
    I8x16(int32x4_t): Quad => i32, "dotprod", vaddq_s32, |sums, a, b| dot!("dotprod", "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b", sums, a, b);
    Bf16x8(float32x4_t): Pair => f32, "bf16", vaddq_f32, |sums, a, b| dot!("bf16", "bfdot {0:v}.4s, {1:v}.8h, {2:v}.8h", sums, a, b);
}

#[inline(always)]
unsafe fn load_f16<V: Vector>(start: *const f16) -> V {
    let wide: float32x4_t;
    // SAFETY: the caller can read four, and each vector is one register. Stable Rust has no intrinsic for this.
    unsafe {
        asm!(
            "fcvtl {wide:v}.4s, {narrow:v}.4h",
            narrow = in(vreg) vld1_u16(start.cast()),
            wide = lateout(vreg) wide,
            options(pure, nomem, nostack),
        );
        transmute_copy(&wide)
    }
}

/// NEON has no masks, and a call of `memcpy` would keep a tile's sums out of registers.
#[inline(always)]
unsafe fn load_first<V: Vector>(start: *const u32, count: usize) -> V {
    // SAFETY: the caller can read so many.
    let word = |lane: usize| if lane < count { unsafe { start.add(lane).read() } } else { 0 };
    // SAFETY: each vector is one register.
    unsafe { transmute_copy(&cast::<_, uint32x4_t>([word(0), word(1), word(2), word(3)])) }
}

#[inline(always)]
unsafe fn store_first<V: Vector>(vector: V, start: *mut u32, count: usize) {
    // SAFETY: each vector is one register.
    let words: uint32x4_t = unsafe { transmute_copy(&vector) };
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

//! The vectors of SSE2, AVX2 and AVX-512.

use crate::{
    vector::Vector,
    word::{Pair, Sum},
};
use std::{
    arch::x86_64::*,
    mem::{transmute, transmute_copy},
};

// SAFETY: it is four words, and needs no instructions of its own.
unsafe impl<T: Sum> Vector for [T; 4] {
    type Word = T;
    type Sum = T;
    const WIDTH: usize = 2;

    #[inline(never)]
    unsafe fn enter(work: impl FnOnce()) {
        work()
    }

    #[inline(always)]
    unsafe fn plus_product(self, left: Self, right: Self) -> Self {
        std::array::from_fn(|lane| self[lane].plus(left[lane].times(right[lane])))
    }

    #[inline(always)]
    unsafe fn plus(self, sums: Self) -> Self {
        std::array::from_fn(|lane| self[lane].plus(sums[lane]))
    }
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
            const WIDTH: usize = if size_of::<Self>() == 64 { 4 } else { 2 };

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
            unsafe fn load_first(start: *const $word, count: usize) -> Self {
                let (start, units) = (start.cast(), count * size_of::<$word>() / size_of::<i32>());
                // SAFETY: guaranteed by the caller. Each arm's register is of this vector's size.
                unsafe {
                    match size_of::<Self>() {
                        64 => transmute_copy(&_mm512_maskz_loadu_epi32(first_bits(units), start)),
                        _ => transmute_copy(&_mm256_maskload_epi32(start, first_lanes(units))),
                    }
                }
            }

            #[inline(always)]
            unsafe fn store_first(self, start: *mut $word, count: usize) {
                let (start, units) = (start.cast(), count * size_of::<$word>() / size_of::<i32>());
                // SAFETY: as above.
                unsafe {
                    match size_of::<Self>() {
                        64 => _mm512_mask_storeu_epi32(start, first_bits(units), transmute_copy(&self)),
                        _ => _mm256_maskstore_epi32(start, first_lanes(units), transmute_copy(&self)),
                    }
                }
            }

            #[inline(always)]
            unsafe fn transpose(square: [[$word; 8]; 8]) -> [[$word; 8]; 8] {
                match size_of::<$word>() {
                    // SAFETY: the types are of one size, and each of these vectors has AVX.
                    4 => unsafe { transmute_copy(&transpose(transmute_copy(&square))) },
                    _ => std::array::from_fn(|row| std::array::from_fn(|column| square[column][row])),
                }
            }
        }
    )+};
}

vectors! {
    F32x8(__m256): f32 => f32, "avx2,fma", _mm256_add_ps, |sums, a, b| _mm256_fmadd_ps(a, b, sums);
    F64x4(__m256d): f64 => f64, "avx2,fma", _mm256_add_pd, |sums, a, b| _mm256_fmadd_pd(a, b, sums);
    I32x8(__m256i): i32 => i32, "avx2,fma", _mm256_add_epi32, |sums, a, b| _mm256_add_epi32(sums, _mm256_mullo_epi32(a, b));
    I16x16(__m256i): Pair => i32, "avx2,fma", _mm256_add_epi32, |sums, a, b| _mm256_add_epi32(sums, _mm256_madd_epi16(a, b));
    F32x16(__m512): f32 => f32, "avx512bw,avx512vl", _mm512_add_ps, |sums, a, b| _mm512_fmadd_ps(a, b, sums);
    F64x8(__m512d): f64 => f64, "avx512bw,avx512vl", _mm512_add_pd, |sums, a, b| _mm512_fmadd_pd(a, b, sums);
    I32x16(__m512i): i32 => i32, "avx512bw,avx512vl", _mm512_add_epi32, |sums, a, b| _mm512_add_epi32(sums, _mm512_mullo_epi32(a, b));
    I16x32(__m512i): Pair => i32, "avx512bw,avx512vl,avx512vnni", _mm512_add_epi32, |sums, a, b| _mm512_dpwssd_epi32(sums, a, b);
    Bf16x32(__m512): Pair => f32, "avx512bw,avx512vl,avx512bf16", _mm512_add_ps, |sums, a, b| _mm512_dpbf16_ps(sums, pairs(a), pairs(b));
}

#[inline(always)]
fn first_bits(count: usize) -> u16 {
    ((1u32 << count) - 1) as u16
}

#[inline(always)]
unsafe fn first_lanes(count: usize) -> __m256i {
    // SAFETY: the caller has AVX2.
    unsafe { _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)) }
}

#[inline(always)]
fn pairs(words: __m512) -> __m512bh {
    // SAFETY: both are any 64 bytes.
    unsafe { transmute(words) }
}

/// Interleaves single words, then pairs, then halves.
#[inline(always)]
unsafe fn transpose(mut rows: [__m256; 8]) -> [__m256; 8] {
    // SAFETY: the caller has AVX.
    unsafe {
        for at in [0, 4] {
            let [a, b] = [_mm256_unpacklo_ps(rows[at], rows[at + 1]), _mm256_unpackhi_ps(rows[at], rows[at + 1])];
            let [c, d] =
                [_mm256_unpacklo_ps(rows[at + 2], rows[at + 3]), _mm256_unpackhi_ps(rows[at + 2], rows[at + 3])];
            [rows[at], rows[at + 1]] = [_mm256_shuffle_ps::<0x44>(a, c), _mm256_shuffle_ps::<0xee>(a, c)];
            [rows[at + 2], rows[at + 3]] = [_mm256_shuffle_ps::<0x44>(b, d), _mm256_shuffle_ps::<0xee>(b, d)];
        }
        for at in 0..4 {
            let [upper, lower] = [rows[at], rows[at + 4]];
            [rows[at], rows[at + 4]] =
                [_mm256_permute2f128_ps::<0x20>(upper, lower), _mm256_permute2f128_ps::<0x31>(upper, lower)];
        }
    }
    rows
}

//! The vectors of SSE2, AVX2 and AVX-512.

use crate::{
    vector::{Vector, transposed_word_by_word, vectors},
    word::{Pair, Sum},
};
use half::f16;
use std::{
    arch::x86_64::*,
    mem::{transmute, transmute_copy},
};

const UNROLLED: usize = 4;

/// AVX-512 has 32 registers, and the others 16.
pub const fn tile_width(vector_bytes: usize) -> usize {
    if vector_bytes == 64 { 4 } else { 2 }
}

// SAFETY: it is four words, and needs no instructions of its own.
unsafe impl<T: Sum> Vector for [T; 4] {
    type Word = T;
    type Sum = T;
    const WIDTH: usize = tile_width(16);
    const UNROLLED: usize = UNROLLED;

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

    #[inline(always)]
    unsafe fn load_first(start: *const T, count: usize) -> Self {
        let mut words = [T::default(); 4];
        // SAFETY: guaranteed by the caller.
        unsafe { start.copy_to_nonoverlapping(words.as_mut_ptr(), count) };
        words
    }

    #[inline(always)]
    unsafe fn store_first(self, start: *mut T, count: usize) {
        // SAFETY: guaranteed by the caller.
        unsafe { start.copy_from_nonoverlapping(self.as_ptr(), count) }
    }

    #[inline(always)]
    unsafe fn transpose(square: [[T; 8]; 8]) -> [[T; 8]; 8] {
        transposed_word_by_word(square)
    }
}

vectors! {
    F32x8(__m256): f32 => f32, "avx2,f16c,fma", _mm256_add_ps, |sums, a, b| _mm256_fmadd_ps(a, b, sums);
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
unsafe fn load_f16<V: Vector>(start: *const f16) -> V {
    // SAFETY: the caller can read one for each lane. Each arm's register is of the vector's size.
    unsafe {
        match size_of::<V>() {
            64 => transmute_copy(&_mm512_cvtph_ps(_mm256_loadu_si256(start.cast()))),
            _ => transmute_copy(&_mm256_cvtph_ps(_mm_loadu_si128(start.cast()))),
        }
    }
}

#[inline(always)]
unsafe fn load_first<V: Vector>(start: *const i32, count: usize) -> V {
    // SAFETY: the caller can read so many. Each arm's register is of the vector's size.
    unsafe {
        match size_of::<V>() {
            64 => transmute_copy(&_mm512_maskz_loadu_epi32(first_bits(count), start)),
            _ => transmute_copy(&_mm256_maskload_epi32(start, first_lanes(count))),
        }
    }
}

#[inline(always)]
unsafe fn store_first<V: Vector>(vector: V, start: *mut i32, count: usize) {
    // SAFETY: the caller can write so many. Each arm's register is of the vector's size.
    unsafe {
        match size_of::<V>() {
            64 => _mm512_mask_storeu_epi32(start, first_bits(count), transmute_copy(&vector)),
            _ => _mm256_maskstore_epi32(start, first_lanes(count), transmute_copy(&vector)),
        }
    }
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

//! x86-64, from SSE2 to AVX-512.

mod features;
mod vectors;

pub use features::{host_features, is_lacked};

use crate::{
    level::Level,
    vector::{Narrow, VectorCode},
};
use bytemuck::cast;
use half::{bf16, f16};
use std::arch::x86_64::*;
use vectors::*;

/// Those that tell one CPU from another.
pub const CPUINFO_FIELDS: [&str; 4] = ["vendor_id", "cpu family", "model", "flags"];
pub const HAS_STREAMING_STORES: bool = true;
/// Whether the mode in which IREE runs its code takes f16's subnormals for zero too.
pub const IREE_FLUSHES_F16: bool = false;

/// What products are made with. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    Sse2,
    Avx2,
    Avx512,
    Avx512Vnni,
    Avx512Bf16,
}

impl InstructionSet {
    pub const ALL: [Self; 5] = [Self::Sse2, Self::Avx2, Self::Avx512, Self::Avx512Vnni, Self::Avx512Bf16];

    #[inline]
    pub fn of_this_cpu() -> Self {
        use std::arch::is_x86_feature_detected as has;
        let steps = [
            (Self::Avx2, has!("avx2") && has!("f16c") && has!("fma")),
            (Self::Avx512, has!("avx512bw") && has!("avx512vl")),
            (Self::Avx512Vnni, has!("avx512vnni")),
            (Self::Avx512Bf16, has!("avx512bf16")),
        ];
        steps.into_iter().take_while(|step| step.1).last().map_or(Self::Sse2, |step| step.0)
    }

    #[inline]
    pub fn vector_bytes(self) -> usize {
        match self {
            Self::Sse2 => 16,
            Self::Avx2 => 32,
            _ => 64,
        }
    }

    /// The [`crate::Vector::WIDTH`] of its vectors.
    #[inline]
    pub fn tile_width(self) -> usize {
        tile_width(self.vector_bytes())
    }

    /// Runs `code` with dot products of `narrow` if there are any, and otherwise with plain vectors.
    ///
    /// # Safety
    /// This CPU must have these instructions.
    #[inline]
    pub unsafe fn run(self, narrow: Option<Narrow>, code: impl VectorCode) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match (narrow, self) {
                (Some(Narrow::BF16), Self::Avx512Bf16) => code.with_dot_products::<Bf16x32, bf16>(),
                (Some(Narrow::I8), Self::Avx512Vnni | Self::Avx512Bf16) => code.with_dot_products::<I16x32, i8>(),
                (Some(Narrow::I8), Self::Avx2 | Self::Avx512) => code.with_dot_products::<I16x16, i8>(),
                (_, Self::Avx512 | Self::Avx512Vnni | Self::Avx512Bf16) => code.with_vectors::<F32x16, F64x8, I32x16>(),
                (_, Self::Avx2) => code.with_vectors::<F32x8, F64x4, I32x8>(),
                (_, Self::Sse2) => code.with_vectors::<[f32; 4], [f64; 4], [i32; 4]>(),
            }
        }
    }
}

impl Level {
    /// Those that a user may ask for.
    pub const CHOICES: &[Self] = &[Self::Avx2, Self::Avx512];

    pub fn of_this_cpu() -> Self {
        let has = |features: &[&str]| !features.iter().any(|feature| is_lacked(feature));
        if !has(&["avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"]) {
            Self::Sse2
        } else if !has(&["avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"]) {
            Self::Avx2
        } else {
            Self::Avx512
        }
    }

    /// The most that products may use at this level.
    pub fn instructions(self) -> InstructionSet {
        match self {
            Self::Avx512 => InstructionSet::Avx512,
            Self::Avx2 => InstructionSet::Avx2,
            _ => InstructionSet::Sse2,
        }
    }
}

/// Whether a masked load or store is as fast as a whole one.
pub fn has_fast_masks() -> bool {
    is_x86_feature_detected!("avx512f")
}

/// Asks for a cache line that is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every x86-64 CPU has the instruction, and it reads nothing.
    unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
}

/// Copies a line past the caches. A loop of single stores is so short that its speed depends on where it is linked.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, with an aligned target. [`finish_streaming`] must come before that is used.
#[inline(always)]
pub unsafe fn stream_64_bytes(source: *const u8, target: *mut u8) {
    for offset in [0, 16, 32, 48] {
        // SAFETY: guaranteed by the caller.
        unsafe { _mm_stream_si128(target.add(offset).cast(), _mm_loadu_si128(source.add(offset).cast())) }
    }
}

/// Orders streaming stores before later ones.
#[inline]
pub fn finish_streaming() {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _mm_sfence() }
}

#[inline]
pub fn has_f16_conversions() -> bool {
    is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c")
}

/// # Safety
/// [`has_f16_conversions`] must hold.
#[inline(always)]
pub unsafe fn widen_f16(narrow: [f16; 8]) -> [f32; 8] {
    // SAFETY: guaranteed by the caller.
    cast(unsafe { _mm256_cvtph_ps(cast(narrow)) })
}

/// # Safety
/// [`has_f16_conversions`] must hold.
#[inline(always)]
pub unsafe fn narrow_to_f16(wide: [f32; 8]) -> [f16; 8] {
    // SAFETY: guaranteed by the caller.
    cast(unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(cast(wide)) })
}

/// The thread's floating-point mode, MXCSR.
pub mod mode {
    use std::arch::asm;

    /// The flush-to-zero and denormals-are-zero bits.
    pub const FLUSH: u32 = 0x8040;
    pub const ANY_FLUSH: u32 = FLUSH;

    #[inline]
    pub fn get() -> u32 {
        let mut mode = 0;
        // SAFETY: this writes four bytes to `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &mut mode, options(nostack, preserves_flags)) };
        mode
    }

    #[inline]
    pub fn set(mode: u32) {
        // SAFETY: the mode is one that the thread had, but for its treatment of subnormals.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &mode, options(nostack)) };
    }
}

/// Assembly that calls a function's second argument with its first. It returns that call's result and 0, or what
/// the unwinder has left in the same two registers as it comes to `$landing`.
#[macro_export]
macro_rules! call_with_landing_pad {
    ($landing:literal) => {
        concat!(
            "push rax; .cfi_def_cfa_offset 16; call rsi; xor edx, edx\n",
            $landing,
            ": pop rcx; .cfi_def_cfa_offset 8; ret"
        )
    };
}

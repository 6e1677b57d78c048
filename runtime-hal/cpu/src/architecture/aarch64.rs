//! 64-bit Arm, with NEON.

mod features;
mod vectors;

pub use features::{host_features, is_lacked};

use crate::{
    level::Level,
    vector::{Narrow, VectorCode},
};
use bytemuck::cast;
use half::{bf16, f16};
use std::arch::{aarch64::*, asm, is_aarch64_feature_detected};
use vectors::*;

/// Those that tell one CPU from another.
pub const CPUINFO_FIELDS: [&str; 3] = ["CPU implementer", "CPU part", "Features"];
/// The cores see for themselves that a long run of stores need not be cached.
pub const HAS_STREAMING_STORES: bool = false;
/// Whether the mode in which IREE runs its code takes f16's subnormals for zero too.
pub const IREE_FLUSHES_F16: bool = true;

/// What products are made with. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum InstructionSet {
    Neon,
    Dot,
    Bf16,
}

impl InstructionSet {
    pub const ALL: [Self; 3] = [Self::Neon, Self::Dot, Self::Bf16];

    #[inline]
    pub fn of_this_cpu() -> Self {
        match (is_aarch64_feature_detected!("dotprod"), is_aarch64_feature_detected!("bf16")) {
            (true, true) => Self::Bf16,
            (true, false) => Self::Dot,
            (false, _) => Self::Neon,
        }
    }

    #[inline]
    pub fn vector_bytes(self) -> usize {
        16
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
                (Some(Narrow::BF16), Self::Bf16) => code.with_dot_products::<Bf16x8, bf16>(),
                (Some(Narrow::I8), Self::Dot | Self::Bf16) => code.with_dot_products::<I8x16, i8>(),
                _ => code.with_vectors::<F32x4, F64x2, I32x4>(),
            }
        }
    }
}

impl Level {
    /// Those that a user may ask for.
    pub const CHOICES: &[Self] = &[Self::Neon];

    pub fn of_this_cpu() -> Self {
        Self::Neon
    }

    /// The most that products may use at this level. Dot products of integers are exact, and so change no bit.
    pub fn instructions(self) -> InstructionSet {
        InstructionSet::Dot
    }
}

/// Whether a masked load or store is as fast as a whole one.
pub fn has_fast_masks() -> bool {
    false
}

/// Asks for a cache line that is needed soon. Any address will do.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: every Arm CPU has the instruction, and it cannot fault.
    unsafe { asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// # Safety
/// As for `ptr::copy_nonoverlapping`.
#[inline(always)]
pub unsafe fn stream_64_bytes(source: *const u8, target: *mut u8) {
    // SAFETY: guaranteed by the caller.
    unsafe { source.copy_to_nonoverlapping(target, 64) }
}

#[inline]
pub fn finish_streaming() {}

#[inline]
pub fn has_f16_conversions() -> bool {
    true
}

/// # Safety
/// [`has_f16_conversions`] must hold.
#[inline(always)]
pub unsafe fn widen_f16(narrow: [f16; 8]) -> [f32; 8] {
    let (low, high): (float32x4_t, float32x4_t);
    // SAFETY: every Arm CPU has the instructions. Stable Rust has no intrinsics for them.
    unsafe {
        asm!(
            "fcvtl {low:v}.4s, {narrow:v}.4h",
            "fcvtl2 {high:v}.4s, {narrow:v}.8h",
            narrow = in(vreg) cast::<_, uint16x8_t>(narrow),
            low = out(vreg) low,
            high = lateout(vreg) high,
            options(pure, nomem, nostack),
        )
    };
    cast([low, high])
}

/// # Safety
/// [`has_f16_conversions`] must hold.
#[inline(always)]
pub unsafe fn narrow_to_f16(wide: [f32; 8]) -> [f16; 8] {
    let [low, high]: [float32x4_t; 2] = cast(wide);
    let narrow: uint16x8_t;
    // SAFETY: as in `widen_f16`.
    unsafe {
        asm!(
            "fcvtn {narrow:v}.4h, {low:v}.4s",
            "fcvtn2 {narrow:v}.8h, {high:v}.4s",
            low = in(vreg) low,
            high = in(vreg) high,
            narrow = out(vreg) narrow,
            options(pure, nomem, nostack),
        )
    };
    cast(narrow)
}

/// The thread's floating-point mode, FPCR.
pub mod mode {
    use std::arch::asm;

    /// FZ, which leaves f16 alone, as XLA does.
    pub const FLUSH: u32 = 1 << 24;
    /// With FZ16, which IREE sets too.
    pub const ANY_FLUSH: u32 = FLUSH | 1 << 19;

    #[inline]
    pub fn get() -> u32 {
        let mode: u64;
        // SAFETY: this only reads a register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode as u32
    }

    #[inline]
    pub fn set(mode: u32) {
        // SAFETY: the mode is one that the thread had, but for its treatment of subnormals.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack, preserves_flags)) };
    }
}

/// Assembly that calls a function's second argument with its first. It returns that call's result and 0, or what
/// the unwinder has left in the same two registers as it comes to `$landing`.
#[macro_export]
macro_rules! call_with_landing_pad {
    ($landing:literal) => {
        concat!(
            "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8\n",
            "mov x29, sp; blr x1; mov x1, xzr\n",
            $landing,
            ": ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30; ret"
        )
    };
}

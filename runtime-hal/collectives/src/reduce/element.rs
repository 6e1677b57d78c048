//! The arithmetic of each element type: integers wrap, NaN propagates, and halves widen to f32.

use bytemuck::Pod;
use half::{bf16, f16, slice::HalfFloatSliceExt};

/// A type that reductions accumulate in.
pub trait Accumulator: Pod {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn minimum(self, other: Self) -> Self;
    fn maximum(self, other: Self) -> Self;
    /// Integers round towards zero.
    fn divided_by(self, count: usize) -> Self;
}

/// A type that tensors hold.
pub trait Element: Pod {
    type Wide: Accumulator;
    fn widen<const N: usize>(block: [Self; N]) -> [Self::Wide; N];
    fn narrow<const N: usize>(block: [Self::Wide; N]) -> [Self; N];
}

impl<T: Accumulator> Element for T {
    type Wide = T;

    #[inline(always)]
    fn widen<const N: usize>(block: [T; N]) -> [T; N] {
        block
    }

    #[inline(always)]
    fn narrow<const N: usize>(block: [T; N]) -> [T; N] {
        block
    }
}

impl Element for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(block: [f16; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        block.convert_to_f32_slice(&mut wide);
        wide
    }

    #[inline(always)]
    fn narrow<const N: usize>(block: [f32; N]) -> [f16; N] {
        let mut narrow = [f16::ZERO; N];
        narrow.convert_from_f32_slice(&block);
        narrow
    }
}

impl Element for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen<const N: usize>(block: [bf16; N]) -> [f32; N] {
        let mut wide = [0.0; N];
        for index in 0..N {
            wide[index] = f32::from_bits(u32::from(block[index].to_bits()) << 16);
        }
        wide
    }

    /// Rounds to even without a branch, which `bf16::from_f32` has, so that the loop vectorises.
    #[inline(always)]
    fn narrow<const N: usize>(block: [f32; N]) -> [bf16; N] {
        const QUIET: u32 = 1 << 22;
        let mut narrow = [bf16::ZERO; N];
        for index in 0..N {
            let bits = block[index].to_bits();
            let rounded =
                if block[index].is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
            narrow[index] = bf16::from_bits((rounded >> 16) as u16);
        }
        narrow
    }
}

macro_rules! integers {
    ($($integer:ty: $widest:ty),+) => {$(
        impl Accumulator for $integer {
            #[inline(always)]
            fn sum(self, other: Self) -> Self { self.wrapping_add(other) }
            #[inline(always)]
            fn product(self, other: Self) -> Self { self.wrapping_mul(other) }
            #[inline(always)]
            fn minimum(self, other: Self) -> Self { self.min(other) }
            #[inline(always)]
            fn maximum(self, other: Self) -> Self { self.max(other) }
            #[inline(always)]
            fn divided_by(self, count: usize) -> Self { (self as $widest / count as $widest) as Self }
        }
    )+};
}

integers!(i8: i32, i16: i32, i32: i32, i64: i64, u8: u32, u16: u32, u32: u32, u64: u64);

macro_rules! floats {
    ($($float:ty),+) => {$(
        impl Accumulator for $float {
            #[inline(always)]
            fn sum(self, other: Self) -> Self { self + other }
            #[inline(always)]
            fn product(self, other: Self) -> Self { self * other }
            /// Picking each way round differs only for zeros and NaN. Joining the bits then gives -0 or a NaN.
            #[inline(always)]
            fn minimum(self, other: Self) -> Self {
                let (one_way, other_way) = (if self < other { self } else { other }, if other < self { other } else { self });
                Self::from_bits(one_way.to_bits() | other_way.to_bits())
            }
            #[inline(always)]
            fn maximum(self, other: Self) -> Self { -Accumulator::minimum(-self, -other) }
            #[inline(always)]
            fn divided_by(self, count: usize) -> Self { self / count as Self }
        }
    )+};
}

floats!(f32, f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bf16_rounds_as_the_half_crate_does() {
        for high in 0..=u32::from(u16::MAX) {
            for low in [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff] {
                let wide = f32::from_bits(high << 16 | low);
                assert_eq!(bf16::narrow([wide])[0].to_bits(), bf16::from_f32(wide).to_bits(), "{wide:e}");
            }
        }
    }

    #[test]
    fn minimum_and_maximum_order_zeros_and_propagate_nan() {
        for (a, b) in [(0.0f32, -0.0f32), (-0.0, 0.0)] {
            assert!(Accumulator::minimum(a, b).is_sign_negative() && Accumulator::maximum(a, b).is_sign_positive());
        }
        for (a, b) in [(f32::NAN, 1.0), (f32::NEG_INFINITY, f32::NAN)] {
            assert!(Accumulator::minimum(a, b).is_nan() && Accumulator::maximum(a, b).is_nan());
        }
    }
}

//! What one lane of a vector takes from an operand in one step, and how each element type becomes that.

use half::{bf16, f16};

pub trait Word: Copy + Default + 'static {
    /// How many terms it holds.
    const TERMS: usize = 1;
}

/// A word of one term, in the type that products are summed in.
pub trait Sum: Word + Element<Self> {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
}

pub trait Element<W>: Copy + Default + 'static {
    /// `term` gives each of the word's terms, by its number.
    fn word(term: impl Fn(usize) -> Self) -> W;

    #[inline(always)]
    fn widened(self) -> W {
        Self::word(|_| self)
    }
}

/// Two bf16, or two i16, with the first term in the low half.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Pair(u32);

impl Word for Pair {
    const TERMS: usize = 2;
}

macro_rules! sums {
    ($($type:ty: $plus:expr, $times:expr;)+) => {$(
        impl Word for $type {}

        impl Sum for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }
        }
    )+};
}

sums! {
    f32: std::ops::Add::add, std::ops::Mul::mul;
    f64: std::ops::Add::add, std::ops::Mul::mul;
    i32: i32::wrapping_add, i32::wrapping_mul;
}

macro_rules! elements {
    ($($element:ty => $word:ty: |$term:ident| $body:expr;)+) => {$(
        impl Element<$word> for $element {
            #[inline(always)]
            fn word($term: impl Fn(usize) -> Self) -> $word {
                $body
            }
        }
    )+};
}

elements! {
    f32 => f32: |term| term(0);
    f64 => f64: |term| term(0);
    i32 => i32: |term| term(0);
    i8 => f32: |term| term(0).into();
    i8 => i32: |term| term(0).into();
    bf16 => f32: |term| f32::from_bits(u32::from(term(0).to_bits()) << 16);
    f16 => f32: |term| widen_f16(term(0).to_bits().into());
    bf16 => Pair: |term| Pair(u32::from(term(0).to_bits()) | u32::from(term(1).to_bits()) << 16);
    i8 => Pair: |term| Pair(u32::from(term(0) as u16) | (term(1) as u32) << 16);
}

/// Unlike `half`'s conversion, this one vectorises.
#[inline(always)]
fn widen_f16(bits: u32) -> f32 {
    let (magnitude, rebias) = (bits & 0x7fff, (127 - 15) << 23);
    let normal = (magnitude << 13) + if magnitude >= 0x7c00 { 2 * rebias } else { rebias };
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    f32::from_bits(if magnitude < 0x400 { subnormal } else { normal } | (bits & 0x8000) << 16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for number in (0..=u16::MAX).map(f16::from_bits) {
            let wide: f32 = number.widened();
            assert!(wide.to_bits() == number.to_f32().to_bits() || (wide.is_nan() && number.is_nan()), "{number}");
        }
    }
}

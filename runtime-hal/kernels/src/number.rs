//! StableHLO's arithmetic on each element type.

use bytemuck::Pod;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use std::{cmp::Ordering, convert::identity};

pub trait Number: Pod + Send + Sync {
    /// The type in which a long fold keeps its accuracy.
    type Wide: Number;

    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    fn add(self, other: Self) -> Self;
    fn subtract(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn minimum(self, other: Self) -> Self;
    fn maximum(self, other: Self) -> Self;
}

macro_rules! number {
    ($type:ty as $wide:ty: $widen:expr, $narrow:expr; $($method:ident $function:expr),+) => {
        impl Number for $type {
            type Wide = $wide;

            fn widen(self) -> $wide {
                $widen(self)
            }

            fn narrow(wide: $wide) -> Self {
                $narrow(wide)
            }

            $(fn $method(self, other: Self) -> Self {
                let function: fn(Self, Self) -> Self = $function;
                function(self, other)
            })+
        }
    };
}

macro_rules! integers {
    ($($type:ty)+) => {$(
        number!($type as $type: identity, identity; add Self::wrapping_add, subtract Self::wrapping_sub,
            multiply Self::wrapping_mul, minimum Ord::min, maximum Ord::max);
    )+};
}

/// `$beats` says whether its first argument is the minimum, or with `Ordering::Greater` the maximum.
macro_rules! inexact {
    ($($type:ty as $wide:ty: $widen:expr, $narrow:expr, $beats:ident;)+) => {$(
        number!($type as $wide: $widen, $narrow; add |a, b| a + b, subtract |a, b| a - b, multiply |a, b| a * b,
            minimum |a, b| if $beats(a.widen(), b.widen(), Ordering::Less) { a } else { b },
            maximum |a, b| if $beats(a.widen(), b.widen(), Ordering::Greater) { a } else { b });
    )+};
}

/// NaN beats everything, and -0 is less than +0.
fn real_beats(a: f64, b: f64, wanted: Ordering) -> bool {
    a.is_nan() || (!b.is_nan() && a.total_cmp(&b) == wanted)
}

fn complex_beats(a: Complex64, b: Complex64, wanted: Ordering) -> bool {
    (a.re, a.im).partial_cmp(&(b.re, b.im)).is_some_and(|order| order != wanted.reverse())
}

integers!(i8 i16 i32 i64 u8 u16 u32 u64);
inexact! {
    f16 as f64: f16::to_f64, f16::from_f64, real_beats;
    bf16 as f64: bf16::to_f64, bf16::from_f64, real_beats;
    f32 as f64: f64::from, |wide| wide as f32, real_beats;
    f64 as f64: identity, identity, real_beats;
    Complex32 as Complex64: |z: Complex32| Complex64::new(z.re.into(), z.im.into()),
        |z: Complex64| Complex32::new(z.re as f32, z.im as f32), complex_beats;
    Complex64 as Complex64: identity, identity, complex_beats;
}

/// Runs `$body` with `$T` as the [`Number`] for an element type. A boolean is a byte of 0 or 1.
macro_rules! with_number {
    ($element:expr, $T:ident => $body:expr) => {{
        use manifest::ElementType::*;
        $crate::tensor::with_type!($element, $T => $body;
            I8 => i8, I16 => i16, I32 => i32, I64 => i64, Bool | U8 => u8, U16 => u16, U32 => u32, U64 => u64,
            F16 => half::f16, BF16 => half::bf16, F32 => f32, F64 => f64,
            Complex64 => num_complex::Complex32, Complex128 => num_complex::Complex64)
    }};
}

/// Runs `$body` with `$combine` as a function of two `$T`, which each arm can inline.
macro_rules! with_combiner {
    ($combiner:expr, $combine:ident: $T:ty => $body:expr) => {
        $crate::number::with_combiner!(@arms $combiner, $combine, $body; Replace |_: $T, new: $T| new,
            Add <$T as Number>::add, Subtract <$T>::subtract, Multiply <$T>::multiply,
            Minimum <$T as Number>::minimum, Maximum <$T as Number>::maximum)
    };
    (@arms $combiner:expr, $combine:ident, $body:expr; $($variant:ident $function:expr),+) => {
        match $combiner {
            $(manifest::Combiner::$variant => {
                let $combine = $function;
                $body
            })+
        }
    };
}

pub(crate) use {with_combiner, with_number};

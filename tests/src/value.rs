//! One element of any type, in a form that makes the arithmetic obvious.

use half::{bf16, f16};
use manifest::ElementType::{self, *};

/// An f8 is only ever moved, so it is held as the integer of its bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Integer(i128),
    Float(f64),
    Complex(f64, f64),
}

pub fn is_float(element: ElementType) -> bool {
    matches!(element, F16 | BF16 | F32 | F64)
}

pub fn is_complex(element: ElementType) -> bool {
    matches!(element, Complex64 | Complex128)
}

fn component_of(complex: ElementType) -> ElementType {
    if complex == Complex64 { F32 } else { F64 }
}

impl Value {
    pub fn decode(element: ElementType, bytes: &[u8]) -> Self {
        let bits = bytes.iter().rev().fold(0u128, |bits, byte| bits << 8 | u128::from(*byte));
        let unused = 128 - 8 * bytes.len();
        match element {
            I8 | I16 | I32 | I64 => Self::Integer((bits << unused) as i128 >> unused),
            F16 => Self::Float(f16::from_bits(bits as u16).into()),
            BF16 => Self::Float(bf16::from_bits(bits as u16).into()),
            F32 => Self::Float(f32::from_bits(bits as u32).into()),
            F64 => Self::Float(f64::from_bits(bits as u64)),
            Complex64 | Complex128 => {
                let (real, imaginary) = bytes.split_at(bytes.len() / 2);
                let [real, imaginary] = [real, imaginary].map(|part| Self::decode(component_of(element), part).real());
                Self::Complex(real, imaginary)
            }
            _ => Self::Integer(bits as i128),
        }
    }

    /// Integers wrap, and floats round to nearest.
    pub fn encode(self, element: ElementType, bytes: &mut [u8]) {
        let bits: u128 = match (element, self) {
            (F16, _) => f16::from_f32(self.real() as f32).to_bits().into(),
            (BF16, _) => bf16::from_f32(self.real() as f32).to_bits().into(),
            (F32, _) => (self.real() as f32).to_bits().into(),
            (F64, _) => self.real().to_bits().into(),
            (Complex64 | Complex128, _) => {
                let (real, imaginary) = bytes.split_at_mut(bytes.len() / 2);
                Self::Float(self.real()).encode(component_of(element), real);
                return Self::Float(self.imaginary()).encode(component_of(element), imaginary);
            }
            (Bool, _) => (self.real() != 0.0).into(),
            (_, Self::Integer(integer)) => integer as u128,
            (_, _) => self.real() as i128 as u128,
        };
        bytes.copy_from_slice(&bits.to_le_bytes()[..element.bytes()]);
    }

    /// The nearest value that `element` has.
    pub fn rounded_to(self, element: ElementType) -> Self {
        let bytes = &mut [0; 16][..element.bytes()];
        self.encode(element, bytes);
        Self::decode(element, bytes)
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(real) | Self::Complex(real, _) => real,
        }
    }

    pub fn imaginary(self) -> f64 {
        if let Self::Complex(_, imaginary) = self { imaginary } else { 0.0 }
    }

    /// Equal to the bit, except that all NaNs are alike.
    pub fn is_identical_to(self, other: Self) -> bool {
        match (self, other) {
            (Self::Float(left), Self::Float(right)) => {
                left.to_bits() == right.to_bits() || (left.is_nan() && right.is_nan())
            }
            _ => self == other,
        }
    }

    /// A value that depends only on `key`. Wild ones include NaN, infinities, subnormals and
    /// integers that overflow. Tame ones keep a few sums and products exact.
    pub fn arbitrary(element: ElementType, key: [u64; 3], is_tame: bool) -> Self {
        let mix =
            |state: u64, word: u64| (state ^ word ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(27);
        let hash = mix(key.into_iter().fold(1, mix), 0);
        let small = |hash: u64| (hash % 5) as f64 - 2.0;
        let from_bits = |bits: u64| Self::decode(element, &bits.to_le_bytes()[..element.bytes()]);
        let value = match (element, hash >> 58) {
            (Bool, choice) => Self::Integer((choice % 2).into()),
            (Complex64 | Complex128, _) => Self::Complex(small(hash), small(hash >> 20)),
            (F16 | BF16 | F32 | F64, _) if is_tame => Self::Float(small(hash)),
            (F16 | BF16 | F32 | F64, 0) => {
                Self::Float([f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 0.0][hash as usize % 5])
            }
            (F16 | BF16 | F32 | F64, 1..=3) => from_bits(hash % 100),
            (F16 | BF16 | F32 | F64, _) => Self::Float((hash as i32) as f64 / 3e8),
            _ => from_bits(hash),
        };
        value.rounded_to(element)
    }
}

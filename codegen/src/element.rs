//! The types of a tensor's elements. A complex tensor is two real ones here.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    Bool,
    Signed(u8),
    Unsigned(u8),
    F32,
    F64,
    /// Held as its bits, and computed in f32.
    Narrow(Format),
}

/// A float of 16 bits or fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub exponent_bits: u8,
    pub mantissa_bits: u8,
    pub bias: u8,
    pub specials: Specials,
}

/// What a format has besides numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Specials {
    /// Infinities and NaNs, at the greatest exponent.
    Ieee,
    /// A NaN of each sign, with all other bits set.
    NanAtTop,
    /// One NaN, in place of -0.
    NanForNegativeZero,
    /// Nothing, so conversions saturate.
    None,
    /// Powers of two without a sign or a zero, and a NaN with all bits set.
    OnlyExponent,
}

const FORMATS: [(&str, Format); 13] = [
    ("f16", Format::F16),
    ("bf16", Format::BF16),
    ("f8E5M2", Format::new(5, 2, 15, Specials::Ieee)),
    ("f8E4M3", Format::new(4, 3, 7, Specials::Ieee)),
    ("f8E3M4", Format::new(3, 4, 3, Specials::Ieee)),
    ("f8E4M3FN", Format::new(4, 3, 7, Specials::NanAtTop)),
    ("f8E5M2FNUZ", Format::new(5, 2, 16, Specials::NanForNegativeZero)),
    ("f8E4M3FNUZ", Format::new(4, 3, 8, Specials::NanForNegativeZero)),
    ("f8E4M3B11FNUZ", Format::new(4, 3, 11, Specials::NanForNegativeZero)),
    ("f8E8M0FNU", Format::new(8, 0, 127, Specials::OnlyExponent)),
    ("f4E2M1FN", Format::new(2, 1, 1, Specials::None)),
    ("f6E2M3FN", Format::new(2, 3, 1, Specials::None)),
    ("f6E3M2FN", Format::new(3, 2, 3, Specials::None)),
];

impl Format {
    pub const F16: Self = Self::new(5, 10, 15, Specials::Ieee);
    pub const BF16: Self = Self::new(8, 7, 127, Specials::Ieee);

    const fn new(exponent_bits: u8, mantissa_bits: u8, bias: u8, specials: Specials) -> Self {
        Self { exponent_bits, mantissa_bits, bias, specials }
    }

    pub fn bits(self) -> u8 {
        u8::from(self.specials != Specials::OnlyExponent) + self.exponent_bits + self.mantissa_bits
    }
}

impl Element {
    pub const I32: Self = Self::Signed(32);
    pub const I64: Self = Self::Signed(64);

    /// By MLIR's name for it.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "i1" => Self::Bool,
            "f32" => Self::F32,
            "f64" => Self::F64,
            _ if name.contains('f') => Self::Narrow(FORMATS.iter().find(|(known, _)| *known == name)?.1),
            _ => {
                let (sign, width) = name.split_once('i').filter(|(sign, _)| ["", "s", "u"].contains(sign))?;
                let bits = width.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
                if sign == "u" { Self::Unsigned(bits) } else { Self::Signed(bits) }
            }
        })
    }

    /// Of the number itself, which may not fill its bytes.
    pub fn bits(self) -> usize {
        usize::from(match self {
            Self::Bool => 1,
            Self::Signed(bits) | Self::Unsigned(bits) => bits,
            Self::F32 => 32,
            Self::F64 => 64,
            Self::Narrow(format) => format.bits(),
        })
    }

    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::Narrow(_))
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Signed(_))
    }

    /// The type in which it is computed.
    pub fn widened(self) -> Self {
        if matches!(self, Self::Narrow(_)) { Self::F32 } else { self }
    }

    /// The least and the greatest value of a boolean or an integer.
    pub fn range(self) -> (i128, i128) {
        let least = if self.is_signed() { -(1 << (self.bits() - 1)) } else { 0 };
        (least, least + (1 << self.bits()) - 1)
    }

    /// The bits of an integer, which wraps.
    pub fn encode(self, number: i128) -> u64 {
        number as u64 & (u64::MAX >> (64 - self.bits()))
    }

    pub fn decode(self, bits: u64) -> i128 {
        let spare = 64 - self.bits();
        if self.is_signed() { ((bits << spare) as i64 >> spare).into() } else { bits.into() }
    }
}

/// As MLIR names it.
impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bool | Self::Signed(_) => write!(f, "i{}", self.bits()),
            Self::Unsigned(bits) => write!(f, "ui{bits}"),
            Self::F32 | Self::F64 => write!(f, "f{}", self.bits()),
            Self::Narrow(format) => f.write_str(FORMATS.iter().find(|(_, it)| it == format).ok_or(fmt::Error)?.0),
        }
    }
}

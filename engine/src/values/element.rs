//! An array's element type, as JAX knows it.

use hal::ElementType;
use std::{fmt, str::FromStr};

/// By MLIR's names.
const SUB_BYTE: [&str; 5] = ["i2", "i4", "ui2", "ui4", "f4E2M1FN"];

#[derive(Clone, Copy, PartialEq)]
pub enum Element {
    Whole(ElementType),
    /// Each is the low bits of a byte of its own, as in NumPy, and a module takes and gives those bytes.
    SubByte(&'static str),
}

impl Element {
    pub fn stored(self) -> ElementType {
        if let Self::Whole(element) = self { element } else { ElementType::U8 }
    }
}

impl FromStr for Element {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sub_byte = SUB_BYTE.into_iter().find(|name| *name == text);
        sub_byte.map_or_else(|| text.parse().map(Self::Whole), |name| Ok(Self::SubByte(name)))
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Whole(element) => element.name(),
            Self::SubByte(name) => name,
        })
    }
}

//! Tensor types, spelled as MLIR spells them.

use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr};

macro_rules! element_types {
    ($($variant:ident $text:literal $bytes:literal),+ $(,)?) => {
        /// The element types that can enter or leave a program.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ElementType { $($variant),+ }

        impl ElementType {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }

            pub fn bytes(self) -> usize {
                match self { $(Self::$variant => $bytes),+ }
            }
        }
    };
}

element_types! {
    Bool "i1" 1,
    I8 "i8" 1, I16 "i16" 2, I32 "i32" 4, I64 "i64" 8,
    U8 "ui8" 1, U16 "ui16" 2, U32 "ui32" 4, U64 "ui64" 8,
    F16 "f16" 2, BF16 "bf16" 2, F32 "f32" 4, F64 "f64" 8,
    Complex64 "complex<f32>" 8, Complex128 "complex<f64>" 16,
    F8E5M2 "f8E5M2" 1, F8E4M3FN "f8E4M3FN" 1, F8E5M2FNUZ "f8E5M2FNUZ" 1, F8E4M3FNUZ "f8E4M3FNUZ" 1,
    F8E8M0FNU "f8E8M0FNU" 1, F8E4M3 "f8E4M3" 1, F8E3M4 "f8E3M4" 1, F8E4M3B11FNUZ "f8E4M3B11FNUZ" 1,
}

impl FromStr for ElementType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // StableHLO's signless integers are signed.
        let name = if text.starts_with("si") { &text[1..] } else { text };
        let found = Self::ALL.iter().find(|element| element.name() == name);
        found.copied().ok_or_else(|| format!("the element type {text} is not supported"))
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A ranked tensor type, such as `tensor<?x3xf32>`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TensorType {
    pub element: ElementType,
    /// `None` is a dynamic dimension.
    pub shape: Vec<Option<usize>>,
}

impl TensorType {
    pub fn new(element: ElementType, shape: &[usize]) -> Self {
        Self { element, shape: shape.iter().copied().map(Some).collect() }
    }

    pub fn static_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }

    /// A dynamic dimension counts as 1.
    pub fn bytes(&self) -> usize {
        self.shape.iter().flatten().product::<usize>() * self.element.bytes()
    }

    pub fn admits_shape(&self, shape: &[usize]) -> bool {
        self.shape.len() == shape.len()
            && self.shape.iter().zip(shape).all(|(want, got)| want.is_none_or(|n| n == *got))
    }
}

impl FromStr for TensorType {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let inner = text.strip_prefix("tensor<").and_then(|rest| rest.strip_suffix('>'));
        let mut rest = inner.ok_or_else(|| format!("{text} is not a tensor type"))?;
        let mut shape = Vec::new();
        while let Some((length, tail)) = rest.split_once('x') {
            match length.parse() {
                Ok(length) => shape.push(Some(length)),
                Err(_) if length == "?" => shape.push(None),
                Err(_) => break,
            }
            rest = tail;
        }
        Ok(Self { element: rest.parse()?, shape })
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("tensor<")?;
        for length in &self.shape {
            match length {
                Some(length) => write!(f, "{length}x")?,
                None => f.write_str("?x")?,
            }
        }
        write!(f, "{}>", self.element)
    }
}

impl From<TensorType> for String {
    fn from(tensor: TensorType) -> Self {
        tensor.to_string()
    }
}

impl TryFrom<String> for TensorType {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn types_round_trip_through_text() {
        for text in ["tensor<f32>", "tensor<?x3xcomplex<f64>>", "tensor<0x2xui8>", "tensor<complex<f32>>"] {
            assert_eq!(text.parse::<TensorType>().unwrap().to_string(), text);
        }
        for text in ["i32", "tensor<2xi4>", "tensor<*xf32>", "tensor<2x>"] {
            assert!(text.parse::<TensorType>().is_err(), "{text}");
        }
    }
}

//! Arrays of any element type, and their .npy records.

use crate::value::Value;
use manifest::ElementType::{self, *};
use ndarray_npy::npy::header::{Header, Layout};
use std::{fmt, io::Read};

#[derive(Clone)]
pub struct Array {
    pub element: ElementType,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

fn descriptor(element: ElementType) -> String {
    let prefix = match element {
        Bool => "|b",
        I8 => "|i",
        U8 => "|u",
        I16 | I32 | I64 => "<i",
        U16 | U32 | U64 => "<u",
        F16 | F32 | F64 => "<f",
        Complex64 | Complex128 => "<c",
        _ => "<V",
    };
    format!("{prefix}{}", element.bytes())
}

impl Array {
    /// `value` gives the element at each row-major offset.
    pub fn from_fn(element: ElementType, shape: &[usize], value: impl Fn(usize) -> Value) -> Self {
        let mut bytes = vec![0; shape.iter().product::<usize>() * element.bytes()];
        bytes.chunks_mut(element.bytes()).enumerate().for_each(|(offset, bytes)| value(offset).encode(element, bytes));
        Self { element, shape: shape.to_vec(), bytes }
    }

    pub fn of(element: ElementType, shape: &[usize], numbers: &[f64]) -> Self {
        assert_eq!(numbers.len(), shape.iter().product::<usize>());
        Self::from_fn(element, shape, |offset| Value::Float(numbers[offset]))
    }

    pub fn f32(shape: &[usize], number: impl Fn(usize) -> usize) -> Self {
        Self::from_fn(F32, shape, |offset| Value::Float(number(offset) as f64))
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.bytes.chunks(self.element.bytes()).map(|bytes| Value::decode(self.element, bytes))
    }

    pub fn to_record(&self) -> Vec<u8> {
        let type_descriptor = format!("'{}'", descriptor(self.element)).parse().unwrap();
        [
            Header { type_descriptor, layout: Layout::Standard, shape: self.shape.clone() }.to_bytes().unwrap(),
            self.bytes.clone(),
        ]
        .concat()
    }

    /// Any f8 reads as the first of them.
    pub fn from_records(mut records: &[u8]) -> Vec<Self> {
        let mut arrays = Vec::new();
        while !records.is_empty() {
            let Header { type_descriptor, layout, shape } = Header::from_reader(&mut records).unwrap();
            let element =
                *ElementType::ALL.iter().find(|it| type_descriptor.as_string() == Some(&descriptor(**it))).unwrap();
            assert!(!layout.is_fortran());
            let mut bytes = vec![0; shape.iter().product::<usize>() * element.bytes()];
            records.read_exact(&mut bytes).unwrap();
            arrays.push(Self { element, shape, bytes });
        }
        arrays
    }
}

impl PartialEq for Array {
    fn eq(&self, other: &Self) -> bool {
        (descriptor(self.element), &self.shape) == (descriptor(other.element), &other.shape)
            && self.values().zip(other.values()).all(|(ours, theirs)| ours.is_identical_to(theirs))
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{:?} {:?}", self.element, self.shape, self.values().take(64).collect::<Vec<_>>())
    }
}

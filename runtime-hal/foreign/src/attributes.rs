//! A call's constants, laid out once for all its runs.

use crate::sys::{self, Versioned};
use manifest::ElementType;
use std::{any::Any, collections::BTreeMap, ffi::c_void};

pub enum Attribute {
    Scalar(ElementType, Vec<u8>),
    Array(ElementType, Vec<u8>),
    /// It need not be text.
    String(Vec<u8>),
    Dictionary(BTreeMap<String, Attribute>),
}

/// Owns all that some attributes point to.
#[derive(Default)]
pub struct Storage(Vec<Box<dyn Any>>);

impl Storage {
    fn list<T: 'static>(&mut self, items: Vec<T>) -> *const T {
        let first = items.as_ptr();
        self.0.push(Box::new(items));
        first
    }

    fn one<T: 'static>(&mut self, item: T) -> *const c_void {
        self.list(vec![item]).cast()
    }

    fn bytes(&mut self, bytes: &[u8]) -> *const u8 {
        self.list(sys::aligned_copy(bytes)).cast()
    }

    /// Some handlers count on a zero after it.
    fn text(&mut self, bytes: &[u8]) -> *const c_void {
        let start = self.list([bytes, &[0]].concat());
        self.one(sys::Text { start, length: bytes.len() })
    }

    pub fn dictionary(&mut self, entries: &BTreeMap<String, Attribute>) -> sys::Attributes {
        let names = entries.keys().map(|name| self.text(name.as_bytes()).cast()).collect();
        let (kinds, items) = entries.values().map(|attribute| self.attribute(attribute)).unzip();
        let (kinds, names, items) = (self.list(kinds), self.list(names), self.list(items));
        sys::Attributes { count: entries.len() as i64, kinds, names, items }
    }

    fn attribute(&mut self, attribute: &Attribute) -> (u32, *const c_void) {
        match attribute {
            Attribute::Scalar(element, bytes) => {
                let value = self.bytes(bytes);
                (sys::SCALAR, self.one(sys::Scalar { element: sys::code_of(*element), value }))
            }
            Attribute::Array(element, bytes) => {
                let (count, values) = (bytes.len() / element.bytes(), self.bytes(bytes));
                (sys::ARRAY, self.one(sys::Array { element: sys::code_of(*element), count, values }))
            }
            Attribute::String(bytes) => (sys::STRING, self.text(bytes)),
            Attribute::Dictionary(entries) => {
                let inner = self.dictionary(entries);
                (sys::DICTIONARY, self.one(Versioned::new(inner)))
            }
        }
    }
}

//! The layouts of `xla/ffi/api/c_api.h`, versions 0.3 to 0.6, which only add to each other.
//!
//! They are spelled out because the header comes only with jaxlib, and the build does not need Python.

use manifest::ElementType;
use std::{ffi::c_void, ptr};

pub const VERSION: [i32; 2] = [0, 6];
pub const EXECUTE_STAGE: u32 = 3;
/// The only kind of argument and of result.
pub const BUFFER: u32 = 1;
pub const TOKEN: u32 = 17;

/// The kinds of attribute.
pub const ARRAY: u32 = 1;
pub const DICTIONARY: u32 = 2;
pub const SCALAR: u32 = 3;
pub const STRING: u32 = 4;

/// Most of the structs start with their size, and a list of extensions.
#[repr(C)]
pub struct Versioned<T> {
    pub size: usize,
    extensions: *const c_void,
    pub fields: T,
}

impl<T> Versioned<T> {
    pub const fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: ptr::null(), fields }
    }
}

#[repr(C)]
pub struct Buffer {
    pub element: u32,
    pub data: *mut u8,
    pub rank: i64,
    pub lengths: *const i64,
}

#[repr(C)]
pub struct Buffers {
    pub count: i64,
    pub kinds: *const u32,
    pub items: *const *const Versioned<Buffer>,
}

#[repr(C)]
pub struct Text {
    pub start: *const u8,
    pub length: usize,
}

#[repr(C)]
pub struct Scalar {
    pub element: u32,
    pub value: *const u8,
}

#[repr(C)]
pub struct Array {
    pub element: u32,
    pub count: usize,
    pub values: *const u8,
}

/// In the order of their names.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attributes {
    pub count: i64,
    pub kinds: *const u32,
    pub names: *const *const Text,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct Frame {
    pub api: *const c_void,
    pub context: *const c_void,
    pub stage: u32,
    pub arguments: Versioned<Buffers>,
    pub results: Versioned<Buffers>,
    pub attributes: Versioned<Attributes>,
    /// The handler sets this if its work goes on after it returns.
    pub future: *const c_void,
}

/// Gives null, or an error that it has made through the API.
pub type Handler = unsafe extern "C" fn(*mut Versioned<Frame>) -> *mut c_void;

pub fn code_of(element: ElementType) -> u32 {
    use ElementType::*;
    match element {
        Bool => 1,
        I8 => 2,
        I16 => 3,
        I32 => 4,
        I64 => 5,
        U8 => 6,
        U16 => 7,
        U32 => 8,
        U64 => 9,
        F16 => 10,
        F32 => 11,
        F64 => 12,
        Complex64 => 15,
        BF16 => 16,
        Complex128 => 18,
        F8E5M2 => 19,
        F8E4M3FN => 20,
        F8E4M3B11FNUZ => 23,
        F8E5M2FNUZ => 24,
        F8E4M3FNUZ => 25,
        F8E4M3 => 28,
        F8E3M4 => 29,
        F8E8M0FNU => 33,
        // Invalid, which a handler refuses.
        _ => 0,
    }
}

/// Memory that is aligned as XLA aligns a buffer.
#[repr(C, align(64))]
#[derive(Clone, Copy)]
pub struct Line([u8; 64]);

pub fn aligned_copy(bytes: &[u8]) -> Vec<Line> {
    let line = |part: &[u8]| {
        let mut line = Line([0; _]);
        line.0[..part.len()].copy_from_slice(part);
        line
    };
    bytes.chunks(size_of::<Line>()).map(line).collect()
}

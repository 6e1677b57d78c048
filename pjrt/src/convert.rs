//! PJRT's spelling of text, lists, element types and layouts.

use crate::sys::*;
use engine::{Element, Result, failure};
use hal::ElementType::{self, *};
use std::{ffi::c_char, ptr, slice};

const ELEMENTS: [(PJRT_Buffer_Type, ElementType); 23] = [
    (PJRT_Buffer_Type_PRED, Bool),
    (PJRT_Buffer_Type_S8, I8),
    (PJRT_Buffer_Type_S16, I16),
    (PJRT_Buffer_Type_S32, I32),
    (PJRT_Buffer_Type_S64, I64),
    (PJRT_Buffer_Type_U8, U8),
    (PJRT_Buffer_Type_U16, U16),
    (PJRT_Buffer_Type_U32, U32),
    (PJRT_Buffer_Type_U64, U64),
    (PJRT_Buffer_Type_F16, F16),
    (PJRT_Buffer_Type_F32, F32),
    (PJRT_Buffer_Type_F64, F64),
    (PJRT_Buffer_Type_BF16, BF16),
    (PJRT_Buffer_Type_C64, Complex64),
    (PJRT_Buffer_Type_C128, Complex128),
    (PJRT_Buffer_Type_F8E5M2, F8E5M2),
    (PJRT_Buffer_Type_F8E4M3FN, F8E4M3FN),
    (PJRT_Buffer_Type_F8E4M3B11FNUZ, F8E4M3B11FNUZ),
    (PJRT_Buffer_Type_F8E5M2FNUZ, F8E5M2FNUZ),
    (PJRT_Buffer_Type_F8E4M3FNUZ, F8E4M3FNUZ),
    // Later versions of the header add these.
    (PJRT_Buffer_Type_U2 + 1, F8E4M3),
    (PJRT_Buffer_Type_U2 + 2, F8E3M4),
    (PJRT_Buffer_Type_U2 + 3, F8E8M0FNU),
];

const SUB_BYTE: [(PJRT_Buffer_Type, &str); 5] = [
    (PJRT_Buffer_Type_S2, "i2"),
    (PJRT_Buffer_Type_S4, "i4"),
    (PJRT_Buffer_Type_U2, "ui2"),
    (PJRT_Buffer_Type_U4, "ui4"),
    (PJRT_Buffer_Type_U2 + 4, "f4E2M1FN"),
];

fn elements() -> impl Iterator<Item = (PJRT_Buffer_Type, Element)> {
    let whole = ELEMENTS.iter().map(|(code, element)| (*code, Element::Whole(*element)));
    whole.chain(SUB_BYTE.iter().map(|(code, name)| (*code, Element::SubByte(name))))
}

pub fn element_of(code: PJRT_Buffer_Type) -> Result<Element> {
    let found = elements().find(|(known, _)| *known == code).map(|(_, element)| element);
    found.ok_or_else(|| failure("arrays of this dtype are not supported on the ranks (docs/ops.md)"))
}

pub fn code_of(element: Element) -> PJRT_Buffer_Type {
    elements().find(|(_, known)| *known == element).map_or(PJRT_Buffer_Type_INVALID, |(code, _)| code)
}

/// The text must outlast the object that it describes.
pub fn text(text: &str) -> (*const c_char, usize) {
    (text.as_ptr().cast(), text.len())
}

/// # Safety
/// Unless `length` is 0, `first` must point to that many items, which last for `'a`.
pub unsafe fn list<'a, T>(first: *const T, length: usize) -> &'a [T] {
    // SAFETY: guaranteed by the caller.
    if length == 0 { &[] } else { unsafe { slice::from_raw_parts(first, length) } }
}

/// What later versions of the header add to a function's arguments, if the caller has that.
///
/// # Safety
/// The arguments must start with their size, as all of PJRT's do, and last for `'a`.
pub unsafe fn later_fields<'a, Known, Later>(arguments: *mut Known) -> Option<&'a mut Later> {
    // SAFETY: guaranteed by the caller.
    unsafe {
        (*arguments.cast::<usize>() >= size_of::<Known>() + size_of::<Later>()).then(|| &mut *arguments.add(1).cast())
    }
}

/// Fails unless the layout is null or row-major.
///
/// # Safety
/// It must be null or valid.
pub unsafe fn check_layout(layout: *const PJRT_Buffer_MemoryLayout) -> Result {
    // SAFETY: guaranteed by the caller. The type says which member of the union is set.
    let is_row_major = unsafe {
        layout.as_ref().is_none_or(|layout| {
            let tiled = &layout.__bindgen_anon_1.tiled;
            layout.type_ == PJRT_Buffer_MemoryLayout_Type_Tiled
                && list(tiled.minor_to_major, tiled.minor_to_major_size).is_sorted_by(|minor, major| minor > major)
        })
    };
    is_row_major.then_some(()).ok_or_else(|| failure("arrays on the ranks are row-major, and can have no other layout"))
}

/// Fills `target` in row-major order. Each axis is a length, and a stride in bytes, which may be 0 or negative.
///
/// # Safety
/// Every element that the axes reach from `source` must be readable, and `target` must have room for just those.
pub unsafe fn copy_strided(source: *const u8, axes: &[(usize, isize)], target: &mut [u8]) {
    // SAFETY: guaranteed by the caller.
    unsafe {
        match *axes {
            _ if target.is_empty() => {}
            [] => ptr::copy_nonoverlapping(source, target.as_mut_ptr(), target.len()),
            [(length, stride), ref inner @ ..] => {
                for (index, part) in target.chunks_exact_mut(target.len() / length).enumerate() {
                    copy_strided(source.offset(index as isize * stride), inner, part);
                }
            }
        }
    }
}

/// The axes for [`copy_strided`], without the last ones that are contiguous. No strides mean that all are.
pub fn loose_axes(lengths: &[usize], strides: &[i64], element: ElementType) -> Vec<(usize, isize)> {
    let mut axes: Vec<_> = lengths.iter().zip(strides).map(|(length, stride)| (*length, *stride as isize)).collect();
    let mut run = element.bytes();
    while let Some((length, _)) = axes.pop_if(|(length, stride)| *length == 1 || *stride == run as isize) {
        run *= length;
    }
    axes
}

//! HAL buffers over pooled memory, and views of their bytes.

use super::{
    handle::Handle,
    status::{check, heap, slice_of},
};
use crate::error::Result;
use collectives::Block;
use eerie_sys::runtime::*;
use std::{
    ffi::c_void,
    mem,
    sync::atomic::{AtomicI32, Ordering::Acquire},
};

const MEMORY_TYPE: u32 = iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_DEVICE_LOCAL
    | iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_HOST_LOCAL
    | iree_hal_memory_type_bits_t_IREE_HAL_MEMORY_TYPE_HOST_COHERENT;
const USAGE: u32 = iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_DEFAULT
    | iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_MAPPING
    | iree_hal_buffer_usage_bits_t_IREE_HAL_BUFFER_USAGE_MAPPING_PERSISTENT;

#[derive(Clone, Copy)]
pub enum Access {
    Writable,
    ReadOnly,
}

/// A buffer that owns `block`, and allows `usage` besides all that a CPU buffer does.
pub fn wrap(block: Block, usage: iree_hal_buffer_usage_t) -> Result<Handle<iree_hal_buffer_t>> {
    wrap_as(block, usage, Access::Writable)
}

fn wrap_as(block: Block, usage: iree_hal_buffer_usage_t, access: Access) -> Result<Handle<iree_hal_buffer_t>> {
    unsafe extern "C" fn release(block: *mut c_void, _: *mut iree_hal_buffer_t) {
        // SAFETY: it was boxed below, and the buffer is gone.
        drop(unsafe { Box::from_raw(block.cast::<Block>()) });
    }
    let placement =
        iree_hal_buffer_placement_t { device: std::ptr::null_mut(), queue_affinity: u64::MAX, flags: 0, reserved: 0 };
    let (data, size) = (iree_byte_span_t { data: block.start(), data_length: block.len() }, block.len());
    let callback =
        iree_hal_buffer_release_callback_t { fn_: Some(release), user_data: Box::into_raw(Box::new(block)).cast() };
    let access = match access {
        Access::Writable => iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_ALL,
        Access::ReadOnly => iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ,
    } as iree_hal_memory_access_t;
    // SAFETY: the callback keeps the bytes alive for as long as the buffer.
    unsafe {
        Handle::create(|out| {
            iree_hal_heap_buffer_wrap(placement, MEMORY_TYPE, access, USAGE | usage, size, data, callback, heap(), out)
        })
    }
}

/// The first `length` bytes of a buffer.
///
/// # Safety
/// The buffer must stay alive and unchanged for `'a`.
pub unsafe fn contents<'a>(buffer: *mut iree_hal_buffer_t, length: usize) -> Result<&'a [u8]> {
    if length == 0 {
        return Ok(&[]);
    }
    let mode = iree_hal_mapping_mode_bits_t_IREE_HAL_MAPPING_MODE_SCOPED;
    let access = iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_READ as iree_hal_memory_access_t;
    // SAFETY: mapping checks the range. A CPU buffer's bytes stay where they are once it is unmapped.
    unsafe {
        let mut mapping: iree_hal_buffer_mapping_t = mem::zeroed();
        check(iree_hal_buffer_map_range(buffer, mode, access, 0, length, &mut mapping))?;
        let bytes = slice_of(mapping.contents.data, length);
        check(iree_hal_buffer_unmap_range(&mut mapping))?;
        Ok(bytes)
    }
}

/// A buffer with a shape. Only a call that has taken it from its sole owner writes to it.
pub struct BufferView {
    view: Handle<iree_hal_buffer_view_t>,
    /// Lives as long as `view`.
    bytes: &'static [u8],
}

impl BufferView {
    /// The element type is left opaque, which IREE accepts for any: the caller has checked it.
    pub fn new(block: Block, access: Access, element_bytes: usize, shape: &[usize]) -> Result<Self> {
        // SAFETY: the buffer is new, and has the block's bytes.
        unsafe { Self::over(wrap_as(block, 0, access)?.raw(), element_bytes, shape) }
    }

    /// The same bytes, which must be as many as the shape needs.
    pub fn reshaped(&self, element_bytes: usize, shape: &[usize]) -> Result<Self> {
        // SAFETY: the view keeps its buffer alive.
        unsafe { Self::over(iree_hal_buffer_view_buffer(self.raw()), element_bytes, shape) }
    }

    /// # Safety
    /// The buffer must be live.
    unsafe fn over(buffer: *mut iree_hal_buffer_t, element_bytes: usize, shape: &[usize]) -> Result<Self> {
        let opaque = 8 * element_bytes as u32;
        let dense = iree_hal_encoding_types_t_IREE_HAL_ENCODING_TYPE_DENSE_ROW_MAJOR;
        // SAFETY: the view copies the shape and retains the buffer.
        let view = unsafe {
            Handle::create(|out| {
                iree_hal_buffer_view_create(buffer, shape.len(), shape.as_ptr(), opaque, dense, heap(), out)
            })?
        };
        Self::of(view)
    }

    pub(super) fn of(view: Handle<iree_hal_buffer_view_t>) -> Result<Self> {
        // SAFETY: the view keeps its buffer alive, and a call writes only to a view that it is about to drop.
        let bytes =
            unsafe { contents(iree_hal_buffer_view_buffer(view.raw()), iree_hal_buffer_view_byte_length(view.raw()))? };
        Ok(Self { view, bytes })
    }

    pub(super) fn raw(&self) -> *mut iree_hal_buffer_view_t {
        self.view.raw()
    }

    /// Whether this is the only way to its bytes. They may also be another result's, an argument's, or a
    /// constant of the module.
    pub fn is_sole_owner(&self) -> bool {
        // SAFETY: the objects are live, and each starts with its atomic reference count.
        unsafe {
            let is_held_once = |object: *mut c_void| AtomicI32::from_ptr(object.cast()).load(Acquire) == 1;
            let buffer = iree_hal_buffer_view_buffer(self.raw());
            [self.raw().cast(), buffer.cast(), iree_hal_buffer_allocated_buffer(buffer).cast()]
                .into_iter()
                .all(is_held_once)
                && self.is_writable()
        }
    }

    pub fn is_writable(&self) -> bool {
        let write = iree_hal_memory_access_bits_t_IREE_HAL_MEMORY_ACCESS_WRITE as iree_hal_memory_access_t;
        // SAFETY: the view and its buffer are live.
        unsafe { iree_hal_buffer_allowed_access(iree_hal_buffer_view_buffer(self.raw())) & write != 0 }
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    pub fn shape(&self) -> Vec<usize> {
        // SAFETY: the view is live, and has that many dimensions.
        let shape = unsafe {
            slice_of(iree_hal_buffer_view_shape_dims(self.raw()), iree_hal_buffer_view_shape_rank(self.raw()))
        };
        shape.to_vec()
    }
}

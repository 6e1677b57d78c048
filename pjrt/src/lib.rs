//! PJRT's C interface to the engine's devices. With it, JAX runs unchanged programs on a job's ranks.
//!
//! - Partitioning and callbacks need JAX, so the host supplies a [`Compiler`]. Nothing here knows of Python.
//! - jaxlib aborts the interpreter on an error from most of the small queries, so those never fail.

// Each paragraph imports only from those above it.
mod sys;
mod xspace;

mod convert;
mod entry;

mod events;
mod profiler;

mod devices;

mod buffers;

mod executables;

#[cfg(test)]
mod tests;

use engine::Compiler;
use std::{ffi::c_void, mem::offset_of, ptr};
use sys::{PJRT_API_MAJOR, PJRT_API_MINOR, PJRT_Api, PJRT_Api_STRUCT_SIZE, PJRT_Api_Version};

/// jaxlib knows a later version, and calls some of its functions without asking whether the plugin has them.
const LATER_FUNCTIONS: usize = 256;

#[repr(C)]
struct Table {
    api: PJRT_Api,
    later: [usize; LATER_FUNCTIONS],
}

/// A `PJRT_Api` that lasts for ever. Only the first call's arguments count. The compiler reads StableHLO up to
/// `stablehlo_version`, which jaxlib otherwise takes to be an old one.
pub fn api(compiler: Box<dyn Compiler>, stablehlo_version: [i64; 3]) -> *mut c_void {
    let table = Box::leak(Box::new(Table { api: PJRT_Api::default(), later: [0; LATER_FUNCTIONS] }));
    let first = offset_of!(PJRT_Api, PJRT_Error_Destroy);
    for offset in (first..size_of::<Table>()).step_by(size_of::<usize>()) {
        // SAFETY: from the first function on, the table has only pointers to functions of one pointer.
        unsafe { ptr::from_mut(table).byte_add(offset).cast::<entry::Untyped>().write(entry::unimplemented) };
    }
    let api = &mut table.api;
    api.struct_size = PJRT_Api_STRUCT_SIZE as usize;
    api.pjrt_api_version = PJRT_Api_Version {
        struct_size: size_of::<PJRT_Api_Version>(),
        major_version: PJRT_API_MAJOR as i32,
        minor_version: PJRT_API_MINOR as i32,
        ..Default::default()
    };
    entry::serve_errors(api);
    events::serve(api);
    profiler::serve(api);
    devices::serve(api, stablehlo_version);
    buffers::serve(api);
    executables::serve(api, compiler);
    ptr::from_mut(table).cast()
}

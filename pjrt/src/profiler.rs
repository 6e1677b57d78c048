//! PJRT's extension for profilers, through which `jax.profiler.trace` gets a lane for each rank.
//!
//! The header that we build with lacks the extension's types, so they are declared here. Nothing in it fails.

use crate::{sys::*, xspace};
use engine::Devices;
use std::{ffi::c_void, ptr};

type Function<A> = unsafe extern "C" fn(*mut A) -> *mut c_void;

#[repr(C)]
struct Extension {
    base: PJRT_Extension_Base,
    functions: &'static Functions,
    context: i64,
}

#[repr(C)]
struct Functions {
    struct_size: usize,
    private: usize,
    /// They destroy and describe errors.
    for_errors: [Function<c_void>; 3],
    create: Function<Creation>,
    destroy: Function<Subject>,
    start: Function<Subject>,
    stop: Function<Subject>,
    collect: Function<Collection>,
}

/// The serialized `XSpace`, once it has stopped.
type Profiler = Vec<u8>;

#[repr(C)]
struct Creation {
    struct_size: usize,
    options: *const u8,
    options_size: usize,
    profiler: *mut Profiler,
}

#[repr(C)]
struct Subject {
    struct_size: usize,
    profiler: *mut Profiler,
}

#[repr(C)]
struct Collection {
    struct_size: usize,
    profiler: *mut Profiler,
    buffer: *mut u8,
    buffer_size: usize,
}

unsafe extern "C" fn nothing(_: *mut c_void) -> *mut c_void {
    ptr::null_mut()
}

unsafe extern "C" fn create(arguments: *mut Creation) -> *mut c_void {
    // SAFETY: the caller lends its arguments.
    unsafe { (*arguments).profiler = Box::into_raw(Box::default()) };
    ptr::null_mut()
}

unsafe extern "C" fn destroy(arguments: *mut Subject) -> *mut c_void {
    // SAFETY: the profiler is from `create`, and this is its last use.
    drop(unsafe { Box::from_raw((*arguments).profiler) });
    ptr::null_mut()
}

unsafe extern "C" fn start(_: *mut Subject) -> *mut c_void {
    Devices::running().inspect(|devices| devices.start_trace());
    ptr::null_mut()
}

unsafe extern "C" fn stop(arguments: *mut Subject) -> *mut c_void {
    let timelines = Devices::running().map(Devices::finish_trace).unwrap_or_default();
    // SAFETY: the profiler is from `create`.
    unsafe { *(*arguments).profiler = xspace::encode(&timelines) };
    ptr::null_mut()
}

/// The caller borrows the bytes.
unsafe extern "C" fn collect(arguments: *mut Collection) -> *mut c_void {
    // SAFETY: the caller lends its arguments, and the profiler is from `create`.
    let (arguments, space) = unsafe { (&mut *arguments, &mut *(*arguments).profiler) };
    (arguments.buffer, arguments.buffer_size) = (space.as_mut_ptr(), space.len());
    ptr::null_mut()
}

pub fn serve(api: &mut PJRT_Api) {
    static FUNCTIONS: Functions = Functions {
        struct_size: size_of::<Functions>(),
        private: 0,
        for_errors: [nothing; 3],
        create,
        destroy,
        start,
        stop,
        collect,
    };
    let (struct_size, next) = (size_of::<Extension>(), api.extension_start);
    let base = PJRT_Extension_Base { struct_size, type_: PJRT_Extension_Type_Profiler, next };
    api.extension_start = Box::into_raw(Box::new(Extension { base, functions: &FUNCTIONS, context: 0 })).cast();
}

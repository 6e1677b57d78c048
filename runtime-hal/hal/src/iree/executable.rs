//! Executables whose functions are Rust closures, which either CPU driver can dispatch.
//!
//! The structs mirror `iree/hal/local/local_executable.h` and `executable_library.h`, which
//! eerie-sys does not bind. Its version is pinned exactly for that reason.

use super::{
    handle::{Handle, destroy},
    status::{check, guarded, heap, slice_of},
};
use crate::Result;
use collectives::keeping_subnormals;
use eerie_sys::runtime::*;
use std::{ffi::c_void, mem};

#[repr(C)]
struct LocalExecutable {
    resource: iree_hal_resource_t,
    host_allocator: iree_allocator_t,
    attributes: *const Attributes,
    /// When null, dispatches go through `issue_call`.
    functions: *const c_void,
    function_count: usize,
    names: *const c_void,
    profile_id: u64,
    environment: [u64; 12],
}

#[derive(Default)]
#[repr(C)]
struct Attributes {
    flags: u64,
    local_memory_pages: u16,
    constant_count: u8,
    binding_count: u8,
    workgroup_size_xy: [u32; 2],
    workgroup_size_z: u16,
    parameter_count: u16,
    reserved: [u64; 5],
}

#[repr(C)]
struct DispatchState {
    sizes_and_counts: [u8; 23],
    binding_count: u8,
    constants: *const u32,
    bindings: *const *mut u8,
    /// Wrong for indirect bindings on `local-task`.
    binding_lengths: *const usize,
}

#[repr(C)]
struct LocalVtable {
    base: iree_hal_executable_vtable_t,
    issue_call:
        unsafe extern "C" fn(*mut LocalExecutable, usize, *const DispatchState, *const c_void, u32) -> iree_status_t,
}

unsafe extern "C" {
    fn iree_hal_local_executable_initialize(
        vtable: *const LocalVtable,
        allocator: iree_allocator_t,
        out: *mut LocalExecutable,
    );
    fn iree_hal_local_executable_issue_call(
        executable: *mut LocalExecutable,
        function: usize,
        dispatch: *const DispatchState,
        workgroup: *const c_void,
        worker: u32,
    ) -> iree_status_t;
}

type HostFunction = Box<dyn Fn(&[*mut u8]) -> Result<()> + Send + Sync>;

enum Body {
    Host(HostFunction),
    KeepingSubnormals(Handle<iree_hal_executable_t>),
}

#[repr(C)]
struct Executable {
    base: LocalExecutable,
    attributes: Attributes,
    body: Body,
}

/// The VM never sees these executables, so nothing asks them about their functions.
static VTABLE: LocalVtable = LocalVtable {
    base: iree_hal_executable_vtable_t {
        destroy: Some(destroy::<Executable, _>),
        function_count: None,
        function_info: None,
        function_parameters: None,
        lookup_function_by_name: None,
        lookup_global_by_name: None,
    },
    issue_call,
};

fn allocate(attributes: Attributes, body: Body) -> *mut Executable {
    // SAFETY: the base is plain data, which IREE then fills in, with one reference.
    unsafe {
        let executable = Box::into_raw(Box::new(Executable { base: mem::zeroed(), attributes, body }));
        iree_hal_local_executable_initialize(&VTABLE, heap(), executable.cast());
        executable
    }
}

/// An executable of one function, which gets the start of each of its bindings.
pub fn from_function(binding_count: usize, function: HostFunction) -> Handle<iree_hal_executable_t> {
    let attributes = Attributes {
        binding_count: binding_count as u8,
        workgroup_size_xy: [1; 2],
        workgroup_size_z: 1,
        ..Default::default()
    };
    let executable = allocate(attributes, Body::Host(function));
    // SAFETY: the executable is new, and its attributes live as long as it does.
    unsafe {
        ((*executable).base.attributes, (*executable).base.function_count) = (&raw const (*executable).attributes, 1);
        Handle::adopt(executable.cast())
    }
}

/// `compiled`, without the flush-to-zero mode in which IREE runs it.
///
/// # Safety
/// `compiled` must be a live executable of a CPU device.
pub unsafe fn without_flushing(compiled: *mut iree_hal_executable_t) -> Handle<iree_hal_executable_t> {
    // SAFETY: the new executable retains `compiled`, whose attributes it shares.
    unsafe {
        iree_hal_executable_retain(compiled);
        let executable = allocate(Attributes::default(), Body::KeepingSubnormals(Handle::adopt(compiled)));
        let compiled = &*compiled.cast::<LocalExecutable>();
        ((*executable).base.attributes, (*executable).base.function_count) =
            (compiled.attributes, compiled.function_count);
        Handle::adopt(executable.cast())
    }
}

unsafe extern "C" fn issue_call(
    executable: *mut LocalExecutable,
    function: usize,
    dispatch: *const DispatchState,
    workgroup: *const c_void,
    worker: u32,
) -> iree_status_t {
    // SAFETY: the vtable contract.
    guarded(|| unsafe {
        match &(*executable.cast::<Executable>()).body {
            Body::Host(function) => function(slice_of((*dispatch).bindings, (*dispatch).binding_count.into())),
            Body::KeepingSubnormals(compiled) => check(keeping_subnormals(|| {
                iree_hal_local_executable_issue_call(compiled.raw().cast(), function, dispatch, workgroup, worker)
            })),
        }
    })
}

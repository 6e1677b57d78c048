//! Serves the kernels to compiled code, as IREE's executable imports.

use super::{
    handle::{Handle, counted},
    private::*,
    status::{check, guarded, heap, slice_of},
};
use crate::error::{Error, Result};
use eerie_sys::runtime::*;
use kernels::{Bound, Share};
use manifest::{KernelCall, TensorType};
use std::{
    collections::BTreeMap,
    ffi::{CStr, c_char, c_int, c_void},
    panic::catch_unwind,
    ptr, slice,
    sync::{Mutex, PoisonError},
};

counted!(iree_hal_executable_plugin_manager_t => iree_hal_executable_plugin_manager_release);

pub fn manager() -> Result<Handle<iree_hal_executable_plugin_manager_t>> {
    let provider = iree_hal_executable_import_provider_t { self_: ptr::null_mut(), resolve: Some(resolve) };
    // SAFETY: the manager has room for the provider, which has no state.
    unsafe {
        let manager = Handle::create(|out| iree_hal_executable_plugin_manager_create(1, heap(), out))?;
        check(iree_hal_executable_plugin_manager_register_provider(manager.raw(), provider)).map(|()| manager)
    }
}

/// Nothing says when an executable has gone, so calls are kept. Their names have no sizes, so they are few.
fn intern(name: &str) -> Option<&'static KernelCall> {
    static CALLS: Mutex<BTreeMap<String, &KernelCall>> = Mutex::new(BTreeMap::new());
    let mut calls = CALLS.lock().unwrap_or_else(PoisonError::into_inner);
    if !calls.contains_key(name) {
        calls.insert(name.into(), Box::leak(Box::new(KernelCall::from_import_name(name)?)));
    }
    Some(calls[name])
}

unsafe extern "C" fn resolve(
    _: *mut c_void,
    count: usize,
    names: *const *const c_char,
    functions: *mut *mut c_void,
    contexts: *mut *mut c_void,
    _: *mut iree_hal_executable_import_resolution_t,
) -> iree_status_t {
    // SAFETY: IREE passes `count` names, and room for as many functions and contexts.
    guarded(|| unsafe {
        for (index, name) in slice_of(names, count).iter().enumerate() {
            let name = CStr::from_ptr(*name).to_string_lossy();
            let call =
                intern(&name).ok_or_else(|| Error::Module(format!("it imports {name}, which is no kernel of ours")))?;
            (*functions.add(index), *contexts.add(index)) = (run as *mut c_void, ptr::from_ref(call).cast_mut().cast());
        }
        Ok(())
    })
}

/// Anything but 0 fails the dispatch.
unsafe extern "C" fn run(words: *const usize, call: *const KernelCall, _: *mut c_void) -> c_int {
    // SAFETY: the plugin generated the words from this call, and `resolve` paired the two.
    catch_unwind(|| unsafe { run_workgroup(&*call, words) }).is_err().into()
}

/// # Safety
/// `words` must be as [`KernelCall`] describes, for tensors that the dispatch has bound.
unsafe fn run_workgroup(call: &KernelCall, words: *const usize) {
    let tensors = || call.operands.iter().chain(&call.results);
    // SAFETY: guaranteed by the caller.
    let words = unsafe { slice::from_raw_parts(words, 2 + tensors().map(|it| 2 + it.shape.len()).sum::<usize>()) };
    let (share, mut rest) = (Share { index: words[0], count: words[1] }, &words[2..]);
    let bind = |tensor: &TensorType| {
        let own = rest.split_off(..2 + tensor.shape.len()).expect("the words were counted");
        Bound { start: own[0] + own[1], shape: &own[2..] }
    };
    // SAFETY: guaranteed by the caller. Each workgroup has a share of its own.
    unsafe { kernels::run(call, &Vec::from_iter(tensors().map(bind)), share) }
}

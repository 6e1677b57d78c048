//! How a closure becomes one of PJRT's functions, and its failure one of PJRT's errors.

use crate::sys::*;
use engine::{Kind, Result, failure};
use std::{
    ffi::c_void,
    mem,
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::Arc,
};

pub type Untyped = extern "C" fn(*mut c_void) -> *mut PJRT_Error;

/// What a `PJRT_Error` points to.
struct Error {
    code: PJRT_Error_Code,
    message: Arc<str>,
}

fn raw(code: PJRT_Error_Code, message: Arc<str>) -> *mut PJRT_Error {
    Box::into_raw(Box::new(Error { code, message })).cast()
}

/// Null for a success. jaxlib destroys the others.
pub fn raw_outcome(outcome: Result) -> *mut PJRT_Error {
    let Err(failure) = outcome else { return ptr::null_mut() };
    let code = match failure.kind {
        Kind::OutOfMemory => PJRT_Error_Code_RESOURCE_EXHAUSTED,
        Kind::Invalid => PJRT_Error_Code_INVALID_ARGUMENT,
        Kind::Interrupted => PJRT_Error_Code_CANCELLED,
        Kind::Foreign(code @ PJRT_Error_Code_CANCELLED..=PJRT_Error_Code_UNAUTHENTICATED) => code,
        Kind::Failed | Kind::Foreign(_) => PJRT_Error_Code_ABORTED,
    };
    raw(code, failure.message)
}

pub extern "C" fn unimplemented(_: *mut c_void) -> *mut PJRT_Error {
    raw(PJRT_Error_Code_UNIMPLEMENTED, "the iree_collectives backend does not support this".into())
}

/// `F` must capture nothing.
pub fn entry<A, F: Fn(&mut A) -> Result + Copy>(_: F) -> Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error> {
    unsafe extern "C" fn call<A, F: Fn(&mut A) -> Result + Copy>(arguments: *mut A) -> *mut PJRT_Error {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: `F` has no bytes, and one of it was given. The caller lends its arguments.
        let (function, arguments) = unsafe { (mem::zeroed::<F>(), &mut *arguments) };
        let outcome = catch_unwind(AssertUnwindSafe(|| function(arguments)));
        let outcome = outcome.unwrap_or_else(|_| Err(failure("the iree_collectives backend panicked")));
        raw_outcome(outcome.inspect_err(|failure| failure.note_raised()))
    }
    Some(call::<A, F>)
}

/// As [`entry`], for a function that cannot fail.
pub fn query<A, F: Fn(&mut A) + Copy>(function: F) -> Option<unsafe extern "C" fn(*mut A) -> *mut PJRT_Error> {
    entry(move |arguments| {
        function(arguments);
        Ok(())
    })
}

pub fn serve_errors(api: &mut PJRT_Api) {
    unsafe extern "C" fn destroy(arguments: *mut PJRT_Error_Destroy_Args) {
        // SAFETY: the error is null or from `raw`, and this is its last use.
        drop(unsafe { ptr::NonNull::new((*arguments).error).map(|it| Box::from_raw(it.cast::<Error>().as_ptr())) });
    }
    unsafe extern "C" fn describe(arguments: *mut PJRT_Error_Message_Args) {
        // SAFETY: the caller lends its arguments, and an error from `raw`.
        let (arguments, error) = unsafe { (&mut *arguments, &*(*arguments).error.cast::<Error>()) };
        (arguments.message, arguments.message_size) = (error.message.as_ptr().cast(), error.message.len());
    }
    api.PJRT_Error_Destroy = Some(destroy);
    api.PJRT_Error_Message = Some(describe);
    api.PJRT_Error_GetCode = query(|it: &mut PJRT_Error_GetCode_Args| {
        // SAFETY: the error is from `raw`.
        it.code = unsafe { &*it.error.cast::<Error>() }.code;
    });
}

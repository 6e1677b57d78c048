//! What `XLA_FFI_Error` and `XLA_FFI_Future` point to.

use std::{
    ffi::{CString, c_void},
    fmt, ptr,
    sync::{Arc, OnceLock},
};

pub const UNKNOWN: u32 = 2;
pub const UNIMPLEMENTED: u32 = 12;
pub const RESOURCE_EXHAUSTED: u32 = 8;

#[derive(Clone, Debug)]
pub struct Error {
    /// As gRPC, XLA and PJRT all number them.
    pub code: u32,
    pub(crate) message: CString,
}

/// The handler and its caller each have a count of it.
pub type Future = OnceLock<Result<(), Error>>;

impl Error {
    pub(crate) fn new(code: u32, message: impl Into<Vec<u8>>) -> Self {
        Self { code, message: CString::new(message).unwrap_or_default() }
    }

    /// Null for a success.
    pub(crate) fn give(outcome: Result<(), Self>) -> *mut c_void {
        outcome.map_or_else(|error| Box::into_raw(Box::new(error)).cast(), |()| ptr::null_mut())
    }

    /// # Safety
    /// This must be the last use of what [`Self::give`] gave.
    pub(crate) unsafe fn take(raw: *mut c_void) -> Result<(), Self> {
        // SAFETY: guaranteed by the caller.
        if raw.is_null() { Ok(()) } else { Err(*unsafe { Box::from_raw(raw.cast()) }) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message.to_string_lossy())
    }
}

impl std::error::Error for Error {}

pub fn new_future() -> *const c_void {
    let future = Arc::<Future>::default();
    std::mem::forget(future.clone());
    Arc::into_raw(future).cast()
}

/// # Safety
/// It must be from [`new_future`], which allows one call of this,
pub unsafe fn settle(future: *const c_void, outcome: Result<(), Error>) {
    // SAFETY: guaranteed by the caller.
    let _ = unsafe { Arc::from_raw(future.cast::<Future>()) }.set(outcome);
}

/// # Safety
/// and one of this.
pub unsafe fn wait(future: *const c_void) -> Result<(), Error> {
    // SAFETY: guaranteed by the caller.
    unsafe { Arc::from_raw(future.cast::<Future>()) }.wait().clone()
}

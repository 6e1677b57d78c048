//! Runs a module's own executables with its own treatment of subnormals, or under a stopwatch.

use super::{
    executable,
    handle::Handle,
    private::*,
    status::{check, slice_of},
};
use crate::computations::{Computation, Cost, Log};
use collectives::lock;
use cpu::{flushing_subnormals, keeping_subnormals};
use eerie_sys::runtime::*;
use std::{
    ffi::CStr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::AcqRel},
    },
    time::Instant,
};

#[derive(Clone)]
pub struct Treatment {
    pub keeps_subnormals: bool,
    pub log: Option<Arc<Log>>,
}

/// Times a dispatch from its first workgroup's start to its last one's end.
struct Stopwatch {
    log: Arc<Log>,
    index: usize,
    begun: AtomicU64,
    ended: AtomicU64,
    start: Mutex<Instant>,
}

impl Stopwatch {
    fn time<T>(&self, workgroups: u64, workgroup: impl FnOnce() -> T) -> T {
        if self.begun.fetch_add(1, AcqRel).is_multiple_of(workgroups) {
            *lock(&self.start) = Instant::now();
        }
        let value = workgroup();
        if (self.ended.fetch_add(1, AcqRel) + 1).is_multiple_of(workgroups) {
            let start = *lock(&self.start);
            self.log.record(self.index, start, Cost { time: start.elapsed(), ..Cost::default() }, false, 1);
        }
        value
    }
}

impl Treatment {
    pub const NONE: Self = Self { keeps_subnormals: false, log: None };

    /// What to dispatch in place of `compiled`, if anything.
    ///
    /// # Safety
    /// `compiled` must be a live executable of a CPU device.
    pub unsafe fn apply(
        &self,
        compiled: *mut iree_hal_executable_t,
        function: iree_hal_executable_function_t,
    ) -> Option<Handle<iree_hal_executable_t>> {
        let (keeps_subnormals, ordinal) = (self.keeps_subnormals, function.value as usize);
        (keeps_subnormals || cpu::IREE_FLUSHES_F16 || self.log.is_some()).then_some(())?;
        let stopwatch = self.log.clone().and_then(|log| {
            // SAFETY: guaranteed by the caller.
            let described = || unsafe { describe(compiled, ordinal) }.unwrap_or((format!("dispatch {ordinal}"), None));
            let described = || Some(described()).map(|(name, location)| Computation::new(name, location));
            let index = log.index_of([compiled.addr(), ordinal], described)?;
            Some(Stopwatch { log, index, begun: 0.into(), ended: 0.into(), start: Instant::now().into() })
        });
        let around = move |workgroups: u64, call: &dyn Fn() -> iree_status_t| {
            let call = || if keeps_subnormals { keeping_subnormals(call) } else { flushing_subnormals(call) };
            // SAFETY: the status is IREE's, and new.
            unsafe { check(stopwatch.as_ref().map_or_else(call, |it| it.time(workgroups, call))) }
        };
        // SAFETY: guaranteed by the caller.
        Some(unsafe { executable::around(compiled, Box::new(around)) })
    }
}

/// The name and the source line of a function. Only the embedded ELF loader, which is the default, keeps those.
///
/// # Safety
/// `compiled` must be a live executable of a CPU device.
unsafe fn describe(compiled: *mut iree_hal_executable_t, ordinal: usize) -> Option<(String, Option<String>)> {
    let elf = compiled.cast::<iree_hal_elf_executable_t>();
    // SAFETY: every loader's executable is long enough to have these fields, and only one of this loader's has its
    // attributes in the range that they give. Each of a library's tables is null, or has an entry for each function.
    unsafe {
        let offset = (*elf).base.dispatch_attrs.addr().checked_sub((*elf).module.vaddr_base.addr())?;
        (offset < (*elf).module.vaddr_size && (*elf).module.vaddr_size < u32::MAX as usize).then_some(())?;
        let exports = &(*(*elf).library.v0).exports;
        (ordinal < exports.count as usize && !exports.names.is_null()).then_some(())?;
        let location = (!exports.source_locations.is_null()).then(|| &*exports.source_locations.add(ordinal));
        let location = location.filter(|it| it.line > 0).map(|it| {
            format!("{}:{}", String::from_utf8_lossy(slice_of(it.path.cast(), it.path_length as usize)), it.line)
        });
        Some((CStr::from_ptr(*exports.names.add(ordinal)).to_string_lossy().into(), location))
    }
}

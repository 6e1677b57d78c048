//! The C interface of `runtime-hal/gcl/bridge.h`, loaded at run time.

use super::plan::{Links, Program};
use crate::{
    model::{Error, Result, Setting},
    system::companion,
};
use std::{
    ffi::{CStr, c_char, c_void},
    ops::Range,
    ptr,
};

const LIBRARY: &str = "libiree_collectives_gcl.so";

/// Null for success, and otherwise a message that lasts until the thread's next call.
type Outcome = *const c_char;

#[repr(C)]
struct Api {
    open: unsafe extern "C" fn(
        replicas: u32,
        first_local: u32,
        local: u32,
        device: *mut *mut c_void,
        links: *mut RawLinks,
    ) -> Outcome,
    compile: unsafe extern "C" fn(device: *mut c_void, programs: *const RawProgram, count: usize) -> Outcome,
    load: unsafe extern "C" fn(device: *mut c_void, program: usize) -> Outcome,
    run: unsafe extern "C" fn(
        device: *mut c_void,
        program: usize,
        inputs: *const *const u8,
        outputs: *const *mut u8,
    ) -> Outcome,
    close: unsafe extern "C" fn(device: *mut c_void),
}

#[repr(C)]
struct RawProgram {
    kind: u8,
    reducer: u8,
    scalar: u8,
    is_orthogonal: u8,
    group_size: u32,
    group_stride: u32,
    count: u64,
}

#[derive(Default)]
#[repr(C)]
struct RawLinks {
    domain_size: u32,
    is_torus: u8,
}

/// An attached device, and the programs compiled for it.
pub struct Bridge {
    api: &'static Api,
    device: *mut c_void,
    pub links: Links,
    local_replicas: usize,
    programs: Vec<Program>,
}

// SAFETY: the bridge may be called from any thread, one at a time.
unsafe impl Send for Bridge {}

fn unavailable(reason: &str) -> Error {
    Error::System(format!(
        "the gcl backend needs Graphcore's Poplar SDK and a device, but {reason}; \
         source the SDK's enable script and run `make gcl` to build the bridge"
    ))
}

fn message(outcome: Outcome) -> Option<String> {
    // SAFETY: a non-null outcome is a C string.
    (!outcome.is_null()).then(|| unsafe { CStr::from_ptr(outcome) }.to_string_lossy().into_owned())
}

fn checked(outcome: Outcome) -> Result<()> {
    message(outcome).map_or(Ok(()), |message| Err(Error::System(format!("GCL failed: {message}"))))
}

impl Bridge {
    pub fn open(replicas: usize, local: Range<usize>) -> Result<Self> {
        let path = Setting("GCL_BRIDGE").text().or_else(|| companion::find(LIBRARY).map(Into::into));
        let path = path.ok_or_else(|| unavailable(&format!("{LIBRARY} is not installed")))?;
        // SAFETY: the entry point's name fixes its type and the layout of its static table.
        let entry_point =
            unsafe { companion::load::<extern "C" fn() -> &'static Api>(&path, c"iree_collectives_gcl_v2") };
        let api = entry_point.map_err(|error| unavailable(&format!("the bridge cannot be loaded ({error})")))?();
        let (mut device, mut links) = (ptr::null_mut(), RawLinks::default());
        // SAFETY: `device` and `links` are writable.
        let outcome =
            unsafe { (api.open)(replicas as u32, local.start as u32, local.len() as u32, &mut device, &mut links) };
        let links = Links { replicas, domain_size: links.domain_size as usize, is_torus: links.is_torus != 0 };
        match message(outcome) {
            Some(reason) => Err(unavailable(&reason)),
            None => Ok(Self { api, device, links, local_replicas: local.len(), programs: Vec::new() }),
        }
    }

    /// Builds one engine from those of `programs` that are new.
    pub fn compile(&mut self, programs: impl IntoIterator<Item = Program>) -> Result<()> {
        let known = self.programs.len();
        for program in programs {
            if !self.programs.contains(&program) {
                self.programs.push(program);
            }
        }
        let raw = |program: &Program| RawProgram {
            kind: program.kind as u8,
            reducer: program.reducer.map_or(0, |reducer| reducer as u8),
            scalar: program.scalar as u8,
            is_orthogonal: self.links.are_orthogonal(program.groups).into(),
            group_size: program.groups.size() as u32,
            group_stride: program.groups.stride() as u32,
            count: program.count as u64,
        };
        let new: Vec<RawProgram> = self.programs[known..].iter().map(raw).collect();
        if new.is_empty() {
            return Ok(());
        }
        // SAFETY: the device is open, and the list is copied.
        checked(unsafe { (self.api.compile)(self.device, new.as_ptr(), new.len()) })
    }

    /// Puts `program` on the device, compiling it first if it is new. Gives its number.
    pub fn load(&mut self, program: &Program) -> Result<usize> {
        self.compile([*program])?;
        let index = self.programs.iter().position(|known| known == program).expect("it was just compiled");
        // SAFETY: the device is open, and has that program.
        checked(unsafe { (self.api.load)(self.device, index) }).map(|()| index)
    }

    /// Runs `program`, with a buffer of each kind per local replica.
    pub fn run(&mut self, program: &Program, inputs: &[Vec<u8>], outputs: &mut [Vec<u8>]) -> Result<()> {
        let index = self.load(program)?;
        assert!(inputs.len() == self.local_replicas && inputs.iter().all(|input| input.len() == program.input_bytes()));
        assert!(outputs.len() == self.local_replicas);
        outputs.iter_mut().for_each(|output| output.resize(program.output_bytes(), 0));
        let inputs: Vec<_> = inputs.iter().map(|input| input.as_ptr()).collect();
        let outputs: Vec<_> = outputs.iter_mut().map(|output| output.as_mut_ptr()).collect();
        // SAFETY: there is a buffer of the right length for every local replica.
        checked(unsafe { (self.api.run)(self.device, index, inputs.as_ptr(), outputs.as_ptr()) })
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        // SAFETY: the device is open, and this is its last use.
        unsafe { (self.api.close)(self.device) }
    }
}

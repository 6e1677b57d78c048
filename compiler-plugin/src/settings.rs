//! What the compiler's flags come to, which a pass on the input cannot see. So IREE is asked: a session of its own,
//! with the same flags, takes a tiny module as far as having targets and final element types.

use crate::{
    ir::{Op, Result},
    targets::Targets,
};
use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr, slice,
    sync::OnceLock,
};

/// On the tiny module, which our passes leave alone.
pub const PROBE_ATTRIBUTE: &str = "collectives.probe";
const CHANGEABLE_TYPES: [&str; 5] = ["i64", "f64", "f32", "f16", "bf16"];

pub struct Settings {
    pub targets: Targets,
    /// The element types that IREE has been told to demote or promote.
    pub changed_types: Vec<&'static str>,
}

type Handle = *mut c_void;

// IREE's embedding API.
unsafe extern "C" {
    fn ireeCompilerSessionCreate() -> Handle;
    fn ireeCompilerSessionDestroy(session: Handle);
    fn ireeCompilerSourceWrapBuffer(
        session: Handle,
        name: *const c_char,
        text: *const u8,
        length: usize,
        ends_in_zero: bool,
        source: *mut Handle,
    ) -> Handle;
    fn ireeCompilerSourceDestroy(source: Handle);
    fn ireeCompilerInvocationCreate(session: Handle) -> Handle;
    fn ireeCompilerInvocationDestroy(invocation: Handle);
    fn ireeCompilerInvocationEnableConsoleDiagnostics(invocation: Handle);
    fn ireeCompilerInvocationParseSource(invocation: Handle, source: Handle) -> bool;
    fn ireeCompilerInvocationSetCompileToPhase(invocation: Handle, phase: *const c_char);
    fn ireeCompilerInvocationPipeline(invocation: Handle, pipeline: c_int) -> bool;
    fn ireeCompilerInvocationOutputIR(invocation: Handle, output: Handle) -> Handle;
    fn ireeCompilerOutputOpenMembuffer(output: *mut Handle) -> Handle;
    fn ireeCompilerOutputMapMemory(output: Handle, contents: *mut *mut u8, length: *mut u64) -> Handle;
    fn ireeCompilerOutputDestroy(output: Handle);
}

impl Settings {
    pub fn get(module: Op) -> Result<&'static Self> {
        static SETTINGS: OnceLock<Option<Settings>> = OnceLock::new();
        SETTINGS.get_or_init(Self::probe).as_ref().ok_or_else(|| module.error("cannot be compiled with these flags"))
    }

    fn probe() -> Option<Self> {
        let tensor = |(index, element): (usize, &&str)| format!("tensor<{}x{element}>", index + 2);
        let tensors = Vec::from_iter(CHANGEABLE_TYPES.iter().enumerate().map(tensor));
        let parameters =
            Vec::from_iter(tensors.iter().enumerate().map(|(index, it)| format!("%a{index}: {it}"))).join(", ");
        let source = format!(
            "module attributes {{{PROBE_ATTRIBUTE}}} {{ util.func public @probe({parameters}) attributes {{iree.abi.stub}} {{ util.return }} }}\0"
        );
        let text = compile_to(c"preprocessing", &source)?;
        let changed = CHANGEABLE_TYPES.into_iter().zip(&tensors).filter(|(_, tensor)| !text.contains(*tensor));
        Some(Self {
            changed_types: changed.map(|(element, _)| element).collect(),
            targets: Targets::described_in(text),
        })
    }
}

/// `source` ends in a zero.
fn compile_to(phase: &CStr, source: &str) -> Option<String> {
    const STANDARD_PIPELINE: c_int = 0;
    let (mut buffer, mut output, mut start, mut length) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), 0);
    // SAFETY: each object is used as the API says, and destroyed before what it was made from. An error is not null.
    unsafe {
        let session = ireeCompilerSessionCreate();
        let invocation = ireeCompilerInvocationCreate(session);
        ireeCompilerInvocationEnableConsoleDiagnostics(invocation);
        ireeCompilerInvocationSetCompileToPhase(invocation, phase.as_ptr());
        let succeeds = ireeCompilerOutputOpenMembuffer(&mut output).is_null()
            && ireeCompilerSourceWrapBuffer(
                session,
                c"flags".as_ptr(),
                source.as_ptr(),
                source.len(),
                true,
                &mut buffer,
            )
            .is_null()
            && ireeCompilerInvocationParseSource(invocation, buffer)
            && ireeCompilerInvocationPipeline(invocation, STANDARD_PIPELINE)
            && ireeCompilerInvocationOutputIR(invocation, output).is_null()
            && ireeCompilerOutputMapMemory(output, &mut start, &mut length).is_null();
        let text =
            succeeds.then(|| String::from_utf8_lossy(slice::from_raw_parts(start, length as usize)).into_owned());
        ireeCompilerInvocationDestroy(invocation);
        ireeCompilerOutputDestroy(output);
        ireeCompilerSourceDestroy(buffer);
        ireeCompilerSessionDestroy(session);
        text
    }
}

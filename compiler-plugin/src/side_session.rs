//! Compiles something else in the middle of a pass, in a session that has the process's flags.

use std::{
    ffi::{CStr, c_char, c_int, c_void},
    ptr, slice,
};

pub enum Goal {
    /// The module after this phase of IREE's pipeline.
    Text(&'static CStr),
    /// Of a `vm.module`, as it is.
    Vmfb,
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
    fn ireeCompilerInvocationOutputVMBytecode(invocation: Handle, output: Handle) -> Handle;
    fn ireeCompilerOutputOpenMembuffer(output: *mut Handle) -> Handle;
    fn ireeCompilerOutputMapMemory(output: Handle, contents: *mut *mut u8, length: *mut u64) -> Handle;
    fn ireeCompilerOutputDestroy(output: Handle);
}

/// `source` is MLIR's bytecode, or its text with a zero at the end.
pub fn compile(source: &[u8], goal: Goal) -> Option<Vec<u8>> {
    const STANDARD_PIPELINE: c_int = 0;
    let (mut buffer, mut output, mut start, mut length) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), 0);
    let is_text = matches!(goal, Goal::Text(_));
    // SAFETY: each object is used as the API says, and destroyed before what it was made from. An error is not null.
    unsafe {
        let session = ireeCompilerSessionCreate();
        let invocation = ireeCompilerInvocationCreate(session);
        ireeCompilerInvocationEnableConsoleDiagnostics(invocation);
        let succeeds = ireeCompilerOutputOpenMembuffer(&mut output).is_null()
            && ireeCompilerSourceWrapBuffer(
                session,
                c"flags".as_ptr(),
                source.as_ptr(),
                source.len(),
                is_text,
                &mut buffer,
            )
            .is_null()
            && ireeCompilerInvocationParseSource(invocation, buffer)
            && match goal {
                Goal::Text(phase) => {
                    ireeCompilerInvocationSetCompileToPhase(invocation, phase.as_ptr());
                    ireeCompilerInvocationPipeline(invocation, STANDARD_PIPELINE)
                        && ireeCompilerInvocationOutputIR(invocation, output).is_null()
                }
                Goal::Vmfb => ireeCompilerInvocationOutputVMBytecode(invocation, output).is_null(),
            }
            && ireeCompilerOutputMapMemory(output, &mut start, &mut length).is_null();
        let bytes = succeeds.then(|| slice::from_raw_parts(start, length as usize).to_vec());
        ireeCompilerInvocationDestroy(invocation);
        ireeCompilerOutputDestroy(output);
        ireeCompilerSourceDestroy(buffer);
        ireeCompilerSessionDestroy(session);
        bytes
    }
}

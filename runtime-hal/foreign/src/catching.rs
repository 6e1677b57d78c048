//! Calls a handler inside C++'s `try`, as XLA does. Rust has no way to say that, and aborts at a foreign exception.
//!
//! The assembly is a function with one call, and the Itanium ABI's table for `catch (std::exception&)` and
//! `catch (...)` round it.

use crate::{
    outcome::{Error, UNKNOWN},
    sys::{Frame, Handler, Versioned},
};
use std::{
    arch::global_asm,
    ffi::{CStr, c_char, c_void},
};

#[repr(C)]
struct Ending {
    /// What the handler has returned, or the unwinder's record of what it has thrown.
    value: *mut c_void,
    /// The number of the clause that has caught it.
    clause: usize,
}

const RETURNED: usize = 0;
const STANDARD_EXCEPTION: usize = 1;

#[repr(C)]
struct StandardException {
    methods: *const ExceptionMethods,
}

#[repr(C)]
struct ExceptionMethods {
    destructors: [usize; 2],
    what: unsafe extern "C" fn(*const StandardException) -> *const c_char,
}

global_asm!(
    ".pushsection .text.iree_collectives_try, \"ax\", @progbits",
    ".p2align 2",
    ".globl iree_collectives_try",
    ".hidden iree_collectives_try",
    ".type iree_collectives_try, @function",
    "iree_collectives_try:",
    ".cfi_startproc",
    ".cfi_personality 0x9b, .Ltry_personality",
    ".cfi_lsda 0x1b, .Ltry_table",
    // The unwinder comes to this label too, with its record and the clause in the registers of an `Ending`.
    cpu::call_with_landing_pad!(".Ltry_landing"),
    ".cfi_endproc",
    ".size iree_collectives_try, . - iree_collectives_try",
    ".popsection",
    ".pushsection .gcc_except_table.iree_collectives_try, \"a\", @progbits",
    ".p2align 2",
    ".Ltry_table:",
    // Landing pads count from the function's start, and types are indirect 32-bit offsets.
    ".byte 0xff, 0x9b",
    ".uleb128 .Ltry_types_end - .Ltry_sites_header",
    ".Ltry_sites_header:",
    // Four bytes of call sites, in ULEB128. The one is all up to the landing pad, and has the first action.
    ".byte 1, 4",
    ".uleb128 0, .Ltry_landing - iree_collectives_try, .Ltry_landing - iree_collectives_try, 1",
    // The actions: clause 1, and then clause 2.
    ".byte 1, 1, 2, 0",
    ".p2align 2",
    // The clauses' types, from the last.
    ".long 0",
    ".long .Ltry_standard_exception - .",
    ".Ltry_types_end:",
    ".popsection",
    ".pushsection .data.rel.ro.iree_collectives_try, \"aw\", @progbits",
    ".p2align 3",
    ".Ltry_personality: .quad __gxx_personality_v0",
    ".Ltry_standard_exception: .quad _ZTISt9exception",
    ".popsection",
);

#[link(name = "stdc++")]
unsafe extern "C" {
    fn iree_collectives_try(frame: *mut Versioned<Frame>, handler: Handler) -> Ending;
    fn __cxa_begin_catch(record: *mut c_void) -> *const StandardException;
    fn __cxa_end_catch();
}

/// # Safety
/// As for calling `handler` with `frame`.
pub unsafe fn call(handler: Handler, frame: &mut Versioned<Frame>) -> Result<(), Error> {
    // SAFETY: guaranteed by the caller. An exception lasts from the beginning of its catch to the end.
    unsafe {
        let Ending { value, clause } = iree_collectives_try(frame, handler);
        if clause == RETURNED {
            return Error::take(value);
        }
        let exception = __cxa_begin_catch(value);
        let text = match clause {
            STANDARD_EXCEPTION => CStr::from_ptr(((*(*exception).methods).what)(exception)),
            _ => c"it is no std::exception",
        };
        let error = Error::new(UNKNOWN, format!("a foreign call threw an exception: {}", text.to_string_lossy()));
        __cxa_end_catch();
        Err(error)
    }
}

//! A native module's machine code, loaded by IREE's ELF loader, and its constants.

use super::{
    handle::Handle,
    private::*,
    program::{Program, instance},
    status::{check, heap},
};
use crate::error::{Error, Result};
use eerie_sys::runtime::*;
use manifest::native::{CODE, CONSTANTS};
use std::{ffi::CString, mem, ptr};

type Function = unsafe extern "C" fn(slots: *mut usize) -> i32;

/// It must not outlive its [`Program`], which has the constants.
pub struct Code {
    elf: Box<iree_elf_module_t>,
    functions: Vec<Function>,
    constants: *const u8,
    /// Of the code and the constants.
    pub bytes: usize,
}

// SAFETY: nothing changes it once it is loaded.
unsafe impl Send for Code {}
// SAFETY: as above.
unsafe impl Sync for Code {}

impl Code {
    pub fn load(program: &Program, functions: usize) -> Result<Self> {
        let (exports, instance) = (program.exports()?, instance()?);
        // SAFETY: the buffers are the archive's own bytes. The loader copies the code, and cleans up if it fails.
        unsafe {
            let context = Handle::create(|out| {
                iree_vm_context_create_with_modules(instance, 0, 1, &mut program.0.raw(), heap(), out)
            })?;
            let [code, constants] = [CODE, CONSTANTS].map(|name| {
                let missing = || Error::Module(format!("it lacks {name}"));
                let function =
                    program.function(exports.iter().find(|export| export.name == name).ok_or_else(missing)?.ordinal)?;
                let results = Handle::create(|out| iree_vm_list_create(mem::zeroed(), 1, heap(), out))?;
                check(iree_vm_invoke(context.raw(), function, 0, ptr::null(), ptr::null(), results.raw(), heap()))?;
                let mut buffer = mem::zeroed();
                check(iree_vm_list_get_ref_assign(results.raw(), 0, &mut buffer))?;
                buffer.ptr.cast::<iree_vm_buffer_t>().as_ref().map(|buffer| buffer.data).ok_or_else(missing)
            });
            let (code, constants, mut elf): (_, _, Box<iree_elf_module_t>) =
                (code?, constants?, Box::new(mem::zeroed()));
            let (bytes, constants) = (code.data_length + constants.data_length, constants.data);
            let code = iree_const_byte_span_t { data: code.data, data_length: code.data_length };
            check(iree_elf_module_initialize_from_memory(code, ptr::null(), heap(), &mut *elf))?;
            let mut loaded = Self { elf, functions: Vec::new(), constants, bytes };
            for number in 0..functions {
                let (name, mut address) =
                    (CString::new(format!("function_{number}")).expect("it has no zero"), ptr::null_mut());
                check(iree_elf_module_lookup_export(&mut *loaded.elf, name.as_ptr(), &mut address))?;
                loaded.functions.push(mem::transmute::<*mut std::ffi::c_void, Function>(address));
            }
            Ok(loaded)
        }
    }

    pub fn function(&self, number: usize) -> Function {
        self.functions[number]
    }

    pub fn constants(&self) -> *const u8 {
        self.constants
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: it was loaded, and whoever calls it holds the module.
        unsafe { iree_elf_module_deinitialize(&mut *self.elf) }
    }
}

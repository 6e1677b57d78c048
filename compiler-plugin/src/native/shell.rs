//! The VM module that holds native code, its constants and its manifest.

use crate::{
    ir::{Op, Result},
    side_session::{self, Goal},
    stored_manifest,
};
use manifest::{
    Stored,
    native::{CODE, CONSTANTS},
};
use std::io::{self, Write};

/// The launcher sets this when all that it wants is a vmfb, on standard output.
const SHORTCUT_VARIABLE: &str = "IREE_COLLECTIVES_VMFB_TO_STDOUT";

/// `buffers` are the code and the constants. IREE's later passes leave such a module as it is.
pub fn replace_contents(module: Op, stored: &Stored, buffers: [&[u8]; 2]) -> Result {
    module.blocks()[0].ops().into_iter().for_each(Op::discard);
    let function = |name: &str| {
        format!(
            "vm.rodata private @{name}_bytes <alignment = 64> dense<0> : tensor<1xi8>
             vm.func private @{name}() -> !vm.buffer {{
               %bytes = vm.const.ref.rodata @{name}_bytes : !vm.buffer
               vm.return %bytes : !vm.buffer
             }}
             vm.export @{name}\n"
        )
    };
    module.prepend_source(&format!("vm.module public @module {{ {} }}", [CODE, CONSTANTS].map(function).concat()))?;
    module.find_all("vm.rodata").into_iter().zip(buffers).for_each(|(data, bytes)| data.set_bytes("value", bytes));
    module.set_flag("vm.toplevel");
    stored_manifest::hand_over(module, module.blocks()[0].ops()[0], stored);
    Ok(())
}

/// Those later passes would take longer than all that a small program has needed so far.
pub fn deliver_if_asked(module: Op) -> Result {
    if std::env::var_os(SHORTCUT_VARIABLE).is_none() {
        return Ok(());
    }
    let vmfb = side_session::compile(&module.bytecode(), Goal::Vmfb).ok_or_else(|| module.bug())?;
    let written = io::stdout().write_all(&vmfb).and_then(|()| io::stdout().flush());
    written.map_err(|error| module.error(format!("cannot be written: {error}")))?;
    // SAFETY: this ends the process without running destructors under IREE's threads.
    unsafe { libc::_exit(0) }
}

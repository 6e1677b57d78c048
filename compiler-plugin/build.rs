//! Links melior to the MLIR inside `libIREECompiler.so`, so that a process has only one MLIR.

use std::{env, fs, path::PathBuf, process::Command};

const LOCATE: &str = "import importlib.util as u; print(u.find_spec('iree.compiler').submodule_search_locations[0])";

/// The folder of `iree.compiler`. A build for another architecture names it, since that one's Python cannot run.
fn compiler_package() -> String {
    if let Ok(folder) = env::var("IREE_COMPILER_PACKAGE") {
        return folder;
    }
    let checkout_python = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../.venv/bin/python");
    let python = env::var_os("IREE_PYTHON").map_or_else(checkout_python, PathBuf::from);
    let output = Command::new(&python).args(["-c", LOCATE]).output().ok().filter(|output| output.status.success());
    let Some(output) = output else {
        panic!("{} has no iree-base-compiler; run `make build`, or set IREE_PYTHON", python.display());
    };
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=IREE_PYTHON");
    println!("cargo:rerun-if-env-changed=IREE_COMPILER_PACKAGE");

    // mlir-sys asks for -lMLIR-C, which Debian does not ship: a linker script answers with IREE's library.
    // No rpath is needed, because whatever loads the plugin has already loaded that library.
    let out_dir = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let script = format!("INPUT(\"{}/_mlir_libs/libIREECompiler.so\")\n", compiler_package());
    fs::write(format!("{out_dir}/libMLIR-C.so"), script).expect("OUT_DIR is writable");
    for library in ["MLIR", "LLVM-22"] {
        fs::write(format!("{out_dir}/lib{library}.so"), "INPUT(-lMLIR-C)\n").expect("OUT_DIR is writable");
    }
    println!("cargo:rustc-link-search=native={out_dir}");
    println!("cargo:rustc-link-arg=-Wl,-z,defs");
}

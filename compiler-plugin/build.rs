//! Links melior to the MLIR inside `libIREECompiler.so`, so that a process has only one MLIR.

use std::{env, fs, path::PathBuf, process::Command};

const LOCATE: &str = "import importlib.util as u; print(u.find_spec('iree.compiler').submodule_search_locations[0])";

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rerun-if-env-changed=IREE_PYTHON");
    let checkout_python = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../.venv/bin/python");
    let python = env::var_os("IREE_PYTHON").map_or_else(checkout_python, PathBuf::from);
    let output = Command::new(&python).args(["-c", LOCATE]).output().ok().filter(|output| output.status.success());
    let Some(output) = output else {
        panic!("{} has no iree-base-compiler; run `make build`, or set IREE_PYTHON", python.display());
    };
    let package = String::from_utf8_lossy(&output.stdout);

    // mlir-sys asks for -lMLIR-C, which Debian does not ship: a linker script answers with IREE's library.
    // No rpath is needed, because whatever loads the plugin has already loaded that library.
    let out_dir = env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let script = format!("INPUT(\"{}/_mlir_libs/libIREECompiler.so\")\n", package.trim());
    fs::write(format!("{out_dir}/libMLIR-C.so"), script).expect("OUT_DIR is writable");
    fs::write(format!("{out_dir}/libMLIR.so"), "INPUT(-lMLIR-C)\n").expect("OUT_DIR is writable");
    println!("cargo:rustc-link-search=native={out_dir}");
    println!("cargo:rustc-link-arg=-Wl,-z,defs");
}

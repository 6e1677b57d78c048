//! Generates bindings for the parts of IREE's runtime that eerie-sys compiles and does not bind.

use cargo_metadata::MetadataCommand;
use std::{env, error::Error, path::PathBuf};

const HEADERS: [&str; 7] = [
    "iree/hal/drivers/local_sync/sync_device.h",
    "iree/hal/drivers/local_task/task_device.h",
    "iree/hal/local/executable_plugin_manager.h",
    "iree/hal/local/loaders/embedded_elf_loader.c",
    "iree/hal/local/loaders/registration/init.h",
    "iree/hal/local/local_executable.h",
    "iree/task/api.h",
];

/// Without what they depend on, which is eerie-sys's.
const ITEMS: [&str; 10] = [
    "iree_hal_(sync|task)_device_(params_t|params_initialize|create)",
    "iree_hal_create_all_available_executable_loaders",
    "iree_hal_executable_plugin_manager_(create|release|register_provider)",
    "iree_hal_executable_dispatch_(attrs_|flags_|state_)?v0_t",
    "iree_hal_executable_workgroup_state_v0_t",
    "iree_hal_executable_(library|export_table|import_table|constant_table|source_file_table|source_location)_v0_t",
    "iree_hal_elf_executable_t|iree_elf_module_(t|initialize_from_memory|deinitialize|lookup_export)",
    "iree_hal_local_executable_(t|vtable_t|initialize|issue_call)",
    "iree_task_(executor_(t|options_t|options_initialize|create|release)|scheduling_mode_t|scope_flags_t)",
    "iree_task_topology_(t|group_t|node_id_t|initialize_from_group_count)",
];

/// Only their sizes matter.
const OPAQUE: [&str; 3] = [
    "iree_task_topology_(caches|group_mask)_t|iree_elf_(sym|import_table)_t|iree_hal_executable_library_header_t",
    "iree_hal_executable_(environment|dispatch_parameter|dispatch_occupancy)_v0_t",
    "iree_hal_executable_(stage_location_table|source_file)_v0_t",
];

fn main() -> Result<(), Box<dyn Error>> {
    let only_ours = vec!["--filter-platform".into(), env::var("TARGET")?];
    let packages = MetadataCommand::new().other_options(only_ours).exec()?.packages;
    let eerie = packages.iter().find(|package| *package.name == "eerie-sys").ok_or("eerie-sys is no dependency")?;
    let sources = eerie.manifest_path.with_file_name("iree/runtime/src");
    bindgen::builder()
        .header_contents("private.h", &HEADERS.map(|header| format!("#include \"{header}\"\n")).concat())
        .clang_args([format!("-I{sources}"), "-DNDEBUG".into()])
        .allowlist_item([&ITEMS[..], &OPAQUE].concat().join("|"))
        .allowlist_recursively(false)
        .opaque_type(OPAQUE.join("|"))
        .generate_comments(false)
        .generate()?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("private.rs"))?;
    println!("cargo::rerun-if-changed=build.rs");
    Ok(())
}

//! Registers the passes with `iree-compile`, whose plugin interface is C++.
//!
//! The objects below copy the Itanium-ABI layout of the classes in IREE's `PluginAPI/Client.h`.
//! IREE compares a hash of those headers before it uses a plugin, and we answer with a hash only
//! for the releases whose layout was checked.

use crate::{
    calling_convention::returning_through_memory,
    compiler_library::{CompilerLibrary, Hidden},
    pass::{self, Stage},
};
use melior::ContextRef;
use mlir_sys::{MlirContext, MlirOpPassManager, mlirOpPassManagerAddOwnedPass};
use std::{
    error::Error,
    ffi::{CStr, c_char, c_int, c_void},
    mem::{MaybeUninit, transmute},
    ptr,
    sync::OnceLock,
};

/// Each supported release, with the hash of its plugin headers.
const RELEASES: &[(&str, u64)] = &[("3.14.0", 0x7d74_1bbc_ef44_3127)];
const PLUGIN_ID: &CStr = c"collectives";

#[repr(C)]
pub struct PluginInfo {
    headers_hash: u64,
    id: *const c_char,
    version: *const c_char,
    register: unsafe extern "C" fn(registrar: *mut c_void) -> bool,
}

/// libstdc++'s `std::string`.
#[repr(C)]
struct CxxString {
    data: *const c_char,
    length: usize,
    storage: [MaybeUninit<u8>; 16],
}

#[repr(C)]
struct Registration {
    vtable: &'static RegistrationVtable,
    id: CxxString,
}

#[repr(C)]
struct RegistrationVtable {
    destructors: [extern "C" fn(); 2],
    activation_policy: extern "C" fn() -> c_int,
    /// `globalInitialize`, `registerPasses`, `initializeCLI`, `registerGlobalDialects`.
    global_hooks: [extern "C" fn(); 4],
    create_session: unsafe extern "C" fn(),
}

#[repr(C)]
struct Session {
    vtable: &'static SessionVtable,
    context: *mut c_void,
}

#[repr(C)]
struct SessionVtable {
    destruct: extern "C" fn(),
    delete: unsafe extern "C" fn(*mut Session),
    register_dialects: extern "C" fn(),
    extend_input_preprocessing: unsafe extern "C" fn(*mut Session, *mut c_void),
    populate_input_types: [extern "C" fn(); 2],
    extend_custom_input: extern "C" fn() -> bool,
    extend_preprocessing: unsafe extern "C" fn(*mut Session, *mut c_void),
    /// `populateHALTargetDevices`, `populateHALTargetBackends`, `onRegisterDialects`.
    unused_hooks: [extern "C" fn(); 3],
    on_activate: unsafe extern "C" fn(*mut Session) -> bool,
}

static REGISTRATION_VTABLE: RegistrationVtable = RegistrationVtable {
    destructors: [nothing; 2],
    activation_policy: activated_by_default,
    global_hooks: [nothing; 4],
    create_session: create_session_from_cxx,
};

static SESSION_VTABLE: SessionVtable = SessionVtable {
    destruct: nothing,
    delete: delete_session,
    register_dialects: nothing,
    extend_input_preprocessing: add_early_passes,
    populate_input_types: [nothing; 2],
    extend_custom_input: no,
    extend_preprocessing: add_late_passes,
    unused_hooks: [nothing; 3],
    on_activate,
};

type RegisterPlugin = unsafe extern "C" fn(registrar: *mut c_void, unique_ptr: *mut *mut Registration);
static REGISTER_PLUGIN: OnceLock<RegisterPlugin> = OnceLock::new();

/// The entry point that `--iree-load-plugin` and `IREE_LOAD_PLUGINS` look for.
#[unsafe(no_mangle)]
pub extern "C" fn iree_get_compiler_plugin_info() -> *const PluginInfo {
    match bind_to_compiler() {
        Ok(headers_hash) => Box::into_raw(Box::new(PluginInfo {
            headers_hash,
            id: PLUGIN_ID.as_ptr(),
            version: concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast(),
            register,
        })),
        Err(error) => {
            eprintln!("error: iree-collectives: {error}");
            // If we returned, IREE could carry on without us and miscompile the collectives.
            std::process::exit(1)
        }
    }
}

/// Finds the functions we need in the running compiler, and returns the hash of its plugin headers.
fn bind_to_compiler() -> Result<u64, Box<dyn Error>> {
    let library = CompilerLibrary::get()?;
    let [revision, register] = [Hidden::Revision, Hidden::RegisterPlugin].map(|it| library.address(it));
    // SAFETY: the mangled name fixes the signature `std::string ()`. C returns a struct of that size in the same way.
    let revision = unsafe {
        let text = transmute::<usize, unsafe extern "C" fn() -> CxxString>(revision)();
        // A short string points into itself, and has been moved since.
        let start = if text.length < text.storage.len() { text.storage.as_ptr().cast() } else { text.data };
        CStr::from_ptr(start).to_string_lossy().into_owned()
    };
    let release = revision.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    let Some((_, hash)) = RELEASES.iter().find(|(supported, _)| *supported == release) else {
        let newest = RELEASES[0].0;
        return Err(format!("IREE {revision} is not supported; pip install iree-base-compiler=={newest}").into());
    };
    // SAFETY: the mangled name fixes the signature; a `unique_ptr` argument is passed by address.
    REGISTER_PLUGIN.get_or_init(|| unsafe { transmute::<usize, RegisterPlugin>(register) });
    Ok(*hash)
}

unsafe extern "C" fn register(registrar: *mut c_void) -> bool {
    let Some(register_plugin) = REGISTER_PLUGIN.get() else { return false };
    let id =
        CxxString { data: PLUGIN_ID.as_ptr(), length: PLUGIN_ID.count_bytes(), storage: [MaybeUninit::uninit(); 16] };
    let mut registration = Box::into_raw(Box::new(Registration { vtable: &REGISTRATION_VTABLE, id }));
    // SAFETY: IREE passed its registrar. The destructors do nothing, so the static id is never freed.
    unsafe { register_plugin(registrar, &mut registration) };
    true
}

extern "C" fn nothing() {}

extern "C" fn no() -> bool {
    false
}

extern "C" fn activated_by_default() -> c_int {
    1
}

returning_through_memory!(create_session_from_cxx => create_session);

unsafe extern "C" fn create_session(result: *mut *mut Session) -> *mut *mut Session {
    let session = Box::new(Session { vtable: &SESSION_VTABLE, context: ptr::null_mut() });
    // SAFETY: `result` is the caller's slot for the returned `unique_ptr`.
    unsafe { result.write(Box::into_raw(session)) };
    result
}

unsafe extern "C" fn delete_session(session: *mut Session) {
    // SAFETY: `create_session` boxed it, and its `unique_ptr` deletes it once.
    drop(unsafe { Box::from_raw(session) });
}

unsafe extern "C" fn on_activate(session: *mut Session) -> bool {
    // SAFETY: IREE sets the session's context before it activates the session.
    unsafe {
        let context = ContextRef::from_raw(MlirContext { ptr: (*session).context });
        pass::set_up(context.to_ref());
    }
    true
}

unsafe extern "C" fn add_early_passes(_: *mut Session, manager: *mut c_void) {
    for pass in pass::passes(Stage::BeforeConversion) {
        // SAFETY: IREE passes a live `OpPassManager`, which takes ownership of the pass.
        unsafe { mlirOpPassManagerAddOwnedPass(MlirOpPassManager { ptr: manager }, pass.to_raw()) }
    }
}

unsafe extern "C" fn add_late_passes(_: *mut Session, manager: *mut c_void) {
    for pass in pass::passes(Stage::AfterConversion) {
        // SAFETY: as in `add_early_passes`.
        unsafe { mlirOpPassManagerAddOwnedPass(MlirOpPassManager { ptr: manager }, pass.to_raw()) }
    }
}

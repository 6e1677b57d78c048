//! Loads a library at run time, and binds it by its family's binary interface.

mod search;

use crate::{
    error::{Error, Result},
    family::{Family, LIBRARY_VARIABLE, Wanted},
    interface::{Constants, Functions, Handle, Interface},
};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_NOW};
use std::{
    env,
    ffi::{CStr, OsStr, c_int, c_void},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The library that the user has named, else the one that the process already has, else the first that is wanted.
pub fn bind(wanted: &Wanted) -> Result<Interface> {
    if let Some(path) = env::var_os(LIBRARY_VARIABLE).filter(|path| !path.is_empty()) {
        let refusal = |reason| format!("{LIBRARY_VARIABLE} names {}, which cannot be used: {reason}", path.display());
        return load(path.as_ref(), 0).map_err(|reason| Error::Unavailable(refusal(reason)));
    }
    // Two libraries in one process would call each other's functions.
    if let Some(path) = loaded_library() {
        let refusal = |reason| format!("the process already has {}, which cannot be used: {reason}", path.display());
        return load(&path, libc::RTLD_NOLOAD).map_err(|reason| Error::Unavailable(refusal(reason)));
    }
    for candidate in search::candidates(wanted) {
        match load(&candidate, 0) {
            Ok(interface) => return Ok(interface),
            // The loader names another file when it has found this one.
            Err(reason) if candidate.is_relative() && reason.starts_with(&*candidate.to_string_lossy()) => continue,
            // The next one would be another installation than the user means.
            Err(reason) => {
                return Err(Error::Unavailable(format!("{} cannot be loaded: {reason}", candidate.display())));
            }
        }
    }
    let describe = |family: &Family| format!("{family} ({})", search::file_names(*family)[0]);
    Err(Error::Unavailable(format!(
        "found no {}; install it (`pip install {}`), load its module, or set {LIBRARY_VARIABLE} to its path; threads need none",
        wanted.families.iter().map(describe).collect::<Vec<_>>().join(", nor "),
        if wanted.families.first() == Some(&Family::OpenMpi) { "openmpi" } else { "mpich" }
    )))
}

/// The file of an MPI that the process has loaded under any name, even for one other library's use only.
fn loaded_library() -> Option<PathBuf> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader lends its record of an object, and passes on the list that it was given.
        unsafe {
            let path = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            (*paths.cast::<Vec<PathBuf>>()).push(path.into());
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: `note` takes this list.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths.iter().filter(|path| !path.as_os_str().is_empty()).find_map(|path| {
        // SAFETY: this loads nothing, and takes only an address. A profiler has the `MPI_` names, but not these.
        unsafe {
            let library = Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD).ok()?;
            file_of(*library.get::<*const c_void>(b"PMPI_Init_thread").ok()?).map(Into::into)
        }
    })
}

fn load(path: &Path, flags: c_int) -> Result<Interface, String> {
    // SAFETY: MPI is as trusted as its launcher. Open MPI's own plugins need its symbols to be global.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL | flags) }.map_err(|it| it.to_string())?;
    // Never unloaded: it may have started threads.
    let library = std::mem::ManuallyDrop::new(library);
    let address = |name: &str| {
        // SAFETY: only the address is taken.
        let symbol = unsafe { library.get::<*const c_void>(name.as_bytes()) };
        symbol.map(|address| *address).map_err(|_| format!("it has no {name}"))
    };
    // A build for the standard interface may export its family's names too.
    let constants = standard_constants(address)
        .or_else(|_| open_mpi_constants(address))
        // Every member of the family has this function, which `MPI_DUP_FN` stands for.
        .or_else(|_| address("MPIR_Dup_fn").map(|_| MPICH_CONSTANTS))
        .map_err(|_| "it has neither Open MPI's binary interface nor MPICH's, nor MPI 5's")?;
    let name = file_of(address("MPI_Init_thread")?).unwrap_or_else(|| path.display().to_string());
    // SAFETY: the library is an MPI, and stays loaded.
    Ok(Interface { name, functions: unsafe { Functions::at(address)? }, constants })
}

/// As MPI 5.0 fixes them, in a library that says that it keeps to that.
fn standard_constants(address: impl Fn(&str) -> Result<*const c_void, String>) -> Result<Constants, String> {
    type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
    let (function, mut major, mut minor) = (address("MPI_Abi_get_version")?, -1, -1);
    // SAFETY: the standard fixes its type, and allows it before MPI has started.
    unsafe { std::mem::transmute::<*const c_void, Version>(function)(&mut major, &mut minor) };
    let constants = Constants {
        world: Handle(0x101),
        this_process: Handle(0x102),
        byte: Handle(0x247),
        errors_return: Handle(0x143),
        status_ignore: Handle(0),
        any_source: -1,
        tag_bound_key: 501,
        thread_serialized: 2048,
        thread_multiple: 4096,
        source_field: 0,
    };
    (major == 1).then_some(constants).ok_or_else(|| format!("its binary interface is version {major}"))
}

/// As its `mpi.h` has had them since 3.0.
fn open_mpi_constants(address: impl Fn(&str) -> Result<*const c_void, String>) -> Result<Constants, String> {
    let object = |name| address(name).map(|address| Handle(address.expose_provenance()));
    Ok(Constants {
        world: object("ompi_mpi_comm_world")?,
        this_process: object("ompi_mpi_comm_self")?,
        byte: object("ompi_mpi_byte")?,
        errors_return: object("ompi_mpi_errors_return")?,
        status_ignore: Handle(0),
        any_source: -1,
        tag_bound_key: 0,
        thread_serialized: 2,
        thread_multiple: 3,
        source_field: 0,
    })
}

/// As the MPICH ABI Compatibility Initiative fixes them.
const MPICH_CONSTANTS: Constants = Constants {
    world: Handle(0x4400_0000),
    this_process: Handle(0x4400_0001),
    byte: Handle(0x4c00_010d),
    errors_return: Handle(0x5400_0001),
    status_ignore: Handle(1),
    any_source: -2,
    tag_bound_key: 0x6440_0001,
    thread_serialized: 2,
    thread_multiple: 3,
    source_field: 2,
};

fn file_of(function: *const c_void) -> Option<String> {
    let mut object = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `object` when it succeeds, with a name that lasts as long as the library.
    unsafe {
        let is_found = libc::dladdr(function, object.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(object.assume_init().dli_fname).to_string_lossy().into())
    }
}

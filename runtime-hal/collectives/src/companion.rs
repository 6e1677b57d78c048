//! Loads the optional libraries that are installed beside us: the MPI transport and the GCL bridge.

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::{
    env,
    ffi::{CStr, OsStr, c_void},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

/// `name` in the `lib/iree-collectives` of the prefix that holds this executable or Python module.
pub fn find(name: &str) -> Option<PathBuf> {
    let homes = [containing_object(), env::current_exe().ok()].into_iter().flatten();
    let folders =
        homes.flat_map(|home| home.ancestors().map(|prefix| prefix.join("lib/iree-collectives")).collect::<Vec<_>>());
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}

/// The function `symbol` of a library that then stays loaded.
///
/// # Safety
/// The library must be one of ours, and `F` must be the function's type.
pub unsafe fn load<F: Copy>(path: &OsStr, symbol: &CStr) -> Result<F, libloading::Error> {
    // SAFETY: guaranteed by the caller. Open MPI's own plugins need its symbols to be global.
    unsafe {
        let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?;
        let function = *library.get::<F>(symbol.to_bytes_with_nul())?;
        library.into_raw();
        Ok(function)
    }
}

/// For an executable, the loader knows only the name that it was started by.
fn containing_object() -> Option<PathBuf> {
    let mut object = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` fills `object` when it succeeds, with a name that lasts as long as our code.
    let name = unsafe {
        if libc::dladdr(containing_object as *const c_void, object.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(object.assume_init().dli_fname)
    };
    Some(PathBuf::from(OsStr::from_bytes(name.to_bytes()))).filter(|path| path.is_absolute())
}

//! Has the compiler's own LLVM make a shared object of LLVM IR. That is reachable as its linker's link-time
//! optimizer, which takes bitcode and a list of passes.

use crate::compiler_library::{CompilerLibrary, Hidden};
use codegen::{Library, Target};
use rustix::process::{Signal, set_parent_process_death_signal};
use std::{
    error::Error,
    ffi::{CStr, c_char, c_int, c_void},
    fs::{self, File},
    mem::transmute,
    os::{fd::IntoRawFd, unix::process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    ptr, thread,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// The code is vectorised and unrolled already.
const PASSES: &str = "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm))";

pub fn compile(library: &Library, target: &Target, is_verified: bool) -> Result<Vec<u8>> {
    let (compiler, folder) = (CompilerLibrary::get()?, tempfile::tempdir()?);
    let modules = library.modules(target, library.parts());
    let checks: &[&str] = if is_verified { &[] } else { &["--disable-verify"] };
    let link =
        |flags: &[&str], inputs: &[PathBuf], output: &Path| link(compiler, &[checks, flags].concat(), inputs, output);
    let prepare = |number: usize, text: &str| -> Result<PathBuf> {
        let [bitcode, object] = ["bc", "o"].map(|extension| folder.path().join(format!("{number}.{extension}")));
        write_bitcode(compiler, text, &bitcode)?;
        if modules.len() == 1 { Ok(bitcode) } else { link(&["-r"], &[bitcode], &object).map(|()| object) }
    };
    let numbered = Vec::from_iter(modules.iter().enumerate());
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let inputs = thread::scope(|scope| {
        let in_turn =
            |share: &[(usize, &String)]| Vec::from_iter(share.iter().map(|(number, text)| prepare(*number, text)));
        let threads = Vec::from_iter(
            numbered.chunks(modules.len().div_ceil(cores)).map(|share| scope.spawn(move || in_turn(share))),
        );
        threads.into_iter().flat_map(|thread| thread.join().expect("it does not panic")).collect::<Result<Vec<_>>>()
    })?;
    let output = folder.path().join("code.so");
    link(&["-shared", "--no-undefined", "--hash-style=sysv", "--strip-debug"], &inputs, &output)?;
    Ok(fs::read(output)?)
}

fn link(compiler: &CompilerLibrary, flags: &[&str], inputs: &[PathBuf], output: &Path) -> Result<()> {
    let linker = compiler.path.with_file_name("iree-lld");
    let mut command = Command::new(&linker);
    command.args(["-flavor", "gnu", "--threads=1", &format!("--lto-newpm-passes={PASSES}")]);
    // SAFETY: the closure makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    let done = command.args(flags).args(inputs).arg("-o").arg(output).output();
    let done = done.map_err(|error| format!("cannot start {}: {error}", linker.display()))?;
    let said = String::from_utf8_lossy(&done.stderr);
    done.status.success().then_some(()).ok_or_else(|| Vec::from_iter(said.lines().take(3)).join("; ").into())
}

fn write_bitcode(compiler: &CompilerLibrary, text: &str, path: &Path) -> Result<()> {
    type Handle = *mut c_void;
    let (file, at) = (File::create(path)?, |function| compiler.address(function));
    // More room than an `llvm::raw_fd_ostream` takes.
    let (mut stream, mut module, mut message) = ([0usize; 64], ptr::null_mut(), ptr::null_mut());
    // SAFETY: each name fixes its signature in the one release that we accept. The context owns the module, the parser
    // takes the buffer, and the stream takes the file.
    unsafe {
        let context = transmute::<usize, extern "C" fn() -> Handle>(at(Hidden::CreateContext))();
        let wrap = transmute::<usize, extern "C" fn(*const u8, usize, *const c_char) -> Handle>(at(Hidden::WrapText));
        let parse = transmute::<usize, extern "C" fn(Handle, Handle, *mut Handle, *mut *mut c_char) -> c_int>(at(
            Hidden::Parse,
        ));
        if parse(context, wrap(text.as_ptr(), text.len(), c"generated".as_ptr()), &mut module, &mut message) != 0 {
            return Err(format!("this is a bug in the plugin: {}", CStr::from_ptr(message).to_string_lossy()).into());
        }
        let (stream, none) = (stream.as_mut_ptr().cast(), ptr::null_mut());
        transmute::<usize, extern "C" fn(Handle, c_int, bool, bool, c_int)>(at(Hidden::OpenStream))(
            stream,
            file.into_raw_fd(),
            true,
            false,
            0,
        );
        transmute::<usize, extern "C" fn(Handle, Handle, bool, Handle, bool, Handle)>(at(Hidden::WriteBitcode))(
            module, stream, false, none, false, none,
        );
        transmute::<usize, extern "C" fn(Handle)>(at(Hidden::CloseStream))(stream);
        transmute::<usize, extern "C" fn(Handle)>(at(Hidden::DisposeContext))(context);
    }
    Ok(())
}

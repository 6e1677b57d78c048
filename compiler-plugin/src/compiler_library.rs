//! The `libIREECompiler.so` that has loaded us, with the functions that it lists only in its `.symtab`.

use object::{
    LittleEndian, Object, ObjectSection,
    read::elf::{ElfFile64, Sym},
};
use std::{
    error::Error,
    ffi::{CStr, OsStr, c_void},
    fs::File,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
    sync::OnceLock,
};

#[derive(Clone, Copy)]
pub enum Hidden {
    Revision,
    RegisterPlugin,
    CreateContext,
    DisposeContext,
    WrapText,
    Parse,
    OpenStream,
    WriteBitcode,
    CloseStream,
}

/// In the order of [`Hidden`].
const SYMBOLS: [&str; 9] = [
    "_ZN4mlir13iree_compiler15getIreeRevisionB5cxx11Ev",
    "_ZN4mlir13iree_compiler15PluginRegistrar14registerPluginESt10unique_ptrINS0_26AbstractPluginRegistrationESt14default_deleteIS3_EE",
    "LLVMContextCreate",
    "LLVMContextDispose",
    "LLVMCreateMemoryBufferWithMemoryRangeCopy",
    "LLVMParseIRInContext",
    "_ZN4llvm14raw_fd_ostreamC1EibbNS_11raw_ostream11OStreamKindE",
    "_ZN4llvm18WriteBitcodeToFileERKNS_6ModuleERNS_11raw_ostreamEbPKNS_18ModuleSummaryIndexEbPSt5arrayIjLm5EE",
    "_ZN4llvm14raw_fd_ostreamD1Ev",
];

/// Where to look first for each: its places in the tables of PyPI's builds, for x86-64 and aarch64. A search of all
/// 600,000 takes a tenth of a small program's compile.
const LIKELY_PLACES: [[usize; SYMBOLS.len()]; 2] = [
    [23_547, 23_435, 1_035, 1_038, 1_856, 607_169, 16_130, 458_327, 16_107],
    [49_548, 49_379, 4_416, 4_419, 5_237, 1_129_972, 34_530, 827_913, 34_507],
];

pub struct CompilerLibrary {
    pub path: PathBuf,
    addresses: [usize; SYMBOLS.len()],
}

impl CompilerLibrary {
    pub fn get() -> Result<&'static Self, String> {
        static LIBRARY: OnceLock<Result<CompilerLibrary, String>> = OnceLock::new();
        LIBRARY.get_or_init(|| Self::find().map_err(|error| error.to_string())).as_ref().map_err(Clone::clone)
    }

    pub fn address(&self, function: Hidden) -> usize {
        self.addresses[function as usize]
    }

    fn find() -> Result<Self, Box<dyn Error>> {
        let mut library = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` fills `library` when it succeeds, and the path lives as long as the library.
        let (path, base) = unsafe {
            if libc::dladdr(mlir_sys::mlirOpPassManagerAddOwnedPass as *const c_void, library.as_mut_ptr()) == 0 {
                return Err("cannot find the IREE compiler library in this process".into());
            }
            let library = library.assume_init();
            (PathBuf::from(OsStr::from_bytes(CStr::from_ptr(library.dli_fname).to_bytes())), library.dli_fbase as usize)
        };
        // SAFETY: the loader maps this same file, so the process already relies on it not changing.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(&path)?)? };
        let elf = ElfFile64::<LittleEndian>::parse(&*bytes)?;
        let names = elf.section_by_name(".strtab").map(|section| section.data()).transpose()?.unwrap_or_default();
        let table = elf.elf_symbol_table().symbols();
        let addresses = std::array::from_fn(|number| {
            let (wanted, likely) = (SYMBOLS[number], LIKELY_PLACES.iter().filter_map(|it| table.get(it[number])));
            let found = likely.chain(table).find(|symbol| {
                let name = names.get(symbol.st_name(LittleEndian) as usize..).unwrap_or_default();
                name.get(wanted.len()) == Some(&0) && name.starts_with(wanted.as_bytes())
            });
            found.map_or(0, |symbol| base + symbol.st_value(LittleEndian) as usize)
        });
        if addresses.contains(&0) {
            return Err(
                format!("{} is stripped or unsupported; use iree-base-compiler from PyPI", path.display()).into()
            );
        }
        Ok(Self { path, addresses })
    }
}

//! A compiled module, and what it says about itself.

use crate::{
    checksums, declaration,
    error::{Error, Result},
    iree::{Code, Program},
};
use collectives::Rank;
use manifest::{
    Grid, KernelCall, Manifest, NAMES_KEY, Name, Names, Ownership, REFLECTION_KEY, Sharding, Stored, Stream,
    TensorType,
    native::{Native, NativeFunction, Storage},
};
use memmap2::MmapMut;
use std::{collections::BTreeSet, fs::File, io, io::Read, path::Path, sync::Arc};

/// A vmfb, from our compiler plugin or from the stock compiler. Cloning shares it.
#[derive(Clone)]
pub struct Module(Arc<Loaded>);

struct Loaded {
    name: String,
    /// `None` if IREE's VM runs it.
    code: Option<Code>,
    program: Program,
    digest: u64,
    stored: Option<Stored>,
    /// For a function that cannot be called: its name, and why.
    functions: Vec<Result<Function, (String, String)>>,
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub arguments: Vec<Port>,
    pub results: Vec<Port>,
    pub(crate) ordinal: usize,
    pub(crate) module_digest: u64,
}

/// An argument or a result, as one rank sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Port {
    pub tensor: TensorType,
    /// Its place in a global array, if the module was imported from JAX.
    pub sharding: Option<Sharding>,
    /// Whether the program says that callers give this argument up, as JAX's `donate_argnums` does.
    pub is_donated: bool,
    /// Whether the program is known to leave this argument alone, so that ranks may share one tensor for it.
    pub is_only_read: bool,
    /// What the source calls it, if the module says.
    pub name: Option<Name>,
    pub(crate) is_overwritten: bool,
}

/// What a call needs besides its arguments and results, in bytes. Only native code's is known beforehand.
#[derive(Default)]
pub struct Footprint {
    pub code: usize,
    pub scratch: usize,
    /// Of the results, those that are left in a donated argument.
    pub reused: usize,
    /// The positions of the results that are an earlier result, or an argument that the caller still has.
    pub shared_results: Vec<usize>,
}

impl Module {
    /// The module's code runs natively and unconfined, so it must be trusted.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let name = path.as_ref().display().to_string();
        let read = || {
            let mut file = File::open(&path)?;
            match file.metadata()? {
                metadata if metadata.is_file() => aligned(metadata.len() as usize, |bytes| file.read_exact(bytes)),
                _ => {
                    let mut bytes = Vec::new();
                    file.read_to_end(&mut bytes)?;
                    aligned(bytes.len(), |copy| bytes.as_slice().read_exact(copy))
                }
            }
        };
        Self::load(name, read())
    }

    /// As [`Self::open`]. `name` stands for the module in messages.
    pub fn from_bytes(name: &str, mut bytes: &[u8]) -> Result<Self> {
        Self::load(name.into(), aligned(bytes.len(), |copy| bytes.read_exact(copy)))
    }

    fn load(name: String, archive: io::Result<memmap2::Mmap>) -> Result<Self> {
        let archive = archive.map_err(|error| Error::Module(format!("cannot read the module {name}: {error}")))?;
        checksums::verify(&archive).map_err(|error| {
            Error::Module(format!("{name} is truncated or damaged ({error}); copy it again, or compile it again"))
        })?;
        let digest = xxhash_rust::xxh3::xxh3_64(&archive);
        let program = Program::new(archive).map_err(|error| {
            Error::Module(match error.to_string() {
                reason if reason.contains("version") => format!("{name} {UNSUPPORTED_RELEASE} ({reason})"),
                reason => format!("{name} is not a vmfb, or is truncated or damaged ({reason}); make one with iree-collectives-compile"),
            })
        })?;
        let text = program.attribute(REFLECTION_KEY);
        let stored = (!text.is_empty()).then(|| Stored::decode(&text)).transpose();
        let stored = stored.map_err(|error| Error::Module(format!("cannot load {name}: {error}")))?;
        if let Some(kernel) =
            stored.iter().flat_map(|it| &it.kernels).find(|it| KernelCall::from_import_name(it).is_none())
        {
            return Err(Error::Module(format!(
                "cannot load {name}: it needs a kernel that this release lacks; upgrade iree-collectives ({kernel})"
            )));
        }
        let names = Some(program.attribute(NAMES_KEY)).filter(|text| !text.is_empty());
        let names = names.map(|text| Names::decode(&text)).transpose();
        let names = names.map_err(|error| Error::Module(format!("cannot load {name}: {error}")))?;
        let native = stored.as_ref().and_then(|stored| stored.native.as_ref());
        let code = native.map(|native| Code::load(&program, native.functions.len())).transpose();
        let code = code.map_err(|error| {
            let cause = refusal_to_load(&error).unwrap_or("is damaged; compile it again");
            Error::Module(format!("{name} {cause} ({error})"))
        })?;
        let describe = |(ordinal, name, types): Signature| match types {
            Ok(types) => {
                Ok(function(ordinal, &name, types, stored.as_ref(), names.as_ref().filter(|_| name == "main"), digest))
            }
            Err(reason) => Err((name, reason)),
        };
        let functions = signatures(&program, native)?.into_iter().map(describe).collect();
        Ok(Self(Arc::new(Loaded { name, code, program, digest, stored, functions })))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The functions that take and give only tensors.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.0.functions.iter().flatten()
    }

    pub fn function(&self, name: &str) -> Result<&Function> {
        self.functions().find(|function| function.name == name).ok_or_else(|| {
            let mut uncallable = self.0.functions.iter().filter_map(|function| function.as_ref().err());
            let names: Vec<&str> = self.functions().map(|function| function.name.as_str()).collect();
            Error::Invalid(match uncallable.find(|(other, _)| other == name) {
                Some((_, reason)) => format!("function '{name}' of {} cannot be called: {reason}", self.name()),
                None if names.is_empty() => format!("{} has no function '{name}', and no other", self.name()),
                None => format!("{} has no function '{name}'; it has: {}", self.name(), names.join(", ")),
            })
        })
    }

    /// `None` for a module from the stock compiler.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.0.stored.as_ref().map(|stored| &stored.manifest)
    }

    /// Whether it is native code. IREE's VM runs any other.
    pub fn is_native(&self) -> bool {
        self.0.code.is_some()
    }

    /// What kept the compiler from making native code of it, if it tried.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.stored()?.fallback_reason.as_deref()
    }

    /// The names of the runtime's kernels that the module calls, such as `sort`.
    pub fn kernels(&self) -> BTreeSet<String> {
        self.stored().into_iter().flat_map(Stored::calls).map(|call| call.kernel.name()).collect()
    }

    /// A string from the module's `iree.reflection` attribute.
    pub fn attribute(&self, key: &str) -> Option<String> {
        Some(self.0.program.attribute(key)).filter(|value| !value.is_empty())
    }

    pub fn streams(&self) -> &[Stream] {
        self.manifest().map_or(&[], |manifest| &manifest.streams)
    }

    /// The rank count, if the module runs on only one.
    pub fn ranks(&self) -> Option<usize> {
        self.grid().fixed().map(|_| self.grid().fewest_ranks())
    }

    /// `wanted`, else the module's rank count. If that is open: one rank for each of several processes, and
    /// otherwise the fewest that the module allows.
    pub fn rank_count(&self, wanted: Option<usize>, processes: usize) -> Result<usize> {
        let count =
            wanted.or(self.ranks()).unwrap_or(if processes > 1 { processes } else { self.grid().fewest_ranks() });
        self.check_rank_count(count).map(|()| count)
    }

    pub(crate) fn check_rank_count(&self, count: usize) -> Result<()> {
        let (name, grid) = (self.name(), self.grid());
        grid.fit(count).map(drop).ok_or_else(|| Error::Invalid(format!("{name} needs {grid}, but the job has {count}")))
    }

    /// Fails unless it can run on these of a job's `ranks`.
    pub(crate) fn check_members(&self, members: &[Rank], ranks: usize) -> Result<()> {
        if BTreeSet::from_iter(members.iter().filter(|rank| rank.0 < ranks)).len() != members.len() {
            return Err(Error::Invalid(format!("a program needs distinct ranks among the job's {ranks}")));
        }
        self.check_rank_count(members.len())
    }

    pub(crate) fn stored(&self) -> Option<&Stored> {
        self.0.stored.as_ref()
    }

    pub(crate) fn grid(&self) -> Grid {
        self.manifest().map_or(Grid::ANY, |manifest| manifest.grid)
    }

    /// A hash of the vmfb.
    pub fn digest(&self) -> u64 {
        self.0.digest
    }

    pub(crate) fn native(&self) -> Option<(&Code, &Native, &Manifest)> {
        let stored = self.stored()?;
        Some((self.0.code.as_ref()?, stored.native.as_ref()?, &stored.manifest))
    }

    #[doc(hidden)]
    pub fn footprint(&self, function: &Function) -> Footprint {
        let Some((code, native, _)) = self.native() else { return Footprint::default() };
        let compiled = &native.functions[function.ordinal];
        let is_reused = |storage| matches!(storage, Storage::Argument(it) if function.arguments[it].is_donated);
        let reused = compiled.results.iter().filter(|(_, storage)| is_reused(*storage));
        let reused = reused.map(|(it, _)| it.bytes()).sum();
        let is_shared = |storage| match storage {
            Storage::New => false,
            Storage::Argument(it) => !function.arguments[it].is_donated && !function.arguments[it].is_overwritten,
            Storage::EarlierResult(_) => true,
        };
        let shared_results = (0..compiled.results.len()).filter(|it| is_shared(compiled.results[*it].1)).collect();
        Footprint { shared_results, code: code.bytes, scratch: compiled.scratch_bytes, reused }
    }

    pub(crate) fn program(&self) -> &Program {
        &self.0.program
    }

    /// Puts an error from instantiating the module in the user's terms.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Error::Runtime(reason) = &error else { return error };
        let name = self.name();
        Error::Module(if let Some(cause) = refusal_to_load(&error) {
            format!("{name} {cause} ({reason})")
        } else if reason.contains("version") || reason.contains("exported by module") {
            format!("{name} {UNSUPPORTED_RELEASE} ({reason})")
        } else if ["not found or unavailable", "executable format", "variant"].iter().any(|sign| reason.contains(sign))
        {
            // The rest lists every CPU feature.
            let reason: String = reason.chars().take(120).collect();
            format!("{name} was compiled for another target ({reason}…); compile it for this host's CPU")
        } else {
            format!("cannot start {name}: {reason}")
        })
    }

    /// IREE checks a module's architecture, but would run instructions that this CPU lacks.
    pub(crate) fn check_cpu(&self) -> Result<()> {
        let needed = self.manifest().map_or(&[][..], |manifest| &manifest.cpu_features);
        let missing: Vec<&str> = needed.iter().map(String::as_str).filter(|feature| cpu::is_lacked(feature)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let (name, missing) = (self.name(), missing.join(", "));
        Err(Error::Module(format!(
            "{name} was compiled for another target: this CPU lacks {missing}; compile it here, or with --iree-llvmcpu-target-cpu=generic"
        )))
    }
}

const UNSUPPORTED_RELEASE: &str = "comes from an unsupported IREE release; compile it with iree-base-compiler 3.14";

/// What this machine has against loading code, if that is why IREE's loader has failed.
fn refusal_to_load(error: &Error) -> Option<&'static str> {
    let reason = error.to_string();
    if reason.contains("mprotect") {
        Some(
            "cannot be loaded, since this process may not make memory executable; \
             lift systemd's MemoryDenyWriteExecute, or allow SELinux's execmem",
        )
    } else if reason.contains("does not match the running architecture") {
        Some("was compiled for another target: its code is of another architecture; compile it here")
    } else if reason.contains("mmap") {
        Some("cannot be loaded, since this process is out of memory or of mappings; see ulimit -v and vm.max_map_count")
    } else {
        None
    }
}

/// A private, page-aligned copy, so that the module's constants are used in place and a later
/// change to the file cannot crash the run.
fn aligned(length: usize, fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> io::Result<memmap2::Mmap> {
    let mut bytes = MmapMut::map_anon(length)?;
    fill(&mut bytes)?;
    bytes.make_read_only()
}

/// A function's ordinal and name, and the types of its arguments and results, or why it cannot be called.
type Signature = (usize, String, Result<[Vec<TensorType>; 2], String>);

fn signatures(program: &Program, native: Option<&Native>) -> Result<Vec<Signature>> {
    let Some(native) = native else {
        let exports = program.exports()?.into_iter().filter(|export| !export.name.starts_with("__"));
        return Ok(exports
            .map(|export| (export.ordinal, export.name, declaration::parse(&export.declaration)))
            .collect());
    };
    let types =
        |it: &NativeFunction| [it.arguments.clone(), it.results.iter().map(|result| result.0.clone()).collect()];
    Ok(native.functions.iter().enumerate().map(|(ordinal, it)| (ordinal, it.name.clone(), Ok(types(it)))).collect())
}

fn function(
    ordinal: usize,
    name: &str,
    [arguments, results]: [Vec<TensorType>; 2],
    stored: Option<&Stored>,
    names: Option<&Names>,
    module_digest: u64,
) -> Function {
    let manifest = stored.map(|stored| &stored.manifest);
    let ownership = stored.and_then(|stored| stored.ownership.get(name));
    let (is_protected, ownership) = (ownership.is_some(), ownership.cloned().unwrap_or_default());
    let shardings = manifest.and_then(|manifest| manifest.shardings.get(name)).cloned().unwrap_or_default();
    let ranks = manifest.map_or(0, |manifest| manifest.grid.fewest_ranks());
    let ports = |tensors: Vec<TensorType>, shardings: Vec<Option<Sharding>>, ownership: Ownership, names: &[Name]| {
        let shardings = shardings.into_iter().chain(std::iter::repeat(None));
        let port = |(index, (tensor, sharding)): (usize, (TensorType, Option<Sharding>))| Port {
            sharding: sharding.filter(|it| it.fits(tensor.shape.len(), ranks)),
            tensor,
            is_donated: ownership.donated.contains(&index),
            is_only_read: is_protected && !ownership.overwritten.contains(&index),
            name: names.get(index).cloned(),
            is_overwritten: ownership.overwritten.contains(&index),
        };
        tensors.into_iter().zip(shardings).enumerate().map(port).collect()
    };
    let names = names.filter(|it| (it.arguments.len(), it.results.len()) == (arguments.len(), results.len()));
    let [argument_names, result_names] = names.map_or([&[][..]; 2], |it| [&it.arguments, &it.results]);
    let arguments = ports(arguments, shardings.arguments, ownership, argument_names);
    let results = ports(results, shardings.results, Ownership::default(), result_names);
    Function { name: name.into(), arguments, results, ordinal, module_digest }
}

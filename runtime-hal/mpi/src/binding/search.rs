//! Where a library may be, from the likeliest to match the launcher to the least.

use crate::{
    ancestry::{ancestors, launcher_of},
    family::{Family, Wanted},
};
use std::{
    env, fs,
    path::{Path, PathBuf},
};

/// Below a prefix. Intel MPI's was the third until 2021.10.
const LIBRARY_FOLDERS: [&str; 3] = ["lib", "lib64", "lib/release"];

/// Of any family's build for MPI 5's binary interface.
const STANDARD: &str = "libmpi_abi.so.1";

pub fn file_names(family: Family) -> &'static [&'static str] {
    match family {
        Family::OpenMpi => &["libmpi.so.40", STANDARD],
        // Debian's has the second name, and Cray's the third.
        Family::Mpich => &["libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12", STANDARD],
    }
}

/// For each family, the files that exist, and then its bare names, which the loader looks for in the system.
pub fn candidates(wanted: &Wanted) -> Vec<PathBuf> {
    let listed = |variable| Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default()));
    let on_path =
        listed("PATH").into_iter().filter_map(|folder| prefix_of(&folder.join("mpiexec").canonicalize().ok()?));
    // The nearest, since a script may stand between.
    let (of_launcher, others) = (
        ancestors().find_map(launcher_of).and_then(|(program, _)| prefix_of(&program)),
        wanted.prefixes.iter().cloned().chain(on_path),
    );
    // What an installation has for itself comes after what the user's module or launcher says.
    let folders: Vec<PathBuf> = below(of_launcher.clone())
        .chain(listed("LD_LIBRARY_PATH"))
        .chain(below(others))
        .filter(|it| it.is_absolute())
        .collect();
    let in_system = of_launcher.is_some_and(|prefix| prefix == Path::new("/usr"));
    let mut candidates = Vec::new();
    for &family in wanted.families {
        let names = file_names(family);
        let bare = || names.iter().map(PathBuf::from);
        let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        let files = files.filter(|file| file.is_file() && (!file.ends_with(STANDARD) || family_of(file) == family));
        // Only the loader knows where the library of the system's own launcher is.
        candidates.extend(bare().filter(|_| in_system).chain(files).chain(bare()));
    }
    candidates
}

/// Of a library whose name does not say. Loading it to ask would leave its symbols in the process.
fn family_of(library: &Path) -> Family {
    let contents = fs::read(library).unwrap_or_default();
    let has = |text: &str| memchr::memmem::find(&contents, text.as_bytes()).is_some();
    if has("libopen-pal") || has("ompi_mpi_") { Family::OpenMpi } else { Family::Mpich }
}

fn below(prefixes: impl IntoIterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    prefixes.into_iter().flat_map(|prefix| LIBRARY_FOLDERS.map(|folder| prefix.join(folder)))
}

/// PREFIX, of PREFIX/bin/program.
fn prefix_of(program: &Path) -> Option<PathBuf> {
    program.ancestors().nth(2).map(Into::into)
}

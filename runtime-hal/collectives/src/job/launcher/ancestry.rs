//! Tells a launched process from a child that has only inherited its variables.

use super::detection::Launcher;
use mpi_transport::{ancestors, is_launcher};
use procfs::{
    ProcResult,
    net::{TcpNetEntry, TcpState},
    process::{FDTarget, MMPermissions, MMapPath, MemoryMap, Process},
};
use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    ffi::OsString,
};

/// Those that differ between any two processes that launchers start.
const PREFIXES: [&str; 7] =
    ["OMPI_COMM_WORLD_", "PMI_", "PMIX_RANK", "PMIX_NAMESPACE", "SLURM_PROCID", "SLURM_STEP_ID", "PALS_RANKID"];

/// As the process was started with them.
fn launch_variables(process: &Process) -> Option<BTreeMap<OsString, OsString>> {
    let is_of_launch = |name: &OsString| PREFIXES.iter().any(|it| name.as_encoded_bytes().starts_with(it.as_bytes()));
    Some(process.environ().ok()?.into_iter().filter(|(name, _)| is_of_launch(name)).collect())
}

/// Whether an ancestor with our place in the launch has started MPI. Any other is a script that has left the place to
/// us, even if it has the library, as a profiler's preloading or a parallel HDF5 gives it.
pub fn has_taken_our_place(launcher: Launcher) -> bool {
    let Some(ours) = Process::myself().ok().and_then(|it| launch_variables(&it)).filter(|it| !it.is_empty()) else {
        return false;
    };
    let above = ancestors().map_while(|id| Process::new(id as i32).ok().filter(|_| !is_launcher(id)));
    let mut in_our_place = above.take_while(|process| launch_variables(process).as_ref() == Some(&ours));
    in_our_place.any(|process| has_started_mpi(&process, launcher).unwrap_or(false))
}

fn has_started_mpi(process: &Process, launcher: Launcher) -> ProcResult<bool> {
    if let Some(port) = pmix_server_port().filter(|_| matches!(launcher, Launcher::OpenMpi | Launcher::Pmix)) {
        return Ok(tcp_sockets(process)?.iter().any(|socket| socket.remote_address.port() == port));
    }
    // PMI's socket is inherited, and shows no sign of use. But a running MPI waits for its peers somewhere.
    let maps = process.maps()?;
    let is_file = |map: &MemoryMap, start: &str| match &map.pathname {
        MMapPath::Path(path) => path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(start.as_bytes())),
        _ => false,
    };
    let is_shared =
        |map: &MemoryMap| map.perms.contains(MMPermissions::SHARED | MMPermissions::WRITE) && !is_file(map, "sem.");
    Ok(maps.iter().any(|map| is_file(map, "libmpi"))
        && (maps.iter().any(is_shared) || tcp_sockets(process)?.iter().any(|it| it.state == TcpState::Listen)))
}

/// The variable's name ends with the protocol's version, and its value with `tcp4://ADDRESS:PORT`.
fn pmix_server_port() -> Option<u16> {
    let addresses = env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PMIX_SERVER_URI"));
    let (_, address) = addresses.max()?;
    address.to_str()?.split_once("tcp")?.1.rsplit_once(':')?.1.parse().ok()
}

/// Those that it has opened itself. MPICH's launcher passes its own listener on to every process.
fn tcp_sockets(process: &Process) -> ProcResult<Vec<TcpNetEntry>> {
    let inherited = Process::new(process.stat()?.ppid).and_then(|parent| socket_inodes(&parent)).unwrap_or_default();
    let own = &socket_inodes(process)? - &inherited;
    if own.is_empty() {
        return Ok(Vec::new());
    }
    let all = process.tcp()?.into_iter().chain(process.tcp6().unwrap_or_default());
    Ok(all.filter(|socket| own.contains(&socket.inode)).collect())
}

fn socket_inodes(process: &Process) -> ProcResult<BTreeSet<u64>> {
    let inode = |target| if let FDTarget::Socket(inode) = target { Some(inode) } else { None };
    Ok(process.fd()?.flatten().filter_map(|file| inode(file.target)).collect())
}

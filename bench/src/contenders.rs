//! The things that are timed: our channel, an MPI library, and the floor.

use crate::{
    arena::{Arena, MAX_BYTES},
    pages::{self, HugePages},
};
use anyhow::{Result, bail, ensure};
use collectives::{Block, Channel, Job, JobOptions, Operation, Pattern};
use cpu::vectorized;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use std::{path::Path, ptr, slice};

/// One rank of a contender. It owns an operand and a result.
pub trait Contender {
    fn buffers(&mut self) -> [&mut [u8]; 2];
    fn run(&mut self, operation: &Operation, arena: &mut Arena) -> Result<()>;
    fn finish(self) -> Result<()>;
}

pub struct Ours {
    world: Channel,
    buffers: [Block; 2],
}

impl Ours {
    pub fn new(largest: usize) -> Result<Self> {
        let job = Job::join(JobOptions::default())?;
        let world = job.connect(job.processes(), None)?.remove(0);
        Ok(Self { buffers: [world.pool().allocate(largest)?, world.pool().allocate(largest)?], world })
    }
}

impl Contender for Ours {
    fn buffers(&mut self) -> [&mut [u8]; 2] {
        self.buffers.each_mut().map(|block| &mut block[..])
    }

    fn run(&mut self, operation: &Operation, _: &mut Arena) -> Result<()> {
        let [operand, result] = &mut self.buffers;
        Ok(self.world.run(operation, operand, result)?)
    }

    fn finish(self) -> Result<()> {
        self.world.job().leave()?;
        Ok(collectives::shut_down_mpi(None)?)
    }
}

/// Every argument of the MPI functions that we call is a pointer or an integer, and so fits a word.
type MpiFunction =
    unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> i32;

/// Open MPI or MPICH. They are loaded at run time, since one program cannot link both.
pub struct Mpi {
    library: Library,
    /// `MPI_COMM_WORLD`, `MPI_FLOAT` and `MPI_SUM`.
    handles: [usize; 3],
    /// All-gather, all-reduce, all-to-all, reduce-scatter and send-receive.
    functions: Vec<MpiFunction>,
    ranks: usize,
    buffers: [HugePages; 2],
}

impl Mpi {
    pub fn new(path: &Path, ranks: usize, largest: usize) -> Result<Self> {
        const MPICH_HANDLES: [usize; 3] = [0x4400_0000, 0x4c00_040a, 0x5800_0003];
        // SAFETY: it is an MPI library, whose symbols have the types that the standard gives them.
        unsafe {
            let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?;
            let address = |name: &str| library.get::<*const u8>(name.as_bytes()).map(|symbol| symbol.addr());
            let handles = match ["ompi_mpi_comm_world", "ompi_mpi_float", "ompi_mpi_op_sum"].map(address) {
                [Ok(world), Ok(float), Ok(sum)] => [world, float, sum],
                _ => MPICH_HANDLES,
            };
            let names = ["MPI_Allgather", "MPI_Allreduce", "MPI_Alltoall", "MPI_Reduce_scatter_block", "MPI_Sendrecv"];
            let functions = names
                .iter()
                .map(|name| library.get(name.as_bytes()).map(|symbol| *symbol))
                .collect::<Result<_, _>>()?;
            library.get::<unsafe extern "C" fn(*mut i32, *mut u8) -> i32>(b"MPI_Init")?(
                ptr::null_mut(),
                ptr::null_mut(),
            );
            Ok(Self {
                library,
                handles,
                functions,
                ranks,
                buffers: [HugePages::new(largest)?, HugePages::new(largest)?],
            })
        }
    }
}

impl Contender for Mpi {
    fn buffers(&mut self) -> [&mut [u8]; 2] {
        self.buffers.each_mut().map(HugePages::bytes)
    }

    fn run(&mut self, operation: &Operation, _: &mut Arena) -> Result<()> {
        let ([world, float, sum], count, mut status) = (self.handles, operation.count, [0u64; 8]);
        let ([send, recv], part) =
            (self.buffers.each_mut().map(|it| it.bytes().as_mut_ptr().expose_provenance()), count / self.ranks);
        let (function, given): (usize, &[usize]) = match operation.pattern {
            Pattern::AllGather => (0, &[send, part, float, recv, part, float, world]),
            Pattern::AllReduce(_) => (1, &[send, recv, count, float, sum, world]),
            Pattern::AllToAll => (2, &[send, part, float, recv, part, float, world]),
            Pattern::ReduceScatter(_) => (3, &[send, recv, count, float, sum, world]),
            Pattern::SendRecv { target: Some(target), source: Some(source) } => (
                4,
                &[
                    send,
                    count,
                    float,
                    target,
                    0,
                    recv,
                    count,
                    float,
                    source,
                    0,
                    world,
                    status.as_mut_ptr().expose_provenance(),
                ],
            ),
            other => bail!("{other:?} is not timed"),
        };
        let [a, b, c, d, e, f, g, h, i, j, k, l] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
        // SAFETY: the buffers are long enough. A C function ignores arguments beyond its own.
        ensure!(unsafe { self.functions[function](a, b, c, d, e, f, g, h, i, j, k, l) } == 0, "MPI failed");
        Ok(())
    }

    fn finish(self) -> Result<()> {
        // SAFETY: as in `new`.
        unsafe { self.library.get::<unsafe extern "C" fn() -> i32>(b"MPI_Finalize")?() };
        self.library.into_raw();
        Ok(())
    }
}

/// The least that an f32 sum on two ranks can do: each adds one half in place, with no checks.
pub struct Floor {
    rank: usize,
    buffers: [*mut u8; 2],
}

impl Floor {
    pub fn new(arena: &Arena, rank: usize) -> Self {
        // SAFETY: the arena has these bytes, and no rank uses them yet.
        arena.buffers(rank).into_iter().for_each(|start| unsafe { pages::make_huge(start, MAX_BYTES) });
        Self { rank, buffers: arena.buffers(rank) }
    }
}

vectorized! {
    fn add(left: &[f32], right: &[f32], first: &mut [f32], second: &mut [f32]) {
        for (((left, right), first), second) in left.iter().zip(right).zip(first).zip(second) {
            (*first, *second) = (left + right, left + right);
        }
    }
}

impl Contender for Floor {
    fn buffers(&mut self) -> [&mut [u8]; 2] {
        // SAFETY: the peer touches these only between the meetings in `run`.
        self.buffers.map(|start| unsafe { slice::from_raw_parts_mut(start, MAX_BYTES) })
    }

    fn run(&mut self, operation: &Operation, arena: &mut Arena) -> Result<()> {
        let (half, [[left, first], [right, second]]) = (operation.count / 2, [0, 1].map(|rank| arena.buffers(rank)));
        arena.meet();
        // SAFETY: between the meetings, this half of all four buffers is ours.
        let ours =
            |start: *mut u8| unsafe { slice::from_raw_parts_mut(start.cast::<f32>().add(self.rank * half), half) };
        add(ours(left), ours(right), ours(first), ours(second));
        arena.meet();
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

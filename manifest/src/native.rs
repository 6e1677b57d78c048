//! A module whose functions are machine code, which the runtime calls without IREE's VM.
//!
//! The vmfb has two VM functions that each give a buffer: [`CODE`], an ELF shared object without imports, and
//! [`CONSTANTS`]. Function `n` of [`Native::functions`] is the symbol `function_n`, an
//! `extern "C" fn(slots: *mut usize) -> i32` that gives 0 unless the runtime has told it to stop.
//!
//! The code finds all memory through its table of [slots](slot). A *reference* is two words: a slot's number, and an
//! offset in bytes from the address in that slot. Stored vmfbs depend on every name and number in this file.

use crate::{
    kernel::KernelCall,
    operation::{Kind, Reducer, Scalar},
    tensor::TensorType,
};
use serde::{Deserialize, Serialize};

pub const CODE: &str = "__native_code";
pub const CONSTANTS: &str = "__native_constants";
/// The code may read this many bytes before and after any tensor, and ignores what it finds there.
pub const SLACK_BYTES: usize = 512;
/// A smaller collective is over before another thread could have taken it.
pub const FEWEST_BYTES_OVERLAPPED: usize = 16 << 10;

/// What the table starts with.
pub mod slot {
    pub const SCRATCH: usize = 0;
    pub const CONSTANTS: usize = 1;
    /// For the runtime's own use.
    pub const CONTEXT: usize = 2;
    /// `fn(slots, site: usize, references, nest: Option<Nest>) -> i32` does a [`Site`](super::Site)'s work.
    /// A `Nest` is a `fn(slots, references, first_unit: usize, end_unit: usize)`.
    pub const SERVE: usize = 3;
    /// `fn(function: usize, x: *mut f64, y: *const f64, count: usize)` applies a
    /// [`LibraryFunction`](super::LibraryFunction) in place. Any third operands follow the second ones.
    pub const MATH: usize = 4;
    /// The arguments start here. The results follow, and then slots of the code's own.
    pub const PORTS: usize = 5;
}

/// The code passes its number.
#[derive(Clone, Copy)]
#[repr(usize)]
pub enum LibraryFunction {
    Cbrt = 0,
    Cos = 1,
    Power = 2,
    Remainder = 3,
    Sin = 4,
    Tan = 5,
    /// `x * y + z`, rounded once to f32, and to f64.
    SingleFma = 6,
    DoubleFma = 7,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Native {
    pub functions: Vec<NativeFunction>,
    pub sites: Vec<Site>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NativeFunction {
    pub name: String,
    pub arguments: Vec<TensorType>,
    pub results: Vec<(TensorType, Storage)>,
    pub scratch_bytes: usize,
    pub slots: usize,
}

/// Where a function leaves a result.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Storage {
    /// In a buffer that the runtime allocates.
    New,
    Argument(usize),
    EarlierResult(usize),
}

/// A place where the code calls the runtime.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Site {
    pub work: Work,
    /// As `file:line:column`, or empty.
    pub location: String,
    /// If that is in an installed library, the same for the user's own call that led there.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub caller: String,
}

/// Each lists its references.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Work {
    /// The nest's own. Its units are independent, so workers may share them. `cycles` estimates the whole.
    Nest {
        name: String,
        units: usize,
        cycles: u64,
        /// Of the arrays that it reads and writes.
        #[serde(default)]
        bytes: usize,
        /// Whether each call has a cost of its own, so that a worker should get all its units in one.
        #[serde(default)]
        repeats_work: bool,
    },
    /// `(operands…, results…)`, whose shapes are all static.
    Kernel(KernelCall),
    /// `(operands…, results…)`: the one of this number, among the calls that the host has bound to libraries' functions.
    Foreign {
        call: usize,
        name: String,
        aliases: Vec<[usize; 2]>,
        has_effects: bool,
    },
    /// `(operands…, results…)`, and the function in the place of a nest.
    Tiles(Tiles),
    /// `(array, offsets: i32, terms, result)` adds each term, in order, to the element at its offset, unless that is
    /// negative. The result may be in the array's place. Integers are given as signed ones.
    ScatterSum {
        scalar: Scalar,
        elements: usize,
        terms: usize,
    },
    /// `(source, target)`
    Copy {
        bytes: usize,
    },
    /// `(homes…)`: a loop has passed these buffers round among the slots from `first_slot` on. This moves the
    /// contents of each slot to its home. The last `spares` hold nothing that is needed.
    Restore {
        first_slot: usize,
        count: usize,
        spares: usize,
        bytes: usize,
    },
    /// Nothing, unless the job has failed.
    Poll,
    /// A loop starts, and ends. Inner ones say so only in code that was compiled for a profile.
    Enter,
    Leave,
    /// `(operand, [root: i32], [is_needed: i1], result)`
    Exchange(Transfer),
    /// The same, but it may go on until its `Wait`. The code leaves the operand and the result alone meanwhile.
    Start(Transfer),
    /// For the earliest `Start` that has had none.
    Wait,
    /// `(id: i32)`
    ReplicaId,
    PartitionId,
    /// `(seed: [u64; 2])`, which is another on each rank and at each call.
    Seed,
    /// `(root: i32, answer: i1)`
    IsRoot {
        grouping: usize,
    },
    /// `(tensor)`
    Read {
        stream: usize,
    },
    Write {
        stream: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transfer {
    pub kind: Kind,
    pub grouping: usize,
    pub reducer: Option<Reducer>,
    pub scalar: Scalar,
    /// In the operand and in the result.
    pub counts: [usize; 2],
    pub route: Option<Route>,
    /// The operand's type, for people to read.
    pub operand: String,
    /// Whether it has an `is_needed`, which is the same on all ranks. Without need it does nothing.
    #[serde(default)]
    pub is_conditional: bool,
}

/// Who sends to whom in a `send_recv`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// Whether the ids are partitions, not replicas.
    pub across_partitions: bool,
    /// (source, target)
    pub pairs: Vec<(usize, usize)>,
    pub sends: bool,
    pub receives: bool,
}

/// Runs a function for each tile of a batch, in any order, with a table of slots and a scratch of its own.
///
/// Every tile has `size` members, so the last may repeat some of the one before. The function's first two arguments are
/// `i64`s: the number of its first member, and how many it repeats.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiles {
    /// The function's.
    pub symbol: String,
    pub members: usize,
    pub size: usize,
    /// An estimate for one tile.
    pub cycles: u64,
    /// How many workers one tile's own ops could keep busy.
    pub width: usize,
    /// Each with whether the function writes to it.
    pub operands: Vec<(Portion, bool)>,
    pub results: Vec<(Portion, Storage)>,
    pub scratch_bytes: usize,
    pub slots: usize,
}

/// What one tile has of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Portion {
    /// All of it. Every tile gives the same such result.
    Whole { bytes: usize },
    /// The tensor is `[rows, members, bytes]`, and the tile has its own members in each row.
    Members { rows: usize, bytes: usize },
    /// The tensor is `[tiles, bytes]`.
    Partial { bytes: usize },
}

impl Work {
    /// Whether its results follow from its operands and the rank alone, so that it may be moved, repeated or dropped.
    pub fn is_pure(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::ReplicaId | Self::PartitionId)
    }

    /// Each is an operand's position, and that of the result that it may be in the place of.
    pub fn aliases(&self) -> &[[usize; 2]] {
        match self {
            Self::Foreign { aliases, .. } => aliases,
            Self::ScatterSum { .. } => &[[0, 0]],
            _ => &[],
        }
    }
}

impl Tiles {
    /// How many of the function's arguments come before the operands.
    pub const POSITIONS: usize = 2;

    pub fn count(&self) -> usize {
        self.members.div_ceil(self.size)
    }

    pub fn bytes_in_tile(&self, portion: Portion) -> usize {
        match portion {
            Portion::Whole { bytes } | Portion::Partial { bytes } => bytes,
            Portion::Members { rows, bytes } => rows * self.size * bytes,
        }
    }

    pub fn bytes_in_all(&self, portion: Portion) -> usize {
        match portion {
            Portion::Whole { bytes } => bytes,
            Portion::Partial { bytes } => self.count() * bytes,
            Portion::Members { rows, bytes } => rows * self.members * bytes,
        }
    }

    /// Of the operands, and then the results.
    pub fn portions(&self) -> impl Iterator<Item = Portion> {
        self.operands.iter().map(|it| it.0).chain(self.results.iter().map(|it| it.0))
    }
}

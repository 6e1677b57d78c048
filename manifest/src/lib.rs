//! What the compiler plugin tells the runtime about a module.
//!
//! The manifest is JSON, stored in the vmfb's module reflection under [`REFLECTION_KEY`]. Users
//! keep vmfbs, so a change that an older reader would misread needs a new [`VERSION`], and every
//! earlier version must still decode. Function signatures are not repeated here: IREE's own
//! `iree.abi.declaration` has them, for modules from the stock compiler too.

mod grid;
mod kernel;
mod names;
pub mod native;
mod operation;
mod sharding;
mod tensor;

pub use grid::{Extent, Grid, Grouping, ProcessGrid, Strategy};
pub use kernel::{Combiner, Kernel, KernelCall, Loop, MathFunction, Overhang, Routine, SortKey, Windows};
pub use names::{NAMES_KEY, Name, Names};
pub use operation::{Kind, Reducer, Scalar};
pub use sharding::Sharding;
pub use tensor::{ElementType, TensorType};

use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

pub const VERSION: u32 = 4;
pub const REFLECTION_KEY: &str = "collectives.manifest";
/// On a module that the importer wrote: the version of its format.
pub const IMPORT_VERSION_KEY: &str = "collectives.import_version";
/// The VM module from which a program imports its host streams.
pub const STREAM_MODULE: &str = "host_streams";
/// HAL's `send_recv` names a peer in a signed 16-bit field.
pub const MAX_RANKS: usize = 32_767;

/// All that is stored. [`Manifest`] is public API and cannot gain fields, so later ones go here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    #[serde(flatten)]
    pub manifest: Manifest,
    /// The import name of each [`KernelCall`]. Text, so that a runtime can name one that it lacks.
    #[serde(default)]
    pub kernels: BTreeSet<String>,
    /// By function name. A function without an entry may change any of its arguments.
    #[serde(default)]
    pub ownership: BTreeMap<String, Ownership>,
    /// `None` if IREE's VM runs the module.
    #[serde(default)]
    pub native: Option<native::Native>,
    /// What kept it from being native code, for people to read.
    #[serde(default)]
    pub fallback_reason: Option<String>,
}

/// Which of a function's arguments do not outlast a call, by position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    /// The code updates these in place. Unless the caller gives one up, the runtime passes a copy.
    pub overwritten: BTreeSet<usize>,
    /// The program's author has said that callers give these up.
    pub donated: BTreeSet<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub grid: Grid,
    pub groupings: Vec<Grouping>,
    pub collectives: Vec<Collective>,
    /// Indexed by the number that the program passes to [`STREAM_MODULE`].
    pub streams: Vec<Stream>,
    /// By function name.
    pub shardings: BTreeMap<String, FunctionShardings>,
    /// Part of a reduction runs as compiled code, which must then not flush subnormals to zero.
    pub keeps_subnormals: bool,
    /// What the compiled code needs of the CPU, by LLVM's names.
    pub cpu_features: Vec<String>,
}

/// One HAL collective in the module.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collective {
    pub kind: Kind,
    pub reducer: Option<Reducer>,
    pub scalar: Scalar,
    /// The HAL element count; `None` where it is known only at run time.
    pub count: Option<u64>,
    /// Index into [`Manifest::groupings`].
    pub grouping: usize,
    /// The operand's type, for people to read.
    pub operand: String,
    pub location: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stream {
    pub name: String,
    pub direction: Direction,
    /// The type of one transfer.
    pub tensor: TensorType,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the host to the program.
    In,
    Out,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FunctionShardings {
    pub arguments: Vec<Option<Sharding>>,
    pub results: Vec<Option<Sharding>>,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("its manifest has version {0}, and this release reads up to {VERSION}; upgrade iree-collectives")]
    TooNew(u32),
    #[error("its manifest is damaged: {0}")]
    Damaged(String),
}

impl Manifest {
    pub fn new(grid: Grid) -> Self {
        Self {
            version: VERSION,
            grid,
            groupings: Vec::new(),
            collectives: Vec::new(),
            streams: Vec::new(),
            shardings: BTreeMap::new(),
            keeps_subnormals: false,
            cpu_features: Vec::new(),
        }
    }

    /// The index of `grouping` in [`Self::groupings`], where it is added if it is new.
    pub fn intern(&mut self, grouping: &Grouping) -> usize {
        let normal = grouping.normalized(self.grid);
        self.groupings.iter().position(|known| *known == normal).unwrap_or_else(|| {
            self.groupings.push(normal);
            self.groupings.len() - 1
        })
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("every map in a manifest has string keys")
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        Stored::decode(text).map(|stored| stored.manifest)
    }
}

impl Stored {
    pub fn new(manifest: Manifest) -> Self {
        Self { manifest, kernels: BTreeSet::new(), ownership: BTreeMap::new(), native: None, fallback_reason: None }
    }

    /// The kernel calls that this release knows.
    pub fn calls(&self) -> impl Iterator<Item = KernelCall> {
        self.kernels.iter().filter_map(|name| KernelCall::from_import_name(name))
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("every map in a manifest has string keys")
    }

    pub fn decode(text: &str) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |error: serde_json::Error| DecodeError::Damaged(error.to_string());
        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        if version > VERSION {
            return Err(DecodeError::TooNew(version));
        }
        let stored: Self = serde_json::from_str(text).map_err(damaged)?;
        let manifest = &stored.manifest;
        if !(1..=MAX_RANKS).contains(&manifest.grid.fewest_ranks()) {
            return Err(DecodeError::Damaged("the rank count is out of range".into()));
        }
        if manifest.collectives.iter().any(|c| c.grouping >= manifest.groupings.len()) {
            return Err(DecodeError::Damaged("a collective names a missing grouping".into()));
        }
        Ok(stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored vmfbs hold this text, so it must decode for ever.
    const VERSION_1: &str = r#"{"version":1,
        "grid":{"replicas":{"exactly":2},"partitions":{"at_least":1}},
        "groupings":[{"strategy":"cross_replica","groups":[[1,0]]}],
        "collectives":[{"kind":"all_reduce","reducer":"sum","scalar":"f32","count":4,"grouping":0,
                        "operand":"tensor<4xf32>","location":"a.mlir:2:3"}],
        "streams":[{"name":"infeed","direction":"in","tensor":"tensor<2xui8>"}],
        "shardings":{"main":{"arguments":[{"tiles":[2],"tile_of_rank":[1,0],"stacked":false}],"results":[null]}},
        "keeps_subnormals":false,"cpu_features":["avx2"]}"#;

    #[test]
    fn version_1_decodes_and_round_trips() {
        let manifest = Manifest::decode(VERSION_1).unwrap();
        assert_eq!(manifest.collectives[0].scalar, Scalar::F32);
        assert_eq!(manifest.streams[0].tensor.element, ElementType::U8);
        assert_eq!(Manifest::decode(&manifest.encode()).unwrap(), manifest);
    }

    const VERSION_2: &str = r#"{"version":2,
        "grid":{"replicas":{"exactly":1},"partitions":{"exactly":1}},"groupings":[],"collectives":[],"streams":[],
        "shardings":{},"keeps_subnormals":false,"cpu_features":[],
        "kernels":["{\"kernel\":{\"math\":\"sin\"},\"operands\":[\"tensor<?xf64>\"],\"results\":[\"tensor<?xf64>\"],\"batch_axes\":1,\"shared_operand\":null}"],
        "ownership":{"main":{"overwritten":[0,2],"donated":[2]}}}"#;

    #[test]
    fn version_2_decodes_and_round_trips() {
        let stored = Stored::decode(VERSION_2).unwrap();
        let call = KernelCall::from_import_name(stored.kernels.first().unwrap()).unwrap();
        assert_eq!(call.kernel, Kernel::Math(MathFunction::Sin));
        assert_eq!(stored.ownership["main"].donated, BTreeSet::from([2]));
        assert_eq!(Stored::decode(&stored.encode()).unwrap(), stored);
    }

    #[test]
    fn a_later_version_asks_for_an_upgrade() {
        assert!(matches!(Manifest::decode(r#"{"version":5}"#), Err(DecodeError::TooNew(5))));
    }

    #[test]
    fn a_dangling_grouping_is_damage() {
        let text = VERSION_1.replace(r#""grouping":0"#, r#""grouping":1"#);
        assert!(matches!(Manifest::decode(&text), Err(DecodeError::Damaged(_))));
    }
}

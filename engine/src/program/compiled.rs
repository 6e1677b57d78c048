//! What the host makes of a program.

use crate::{
    failure::{Result, failure},
    values::{element::Element, view::View},
};
use hal::{Module, Rank};
use std::{collections::HashMap, sync::Arc};

/// The present `file:line:column` of each one that has changed since a module was compiled.
pub type Moves = HashMap<String, String>;

pub trait Compiler: Send + Sync {
    /// `code` is MLIR, and `options` a serialized `xla.CompileOptionsProto`.
    fn compile(&self, code: &[u8], options: &[u8]) -> Result<Compiled>;
    /// Takes what [`Source::serialize`] gave. `options` may be empty, and otherwise choose other devices.
    fn deserialize(&self, serialized: &[u8], options: &[u8]) -> Result<Compiled>;
}

/// What the host keeps of a program, for the questions that are seldom asked.
pub trait Source: Send + Sync {
    /// Estimates for one member, by name, such as `flops`.
    fn costs(&self) -> Result<Vec<(String, f32)>>;
    fn serialize(&self) -> Result<Vec<u8>>;
}

/// Takes and gives arrays as their bytes, in row-major order. Any thread may call it.
pub trait HostFunction: Send + Sync {
    fn call(&self, arguments: Vec<View>) -> Result<Vec<HostBytes>>;
}

/// An array that is still the host's.
pub type HostBytes = Box<dyn AsRef<[u8]>>;

/// Fails unless a host function has given just these numbers of bytes.
pub(crate) fn check_lengths(given: &[HostBytes], expected: impl Iterator<Item = usize>) -> Result {
    let are_right = given.iter().map(|it| (**it).as_ref().len()).eq(expected);
    are_right.then_some(()).ok_or_else(|| failure("a host function's results have the wrong sizes"))
}

pub struct Compiled {
    pub name: String,
    /// The device for each of the program's ranks.
    pub members: Vec<Rank>,
    pub replicas: usize,
    pub arguments: Vec<Port>,
    pub results: Vec<Port>,
    /// By result. Those that are missing are in the default.
    pub result_kinds: Vec<MemoryKind>,
    /// The positions of the arguments that a call consumes.
    pub donated: Vec<usize>,
    /// The partitioned program, as MLIR, from which JAX learns the shardings.
    pub description: Vec<u8>,
    /// The same in every process that has this program, wherever in its source that is.
    pub identity: u64,
    pub source: Box<dyn Source>,
    pub body: Body,
}

/// An argument or a result, as one rank sees it.
#[derive(Clone)]
pub enum Port {
    /// Orders JAX's effects. The body neither takes nor gives it.
    Token,
    Array(Element, Vec<usize>),
}

/// All are the rank's pool. They differ only in the name, which JAX checks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MemoryKind {
    #[default]
    Device,
    PinnedHost,
    UnpinnedHost,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::PinnedHost, Self::UnpinnedHost];

    pub fn name(self) -> &'static str {
        ["device", "pinned_host", "unpinned_host"][self as usize]
    }
}

pub enum Body {
    Module {
        module: Module,
        callbacks: Vec<Callback>,
        /// By the numbers that the module has for them.
        foreign_calls: Vec<foreign::Call>,
        /// In all of one member's values, as a measure of its work. `None` if that is unknown.
        elements: Option<u64>,
        moves: Moves,
    },
    /// A small op that is not worth compiling, with a function for each member.
    Host {
        functions: Vec<Arc<dyn HostFunction>>,
        /// Whether every member has the same arguments and results, so that one can do the work for all.
        is_replicated: bool,
        /// In place of collectives, each function gets every member's part of the arguments at these positions.
        gathered: Vec<usize>,
        successor: Successor,
    },
}

/// The module that takes over from the host's functions, if they are called often.
pub struct Successor {
    pub after_calls: u64,
    pub compile: Box<dyn Fn() -> Result<Compiled> + Send + Sync>,
}

/// A place where a module calls the host, through streams that are given by name.
pub struct Callback {
    pub function: Arc<dyn HostFunction>,
    /// The module writes the operands, then to this stream, and then reads the results.
    pub trigger: String,
    pub results: Vec<String>,
}

//! A function as the statements that its code runs.

use crate::graph::{Fold, Graph, NodeId, Op, Value};

#[derive(Default)]
pub struct Body {
    pub steps: Vec<Step>,
    /// These put the yields that are in memory where they belong,
    pub moves: Vec<Move>,
    /// and these do so for a loop by passing its buffers round.
    pub rotations: Vec<Rotation>,
}

pub enum Step {
    Nest(Nest),
    /// A node whose result needs no work: it is in its operand's buffer, among the constants, or undefined.
    Alias(NodeId),
    Call(NodeId),
    Copy(Move),
    While(NodeId, Body),
    Exit(Value),
    Case(NodeId, Vec<Body>),
}

/// Loops that compute some values, and on the way all that is fused into those.
pub struct Nest {
    pub root: Root,
    pub outputs: Vec<Value>,
    /// The stored values that it reads, and whether it reads only the element that it is about to write.
    pub leaves: Vec<(Value, bool)>,
    /// Roughly, in vector instructions.
    pub cost: usize,
    /// Whether it is so small that it needs no function of its own.
    pub is_inline: bool,
    pub location: usize,
    /// Outermost first.
    pub loops: Vec<Loop>,
    pub cycles: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Root {
    /// Element by element, for outputs of one shape.
    Map,
    Reduce(NodeId),
    Update(NodeId),
}

/// Runs along an axis, and along those before it that everything in the nest reads as one with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub axis: usize,
    pub length: usize,
    /// How far one trip goes, in the lanes of its vectors. The last tile may overlap the one before.
    pub tile: usize,
    pub is_reduced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub base: Base,
    pub offset: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Base {
    Buffer(usize),
    Constant(usize),
    /// Where a value that is in registers is stored, if anything asks.
    Home(Value),
}

#[derive(Clone, Copy)]
pub struct Move {
    pub from: Place,
    pub to: Place,
    pub bytes: usize,
}

/// At the end of a trip, each buffer takes the address of the next, and the last that of the first.
pub struct Rotation {
    pub buffers: Vec<usize>,
    /// Whether the last is a temporary of the body's, and not part of the state.
    pub has_spare: bool,
    pub first_slot: usize,
    pub bytes: usize,
}

impl Root {
    /// For people to read.
    pub fn name(self) -> &'static str {
        match self {
            Self::Map => "elementwise",
            Self::Reduce(_) => "reduction",
            Self::Update(_) => "update",
        }
    }
}

impl Loop {
    pub fn trips(self) -> usize {
        self.length.div_ceil(self.tile)
    }

    pub fn overlaps(self) -> bool {
        !self.length.is_multiple_of(self.tile)
    }
}

impl Nest {
    /// What it evaluates at each point of its loops.
    pub fn inputs<'a>(&'a self, graph: &'a Graph) -> &'a [Value] {
        let count = self.outputs.len();
        match self.root {
            Root::Map => &self.outputs,
            Root::Reduce(node) => &graph[node].operands[..count],
            Root::Update(node) => &graph[node].operands[count..2 * count + 2],
        }
    }

    /// How many elements into its arrays an update starts, if that is known now. Then equal updates share code.
    pub fn known_start(&self, graph: &Graph) -> Option<usize> {
        let inputs = Some(self.inputs(graph)).filter(|_| matches!(self.root, Root::Update(_)))?;
        graph.integer(inputs[inputs.len() - 2])?.try_into().ok()
    }

    /// Whether the order in which it takes in elements is free.
    pub fn commutes(&self, graph: &Graph) -> bool {
        let Root::Reduce(node) = self.root else { return true };
        !matches!(graph[node].op, Op::Reduce { fold: Fold::Block { commutes: false, .. }, .. })
    }
}

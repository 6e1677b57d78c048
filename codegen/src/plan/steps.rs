//! A function as the statements that its code runs.

use super::layout::Place;
use crate::graph::{Fold, Graph, NodeId, Reduction, Update, Value};
use rustc_hash::FxHashSet;
use std::{ops::Range, slice};

#[derive(Default)]
pub struct Body {
    pub steps: Vec<Step>,
    /// These put the yields that are in memory where they belong,
    pub moves: Vec<Move>,
    /// and these do so for a loop by passing its buffers round.
    pub rotations: Vec<Rotation>,
    /// The stored values from outside that it reads.
    pub captures: Vec<Value>,
    /// Guesses at the length of its code, and at the time of one pass through it.
    pub weight: usize,
    pub cycles: u64,
}

pub enum Step {
    Nest(Nest),
    /// A node whose result needs no work: it is in its operand's buffer, among the constants, or undefined.
    Alias(NodeId),
    Call(NodeId),
    /// The two halves of a collective's call. Waits come in the order of their starts.
    Start(NodeId),
    Wait(NodeId),
    Copy(Move),
    While(NodeId, Body),
    Exit(Value),
    Case(NodeId, Vec<Body>),
}

/// Loops that compute some values, and on the way all that is fused into those.
#[derive(Clone)]
pub struct Nest {
    pub root: Root,
    pub outputs: Vec<Value>,
    pub leaves: Vec<Leaf>,
    /// Roughly, in vector instructions.
    pub cost: usize,
    /// Whether it is so small that it needs no function of its own.
    pub is_inline: bool,
    pub location: usize,
    /// Outermost first.
    pub loops: Vec<Loop>,
    pub cycles: u64,
    /// If it is done in two steps.
    pub part: Option<Part>,
}

/// The interior of a nest runs while some of its leaves are unfinished, and its border afterwards.
#[derive(Clone)]
pub struct Part {
    /// The interior's, in each loop.
    pub trips: Vec<Range<usize>>,
    pub is_interior: bool,
}

/// A stored value that a nest reads.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub value: Value,
    /// Whether the nest reads it only at the index that it is about to write.
    pub is_aligned: bool,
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

#[derive(Clone, Copy)]
pub struct Move {
    pub value: Value,
    pub from: Place,
    pub to: Place,
}

/// At the end of a trip, each buffer takes the address of the next, and the last that of the first.
pub struct Rotation {
    pub buffers: Vec<usize>,
    /// Whether the last is a temporary of the body's, and not part of the state.
    pub has_spare: bool,
    pub first_slot: usize,
    pub bytes: usize,
}

impl Step {
    pub fn bodies(&self) -> &[Body] {
        match self {
            Self::While(_, body) => slice::from_ref(body),
            Self::Case(_, branches) => branches,
            _ => &[],
        }
    }

    pub fn bodies_mut(&mut self) -> &mut [Body] {
        match self {
            Self::While(_, body) => slice::from_mut(body),
            Self::Case(_, branches) => branches,
            _ => &mut [],
        }
    }

    /// The stored values that it reads, or that its bodies capture.
    pub fn uses(&self, graph: &Graph) -> Vec<Value> {
        match self {
            Self::Nest(nest) => {
                let arrays = nest.update(graph).map_or(&[][..], |update| update.arrays);
                let begun = nest.outputs.iter().filter(|_| nest.is_border());
                arrays.iter().chain(begun).copied().chain(nest.leaves.iter().map(|leaf| leaf.value)).collect()
            }
            Self::Wait(node) => [&graph[*node].operands[..], &graph[*node].results].concat(),
            Self::Alias(node) | Self::Call(node) | Self::Start(node) | Self::While(node, _) | Self::Case(node, _) => {
                let captures = self.bodies().iter().flat_map(|body| &body.captures);
                graph[*node].operands.iter().chain(captures).copied().collect()
            }
            Self::Exit(goes_on) => vec![*goes_on],
            Self::Copy(copy) => vec![copy.value],
        }
    }

    pub fn results<'a>(&'a self, graph: &'a Graph) -> &'a [Value] {
        match self {
            Self::Nest(nest) => &nest.outputs,
            Self::Alias(node) | Self::Call(node) | Self::Start(node) | Self::While(node, _) | Self::Case(node, _) => {
                &graph[*node].results
            }
            Self::Wait(_) | Self::Exit(_) | Self::Copy(_) => &[],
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
    /// For people to read.
    pub fn name(&self) -> &'static str {
        match self.root {
            Root::Map if self.is_interior() => "interior",
            Root::Map if self.is_border() => "border",
            Root::Map => "elementwise",
            Root::Reduce(_) => "reduction",
            Root::Update(_) => "update",
        }
    }

    pub fn is_interior(&self) -> bool {
        self.part.as_ref().is_some_and(|part| part.is_interior)
    }

    pub fn is_border(&self) -> bool {
        self.part.as_ref().is_some_and(|part| !part.is_interior)
    }

    pub fn reduction<'a>(&self, graph: &'a Graph) -> Option<Reduction<'a>> {
        if let Root::Reduce(node) = self.root { graph[node].as_reduction() } else { None }
    }

    pub fn update<'a>(&self, graph: &'a Graph) -> Option<Update<'a>> {
        if let Root::Update(node) = self.root { graph[node].as_update() } else { None }
    }

    /// What it evaluates at each point of its loops.
    pub fn inputs(&self, graph: &Graph) -> Vec<Value> {
        match (self.reduction(graph), self.update(graph)) {
            (Some(reduction), _) => reduction.inputs.to_vec(),
            (_, Some(update)) => [update.updates, &[update.offsets, update.is_inside]].concat(),
            _ => self.outputs.clone(),
        }
    }

    /// The shape that its loops run over.
    pub fn shape<'a>(&self, graph: &'a Graph) -> &'a [usize] {
        &graph[self.inputs(graph)[0]].shape
    }

    pub fn reads(&self, value: Value) -> bool {
        self.leaves.iter().any(|leaf| leaf.value == value)
    }

    /// The nodes that it computes on the way from its leaves to its inputs, in the order of the graph.
    pub fn fused(&self, graph: &Graph) -> Vec<NodeId> {
        let (mut pending, mut found) = (self.inputs(graph), Vec::new());
        let mut seen = FxHashSet::from_iter(self.leaves.iter().map(|leaf| leaf.value));
        while let Some(value) = pending.pop() {
            if let Some(node) = graph.node_of(value).filter(|_| seen.insert(value)) {
                let (_, evaluated) = graph[node].arrays_and_elements();
                pending.extend(evaluated);
                found.push(node);
            }
        }
        found.sort_unstable();
        found
    }

    /// How many elements into its arrays an update starts, if that is known now. Then equal updates share code.
    pub fn known_start(&self, graph: &Graph) -> Option<usize> {
        let update = self.update(graph).filter(|update| graph.integer(update.is_inside).is_some())?;
        graph.integer(update.offsets)?.try_into().ok()
    }

    /// Whether it must take in its terms one after the other.
    pub fn is_ordered(&self, graph: &Graph) -> bool {
        self.reduction(graph).is_some_and(|reduction| matches!(reduction.fold, Fold::Ordered(_)))
    }
}

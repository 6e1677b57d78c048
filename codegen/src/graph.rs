//! The program: tensors of static shapes, each defined once, in blocks that loops and branches nest.

use crate::{element::Element, scalar_op::ScalarOp, view::View};
use manifest::native::Work;
use std::{ops::Index, rc::Rc};

/// A tensor of at most this many elements lives in registers.
pub const REGISTER_ELEMENTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(crate) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub(crate) u32);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub element: Element,
    pub shape: Rc<[usize]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bits of a constant without axes.
    Scalar(u64),
    /// An index into [`Graph::constants`].
    Constant(usize),
    /// Elements that nothing reads before it has updated them.
    Undefined,
    /// Along its one axis.
    Iota,
    /// On operands of the result's shape.
    Elementwise(ScalarOp),
    View(View),
    /// One that joins axes. The others are views.
    Reshape,
    Concatenate(usize),
    /// `(array, offsets)`: each element is the array's at its own offset, plus these strides times its index.
    Take(Vec<i64>),
    /// `(inputs…, starts…, captures…)`. With several `parts`, each gives a fold of its own, along a new first axis.
    Reduce {
        axes: Vec<usize>,
        fold: Fold,
        parts: usize,
    },
    /// `(arrays…, updates…, offsets, is_inside, captures…)`: the inverse of `Take`, in the order of the updates and
    /// only where they are inside. Along the first axis of the updates, `is_disjoint` ones reach different elements.
    Update {
        strides: Vec<i64>,
        fold: Option<Fold>,
        is_disjoint: bool,
    },
    /// The operand's bytes as another type.
    Reinterpret,
    /// The operand, which is stored here, and merged with nothing like it.
    Barrier,
    /// The operand, computed anew for one user that may overwrite it.
    Private,
    /// An index into [`Graph::calls`].
    Call(usize),
    /// Its results are its block's parameters on the trip that the block's `Exit` ends.
    While(BlockId),
    /// `(goes_on)`
    Exit,
    /// `(index: i32)`. An index out of range takes the last branch.
    Case(Vec<BlockId>),
}

/// How accumulators take in new elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Each by an op of its own that has an [identity](ScalarOp::identity).
    Plain(Vec<ScalarOp>),
    /// By a block on scalars, whose parameters are the accumulators and then the elements.
    Block { block: BlockId, commutes: bool },
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Value>,
    pub results: Vec<Value>,
    /// An index into [`Graph::locations`].
    pub location: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub parameters: Vec<Value>,
    pub nodes: Vec<NodeId>,
    pub yields: Vec<Value>,
}

pub(crate) struct Definition {
    pub of_type: Type,
    /// `None` for a parameter.
    pub node: Option<NodeId>,
    /// How many blocks enclose it.
    pub depth: usize,
}

/// Passes add to it, and remove nothing. A program is what its outermost block reaches.
#[derive(Default)]
pub struct Graph {
    pub(crate) values: Vec<Definition>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) blocks: Vec<Block>,
    pub(crate) constants: Vec<Rc<[u8]>>,
    pub(crate) calls: Vec<Work>,
    pub(crate) locations: Vec<String>,
}

impl Type {
    pub fn new(element: Element, shape: &[usize]) -> Self {
        Self { element, shape: shape.into() }
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn bytes(&self) -> usize {
        self.count() * self.element.bytes()
    }

    pub fn fits_registers(&self) -> bool {
        (1..=REGISTER_ELEMENTS).contains(&self.count())
    }
}

impl Op {
    /// Those that it runs as statements.
    pub fn blocks(&self) -> &[BlockId] {
        match self {
            Self::While(body) => std::slice::from_ref(body),
            Self::Case(branches) => branches,
            _ => &[],
        }
    }

    /// Whether it only names elements that are there already, or that its index gives.
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Scalar(_) | Self::Constant(_) | Self::Iota | Self::View(_) | Self::Reshape)
    }
}

impl Graph {
    pub fn definition(&self, value: Value) -> Option<&Node> {
        self.values[value.0 as usize].node.map(|node| &self[node])
    }

    pub(crate) fn node_of(&self, value: Value) -> Option<NodeId> {
        self.values[value.0 as usize].node
    }

    /// The bits of every element, if they are one constant.
    pub fn splat(&self, value: Value) -> Option<u64> {
        let node = self.definition(value)?;
        match node.op {
            Op::Scalar(bits) => Some(bits),
            Op::View(_) => self.splat(node.operands[0]),
            _ => None,
        }
    }

    pub fn integer(&self, value: Value) -> Option<i128> {
        let element = self[value].element;
        self.splat(value).filter(|_| !element.is_float()).map(|bits| element.decode(bits))
    }

    /// What `value` is a view of, or itself.
    pub(crate) fn source(&self, value: Value) -> Value {
        self.definition(value).filter(|node| matches!(node.op, Op::View(_))).map_or(value, |node| node.operands[0])
    }

    /// The map that a view or a reshape has.
    pub(crate) fn view_of(&self, node: &Node) -> Option<View> {
        match &node.op {
            Op::View(view) => Some(view.clone()),
            Op::Reshape => Some(View::of_reshape(&self[node.operands[0]].shape, &self[node.results[0]].shape)),
            _ => None,
        }
    }

    /// Where the result starts in the operand's bytes, if it is one run of those.
    pub(crate) fn start_in_operand(&self, node: &Node) -> Option<usize> {
        match &node.op {
            Op::View(view) => {
                let (from, to) = (&self[node.operands[0]], &self[node.results[0]]);
                Some(view.start_of_run(&from.shape, &to.shape)? * from.element.bytes())
            }
            Op::Reshape | Op::Reinterpret | Op::Barrier | Op::Elementwise(ScalarOp::Bitcast) => Some(0),
            _ => None,
        }
    }

    /// Whether the result is all of the operand's bytes, in their order.
    pub(crate) fn renames(&self, node: &Node) -> bool {
        self.start_in_operand(node).is_some() && self[node.operands[0]].bytes() == self[node.results[0]].bytes()
    }

    /// Whether other ranks or the host can tell when it runs.
    pub(crate) fn communicates(&self, node: &Node) -> bool {
        use Work::*;
        let is_seen = |call| {
            matches!(self.calls[call], Exchange(_) | Read { .. } | Write { .. } | Foreign { has_effects: true, .. })
        };
        matches!(node.op, Op::Call(call) if is_seen(call))
    }

    /// The nodes of a block and of those in it, each before its own blocks'.
    pub(crate) fn walk(&self, block: BlockId) -> Vec<NodeId> {
        let (mut all, mut pending) = (Vec::new(), Vec::from_iter(self[block].nodes.iter().rev().copied()));
        while let Some(node) = pending.pop() {
            all.push(node);
            pending.extend(self[node].op.blocks().iter().flat_map(|inner| &self[*inner].nodes).rev());
        }
        all
    }

    /// What a node and its blocks use, some of which they may define themselves.
    pub(crate) fn uses(&self, node: NodeId) -> Vec<Value> {
        let mut uses = self[node].operands.clone();
        for &block in self[node].op.blocks() {
            uses.extend(self[block].nodes.iter().flat_map(|inner| self.uses(*inner)));
            uses.extend(&self[block].yields);
        }
        uses
    }

    /// The arrays that a node would like to overwrite, each with the result that it becomes.
    pub(crate) fn overwritten(&self, node: &Node) -> Vec<(Value, Value)> {
        let results = node.results.iter().copied();
        match &node.op {
            Op::Update { .. } | Op::While(_) => node.operands.iter().copied().zip(results).collect(),
            Op::Call(call) => match &self.calls[*call] {
                Work::Foreign { aliases, .. } => {
                    aliases.iter().map(|[operand, result]| (node.operands[*operand], node.results[*result])).collect()
                }
                _ => Vec::new(),
            },
            Op::Case(branches) => {
                let outer = |(position, result): (usize, Value)| {
                    let depth = self.values[result.0 as usize].depth;
                    let mut starts = branches.iter().map(|it| self.before_updates(self[*it].yields[position], depth));
                    Some((
                        starts.find_map(|start| start.filter(|it| self[*it].bytes() == self[result].bytes()))?,
                        result,
                    ))
                };
                results.enumerate().filter_map(outer).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The array from at most this depth that `value` is, or has been made from in place.
    fn before_updates(&self, mut value: Value, depth: usize) -> Option<Value> {
        while self.values[value.0 as usize].depth > depth {
            let node = self.definition(value)?;
            value = match self.renames(node) {
                true => node.operands[0],
                false => self.overwritten(node).into_iter().find(|(_, result)| *result == value)?.0,
            };
        }
        Some(value)
    }
}

impl Index<Value> for Graph {
    type Output = Type;

    fn index(&self, value: Value) -> &Type {
        &self.values[value.0 as usize].of_type
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.0 as usize]
    }
}

impl Index<BlockId> for Graph {
    type Output = Block;

    fn index(&self, block: BlockId) -> &Block {
        &self.blocks[block.0 as usize]
    }
}

//! The program: tensors of static shapes, each defined once, in blocks that loops and branches nest.

use crate::{element::Element, scalar_op::ScalarOp, view::View};
use manifest::native::Work;
use std::{ops::Index, rc::Rc};

/// A tensor of at most this many elements lives in registers.
pub const REGISTER_ELEMENTS: usize = 16;
/// Along a last axis of at most this length, each lane of a vector has its own piece of a concatenation.
pub const LONGEST_AXIS_OF_LANES: usize = 8;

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
    /// `(inputs…, starts…, captures…)`, as [`Reduction`] names them.
    Reduce {
        axes: Vec<usize>,
        fold: Fold,
        parts: usize,
    },
    /// `(arrays…, updates…, offsets, is_inside, captures…)`, as [`Update`] names them.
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
    /// By a block on scalars, whose parameters are the accumulators and then the elements. It takes them in order.
    Ordered(BlockId),
    /// By such a block that is proved to keep one side or the other, and to be associative, as `argmax`'s is. The
    /// `select` that gives the `leader`th yield says which side.
    Selection { block: BlockId, leader: usize },
}

/// Folds some axes of its inputs away.
#[derive(Clone, Copy)]
pub struct Reduction<'a> {
    pub inputs: &'a [Value],
    /// A scalar for each input.
    pub starts: &'a [Value],
    pub axes: &'a [usize],
    pub fold: &'a Fold,
    /// If there are several, each folds some of the terms, and they lie along a new first axis.
    pub parts: usize,
}

/// The inverse of `Take`, in the order of the updates.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub arrays: &'a [Value],
    pub updates: &'a [Value],
    /// Each update goes to its own offset, plus the `strides` times its index,
    pub offsets: Value,
    /// and only where this holds.
    pub is_inside: Value,
    pub strides: &'a [i64],
    /// Without one, the updates replace what is there.
    pub fold: Option<&'a Fold>,
    /// Whether the updates at different places along their first axis reach different elements.
    pub is_disjoint: bool,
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
    pub(crate) locations: Rc<Vec<Location>>,
    /// Whether a collective must run even if nothing uses its result, since it may meet another on another rank.
    pub(crate) keeps_exchanges: bool,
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

impl Fold {
    pub fn block(&self) -> Option<BlockId> {
        match *self {
            Self::Plain(_) => None,
            Self::Ordered(block) | Self::Selection { block, .. } => Some(block),
        }
    }
}

impl Node {
    pub fn as_reduction(&self) -> Option<Reduction<'_>> {
        let Op::Reduce { axes, fold, parts } = &self.op else { return None };
        let (inputs, rest) = self.operands.split_at_checked(self.results.len())?;
        Some(Reduction { inputs, starts: rest.get(..inputs.len())?, axes, fold, parts: *parts })
    }

    pub fn as_update(&self) -> Option<Update<'_>> {
        let Op::Update { strides, fold, is_disjoint } = &self.op else { return None };
        let (arrays, rest) = self.operands.split_at_checked(self.results.len())?;
        let (updates, &[offsets, is_inside, ..]) = rest.split_at_checked(arrays.len())? else { return None };
        Some(Update { arrays, updates, offsets, is_inside, strides, fold: fold.as_ref(), is_disjoint: *is_disjoint })
    }

    /// Of a node that is fused: the operands that it needs in memory, and those that it evaluates.
    pub fn arrays_and_elements(&self) -> (&[Value], &[Value]) {
        if matches!(self.op, Op::Take(_)) { self.operands.split_at(1) } else { (&[], &self.operands) }
    }

    pub fn fold(&self) -> Option<&Fold> {
        match &self.op {
            Op::Reduce { fold, .. } => Some(fold),
            Op::Update { fold, .. } => fold.as_ref(),
            _ => None,
        }
    }
}

impl Graph {
    /// A node that is in no block yet, and defines its results at `depth`.
    pub(crate) fn add_node(
        &mut self,
        op: Op,
        operands: &[Value],
        results: &[Type],
        depth: usize,
        location: usize,
    ) -> NodeId {
        let node = NodeId(self.nodes.len() as u32);
        let results = results.iter().map(|it| self.add_value(it.clone(), Some(node), depth)).collect();
        self.nodes.push(Node { op, operands: operands.to_vec(), results, location });
        node
    }

    pub(crate) fn add_value(&mut self, of_type: Type, node: Option<NodeId>, depth: usize) -> Value {
        self.values.push(Definition { of_type, node, depth });
        Value(self.values.len() as u32 - 1)
    }

    pub(crate) fn add_block(&mut self, block: Block) -> BlockId {
        self.blocks.push(block);
        BlockId(self.blocks.len() as u32 - 1)
    }

    pub fn definition(&self, value: Value) -> Option<&Node> {
        self.values[value.0 as usize].node.map(|node| &self[node])
    }

    pub(crate) fn node_of(&self, value: Value) -> Option<NodeId> {
        self.values[value.0 as usize].node
    }

    /// How many blocks enclose the one that defines it.
    pub(crate) fn depth(&self, value: Value) -> usize {
        self.values[value.0 as usize].depth
    }

    /// What a call asks of the runtime.
    pub(crate) fn work(&self, node: &Node) -> Option<&Work> {
        if let Op::Call(call) = node.op { Some(&self.calls[call]) } else { None }
    }

    /// How many elements of each input a reduction folds into one. 1 for any other node.
    pub(crate) fn terms(&self, node: &Node) -> usize {
        node.as_reduction().map_or(1, |it| it.axes.iter().map(|axis| self[it.inputs[0]].shape[*axis]).product())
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
        matches!(self.work(node), Some(Exchange(_) | Read { .. } | Write { .. } | Foreign { has_effects: true, .. }))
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

/// As a [`Site`](manifest::native::Site) has them.
#[derive(Clone, Default)]
pub struct Location {
    pub position: String,
    pub caller: String,
}

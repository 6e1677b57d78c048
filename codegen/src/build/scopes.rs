//! Puts each new node in the outermost block that can have it, unless an equal one is there already.

use crate::{
    element::Element,
    graph::{Block, BlockId, Graph, Location, NodeId, Op, Type, Value},
};
use manifest::native::Work;
use rustc_hash::FxHashMap;
use std::{ops::Deref, rc::Rc};

/// A value of more elements that is also larger than its operands stays in its loop, where it may never be stored.
const MOST_ELEMENTS_INFLATED: usize = 1 << 16;

#[derive(Default)]
pub struct Builder {
    pub(crate) graph: Graph,
    scopes: Vec<Scope>,
    known_constants: FxHashMap<Rc<[u8]>, usize>,
    pub(crate) location: usize,
}

#[derive(Default)]
struct Scope {
    block: Block,
    /// Whether it may not run at all, so that work must not leave it.
    is_branch: bool,
    known: FxHashMap<(Op, Vec<Value>, Vec<Type>), NodeId>,
}

impl Deref for Builder {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl Builder {
    /// A number for a `file:line:column`.
    pub fn add_location(&mut self, location: Location) -> usize {
        Rc::make_mut(&mut self.graph.locations).push(location);
        self.graph.locations.len() - 1
    }

    /// Of the nodes from now on.
    pub fn set_location(&mut self, location: usize) {
        self.location = location;
    }

    /// Every collective then runs, whether or not its result is used.
    pub fn keep_exchanges(&mut self) {
        self.graph.keeps_exchanges = true;
    }

    /// Starts a function, a loop's body or a fold's block, and gives its parameters.
    pub fn begin(&mut self, parameters: &[Type]) -> Vec<Value> {
        let depth = self.scopes.len();
        let parameters = Vec::from_iter(parameters.iter().map(|it| self.graph.add_value(it.clone(), None, depth)));
        self.scopes
            .push(Scope { block: Block { parameters: parameters.clone(), ..Block::default() }, ..Scope::default() });
        parameters
    }

    pub fn begin_branch(&mut self) {
        self.scopes.push(Scope { is_branch: true, ..Scope::default() });
    }

    pub fn end(&mut self, yields: Vec<Value>) -> BlockId {
        let scope = self.scopes.pop().expect("a block has begun");
        self.graph.add_block(Block { yields, ..scope.block })
    }

    pub fn scalar(&mut self, element: Element, bits: u64) -> Value {
        self.pure(Op::Scalar(bits), &[], Type::new(element, &[]))
    }

    /// `bytes` are the elements in row-major order, with a byte for each boolean.
    pub fn constant(&mut self, of_type: Type, bytes: &[u8]) -> Value {
        if of_type.count() == 1 {
            let bits = bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
            let scalar = self.scalar(of_type.element, bits);
            return self.spread(scalar, &of_type.shape);
        }
        let index = self.known_constants.get(bytes).copied().unwrap_or_else(|| {
            self.graph.constants.push(bytes.into());
            let index = self.graph.constants.len() - 1;
            self.known_constants.insert(self.graph.constants[index].clone(), index);
            index
        });
        self.pure(Op::Constant(index), &[], of_type)
    }

    pub fn undefined(&mut self, of_type: Type) -> Value {
        self.pinned(Op::Undefined, &[], &[of_type])[0]
    }

    pub fn barrier(&mut self, value: Value) -> Value {
        self.pinned(Op::Barrier, &[value], &[self[value].clone()])[0]
    }

    pub fn call(&mut self, work: Work, operands: &[Value], results: &[Type]) -> Vec<Value> {
        let is_pure = work.is_pure();
        let mut operands = operands.to_vec();
        work.aliases().iter().for_each(|[operand, _]| operands[*operand] = self.private(operands[*operand]));
        self.graph.calls.push(work);
        let op = Op::Call(self.graph.calls.len() - 1);
        if is_pure { self.pure_results(op, &operands, results) } else { self.pinned(op, &operands, results) }
    }

    pub(crate) fn pure(&mut self, op: Op, operands: &[Value], result: Type) -> Value {
        if result.count() == 0 { self.undefined(result) } else { self.pure_results(op, operands, &[result])[0] }
    }

    pub(crate) fn pure_results(&mut self, op: Op, operands: &[Value], results: &[Type]) -> Vec<Value> {
        let needed = operands.iter().map(|it| self.depth(*it)).max().unwrap_or(0);
        let key = (op, operands.to_vec(), results.to_vec());
        if let Some(node) = self.scopes[needed..].iter().find_map(|scope| scope.known.get(&key)) {
            return self[*node].results.clone();
        }
        let largest = operands.iter().map(|it| self[self.source(*it)].count()).max().unwrap_or(0);
        let depth = match results[0].count() {
            _ if key.0.is_free() => needed,
            count if count > largest.max(MOST_ELEMENTS_INFLATED) => self.scopes.len() - 1,
            _ => needed.max(self.scopes.iter().rposition(|scope| scope.is_branch).unwrap_or(0)),
        };
        let node = self.append(key.0.clone(), operands, results, depth);
        self.scopes[depth].known.insert(key, node);
        self[node].results.clone()
    }

    /// A node that stays where it is.
    pub(crate) fn pinned(&mut self, op: Op, operands: &[Value], results: &[Type]) -> Vec<Value> {
        let node = self.append(op, operands, results, self.scopes.len() - 1);
        self[node].results.clone()
    }

    pub(crate) fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|value| self[*value].clone()).collect()
    }

    /// Whether `value` is there for the block that is being built.
    pub(crate) fn is_visible(&self, value: Value) -> bool {
        self.depth(value) < self.scopes.len()
    }

    fn append(&mut self, op: Op, operands: &[Value], results: &[Type], depth: usize) -> NodeId {
        let node = self.graph.add_node(op, operands, results, depth, self.location);
        self.scopes[depth].block.nodes.push(node);
        node
    }
}

//! How the reads of a fused computation move with its index.

use crate::{
    graph::{Graph, Op, Value},
    view::strides,
};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Past this many, they are taken to depend on every axis in a way of its own.
const MOST_ACCESSES: usize = 24;

/// Something that is linear in the index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Access {
    pub kind: Kind,
    pub strides: Vec<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Read,
    Write,
    /// Along an iota or a concatenation.
    Position,
    /// An offset into another array changes with this.
    Indirect,
}

/// Those of each value that has been asked about.
pub struct Accesses {
    known: FxHashMap<Value, Rc<[Access]>>,
    /// Whether a value that is no leaf may yet be stored, so that a read of it counts too.
    is_undecided: bool,
}

impl Accesses {
    pub fn in_nest() -> Self {
        Self { known: FxHashMap::default(), is_undecided: false }
    }

    /// All that there may be, whichever values fusion goes on to store.
    pub fn before_fusion() -> Self {
        Self { known: FxHashMap::default(), is_undecided: true }
    }

    pub fn of(&mut self, graph: &Graph, value: Value, is_leaf: &impl Fn(Value) -> bool) -> Rc<[Access]> {
        if let Some(known) = self.known.get(&value) {
            return known.clone();
        }
        let shape = &graph[value].shape;
        let along =
            |axis| Access { kind: Kind::Position, strides: (0..shape.len()).map(|it| i64::from(it == axis)).collect() };
        let (mut all, fused) = (Vec::new(), graph.definition(value).filter(|_| !is_leaf(value)));
        if fused.is_none() || self.is_undecided {
            all.push(Access { kind: Kind::Read, strides: strides(shape) });
        }
        match fused.filter(|_| !shape.is_empty()) {
            None => {}
            Some(node) => match &node.op {
                Op::Iota => all.push(along(0)),
                Op::View(_) | Op::Reshape => {
                    let (view, inner) =
                        (graph.view_of(node).expect("it is one"), self.of(graph, node.operands[0], is_leaf));
                    all.extend(inner.iter().map(|it| Access { kind: it.kind, strides: view.pull(&it.strides) }));
                }
                Op::Take(strides) => {
                    let offsets = self.of(graph, node.operands[1], is_leaf);
                    all.extend(
                        offsets.iter().flat_map(|it| [it.clone(), Access { kind: Kind::Indirect, ..it.clone() }]),
                    );
                    all.push(Access { kind: Kind::Read, strides: strides.clone() });
                }
                Op::Reduce { axes, .. } => {
                    let kept = |it: &Access| {
                        (0..it.strides.len()).filter(|axis| !axes.contains(axis)).map(|axis| it.strides[axis]).collect()
                    };
                    let inner = self.of(graph, node.operands[0], is_leaf);
                    all.extend(inner.iter().map(|it| Access { kind: it.kind, strides: kept(it) }));
                }
                op => {
                    all.extend(if let Op::Concatenate(axis) = op { Some(along(*axis)) } else { None });
                    node.operands.iter().for_each(|operand| all.extend_from_slice(&self.of(graph, *operand, is_leaf)));
                }
            },
        }
        all.retain(|it| it.strides.iter().any(|stride| *stride != 0));
        all.sort_unstable();
        all.dedup();
        if all.len() > MOST_ACCESSES {
            all.truncate(MOST_ACCESSES / 2);
            all.extend((0..shape.len()).map(along));
        }
        self.known.entry(value).or_insert(all.into()).clone()
    }
}

/// Whether an index that runs on past the end of `inner` reaches what one that carries into `outer` would.
pub fn reads_as_one(accesses: &[Access], [outer, inner]: [usize; 2], shape: &[usize]) -> bool {
    accesses.iter().all(|it| it.strides[outer] == it.strides[inner] * shape[inner] as i64)
}

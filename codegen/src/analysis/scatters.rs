//! Recognises the scatters of single elements that the runtime shares among workers.

use crate::{
    element::Element,
    graph::{Fold, Graph, Node},
    scalar_op::ScalarOp,
};
use manifest::{Scalar, native::Work};

const FEWEST_TERMS: usize = 1 << 15;
/// Into a smaller array, each tile of the terms can have a copy of its own.
const FEWEST_ELEMENTS: usize = 1 << 13;

pub fn as_scatter_sum(graph: &Graph, node: &Node) -> Option<Work> {
    let update = node.as_update().filter(|it| !it.is_disjoint && it.strides.iter().all(|stride| *stride == 0))?;
    let (array, terms) = (&graph[update.arrays[0]], graph[update.updates[0]].count());
    let scalar = match array.element {
        Element::F32 => Scalar::F32,
        Element::F64 => Scalar::F64,
        Element::Signed(32) | Element::Unsigned(32) => Scalar::I32,
        Element::Signed(64) | Element::Unsigned(64) => Scalar::I64,
        _ => return None,
    };
    let (elements, most) = (array.count(), i32::MAX as usize);
    let is_large = (FEWEST_TERMS..most).contains(&terms) && (FEWEST_ELEMENTS..most).contains(&elements);
    let is_sum = update.fold == Some(&Fold::Plain(vec![ScalarOp::Add]));
    (is_large && is_sum).then_some(Work::ScatterSum { scalar, elements, terms })
}

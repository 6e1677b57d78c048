//! Proves that a fold only chooses among its elements, and is associative. Then lanes may each fold some of them.
//!
//! Such a fold gives the first or the last of the best elements. So two lanes' choices can be folded afterwards, in the
//! order of their positions. A block that only compares and selects sees nothing of three numbers but their order, so
//! the proof can try every case.

use crate::{
    graph::{BlockId, Graph, Op, Value},
    scalar_op::ScalarOp,
};
use rustc_hash::FxHashMap;

/// The cases grow exponentially with their number.
const MOST_ACCUMULATORS: usize = 3;

/// A number's rank among three, or `None` for a NaN.
type Rank = Option<u8>;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Old,
    New,
}

/// What the block computes.
#[derive(Clone, Copy)]
enum Abstract {
    Truth(bool),
    Parameter { side: Side, position: usize, rank: Rank },
}

/// The position of a yield whose `select` all the others follow, if the block is such a fold.
pub fn leader(graph: &Graph, block: BlockId) -> Option<usize> {
    let count = Some(graph[block].yields.len()).filter(|count| *count <= MOST_ACCUMULATORS)?;
    let elements = every_element(graph, &graph[block].yields);
    let pairs = || elements.iter().flat_map(|old| elements.iter().map(move |new| (old, new)));
    let outcomes = pairs().map(|(old, new)| sides_kept(graph, block, old, new)).collect::<Option<Vec<_>>>()?;
    (0..count).find(|&leader| {
        let all_follow = pairs().zip(&outcomes).all(|((old, new), sides)| {
            (0..count).all(|position| sides[position] == sides[leader] || old[position] == new[position])
        });
        selects_parameter(graph, block, leader)
            && all_follow
            && is_associative(elements.len(), |old, new| outcomes[old * elements.len() + new][leader])
    })
}

/// Whether a selection, of two elements that differ and are equally good, keeps the earlier.
pub fn keeps_the_first(graph: &Graph, block: BlockId, leader: usize) -> bool {
    let elements = every_element(graph, &graph[block].yields);
    let takes =
        |old: &[Rank], new: &[Rank]| sides_kept(graph, block, old, new).is_none_or(|it| it[leader] == Side::New);
    elements.iter().all(|one| elements.iter().all(|other| one == other || !takes(one, other) || !takes(other, one)))
}

/// Each has a rank for each of the accumulators.
fn every_element(graph: &Graph, accumulators: &[Value]) -> Vec<Vec<Rank>> {
    accumulators.iter().fold(vec![Vec::new()], |shorter, accumulator| {
        let ranks = || (0..3).map(Some).chain(graph[*accumulator].element.is_float().then_some(None));
        shorter.iter().flat_map(|head| ranks().map(move |rank| [&head[..], &[rank]].concat())).collect()
    })
}

fn selects_parameter(graph: &Graph, block: BlockId, position: usize) -> bool {
    graph.definition(graph[block].yields[position]).is_some_and(|node| {
        node.op == Op::Elementwise(ScalarOp::Select)
            && node.operands[1..].iter().all(|choice| graph[block].parameters.contains(choice))
    })
}

/// Where each yield comes from. `None` if the block does more than compare like with like, and select.
fn sides_kept(graph: &Graph, block: BlockId, old: &[Rank], new: &[Rank]) -> Option<Vec<Side>> {
    use {Abstract::*, ScalarOp::*};
    let given = [(Side::Old, old), (Side::New, new)].into_iter().flat_map(|(side, ranks)| {
        ranks.iter().enumerate().map(move |(position, &rank)| Parameter { side, position, rank })
    });
    let mut known = FxHashMap::from_iter(graph[block].parameters.iter().copied().zip(given));
    for node in graph[block].nodes.iter().map(|node| &graph[*node]) {
        let Op::Elementwise(op) = node.op else { return None };
        let operands = node.operands.iter().map(|operand| known.get(operand).copied()).collect::<Option<Vec<_>>>()?;
        let result = match (op, &operands[..]) {
            (
                Compare(direction),
                &[Parameter { position, rank, .. }, Parameter { position: other, rank: against, .. }],
            ) if position == other => {
                Truth(direction.holds(rank.zip(against).map(|(rank, against)| rank.cmp(&against))))
            }
            (And, &[Truth(left), Truth(right)]) => Truth(left && right),
            (Or, &[Truth(left), Truth(right)]) => Truth(left || right),
            (Not, &[Truth(truth)]) => Truth(!truth),
            (Select, &[Truth(true), chosen, _] | &[Truth(false), _, chosen]) => chosen,
            _ => return None,
        };
        known.insert(node.results[0], result);
    }
    let side = |(own, value): (usize, &Value)| match *known.get(value)? {
        Parameter { side, position, .. } if position == own => Some(side),
        _ => None,
    };
    graph[block].yields.iter().enumerate().map(side).collect()
}

/// Whether both ways to fold three in a row keep the same one. `kept` takes the numbers of two elements.
fn is_associative(elements: usize, kept: impl Fn(usize, usize) -> Side) -> bool {
    let mut rows = (0..elements).flat_map(|a| (0..elements).flat_map(move |b| (0..elements).map(move |c| [a, b, c])));
    rows.all(|row| {
        let fold = |old: usize, new: usize| if kept(row[old], row[new]) == Side::Old { old } else { new };
        fold(fold(0, 1), 2) == fold(0, fold(1, 2))
    })
}

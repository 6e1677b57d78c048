//! What the rewrites ask about the regions of reductions, scatters and the like.

use crate::ir::{Block, Element, Kind};
use manifest::Combiner;

/// The kernels' combiner that does what `body` does to `element`s, if there is one.
pub fn combiner(body: Block, element: Element) -> Option<Combiner> {
    if body.terminator().operands() == body.arguments()[1..] && body.arguments().len() == 2 {
        return Some(Combiner::Replace);
    }
    match (body.binary_op()?.strip_prefix("stablehlo.")?, element.kind) {
        ("or" | "add" | "maximum", Kind::Bool) => Some(Combiner::Maximum),
        ("and" | "multiply" | "minimum", Kind::Bool) => Some(Combiner::Minimum),
        (_, Kind::Float) if element.bits < 16 => None,
        ("add", _) => Some(Combiner::Add),
        ("subtract", _) => Some(Combiner::Subtract),
        ("multiply", _) => Some(Combiner::Multiply),
        ("minimum", _) => Some(Combiner::Minimum),
        ("maximum", _) => Some(Combiner::Maximum),
        _ => None,
    }
}

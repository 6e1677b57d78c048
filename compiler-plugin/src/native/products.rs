//! The products and convolutions that no kernel has taken, as sums over views.

use crate::{ir::Op, legalize};
use codegen::{Builder, ScalarOp, Type, Value, View};
use manifest::Loop;

pub fn translate(builder: &mut Builder, op: Op, operands: [Value; 2], result: &Type) -> Option<Value> {
    let ([left, right, sums], loops) = legalize::product_loops(op)?;
    let (mut kept, terms): (Vec<Loop>, Vec<Loop>) = loops.into_iter().partition(|it| it.result.is_some());
    let length = |it: &Loop| it.result.map_or_else(|| it.right.map_or(1, |axis| right[axis]), |axis| sums[axis]);
    // The sums are stored as their user wants them.
    let order =
        legalize::transpose_of_product(op).filter(|_| *sums == *result.shape).and_then(|it| it.list("permutation"));
    let order = order.unwrap_or_else(|| (0..sums.len()).collect());
    let places = Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|it| *it == axis)));
    kept.sort_by_key(|it| it.result.map(|axis| places[axis]));
    // The loops follow the larger operand's memory. Vectors run best along an axis that is last in it, or in the other.
    let sides = [(&left, (|it| it.left) as fn(&Loop) -> _), (&right, |it| it.right)];
    let stride = |side: usize, it: &Loop| Some(sides[side].0[sides[side].1(it)? + 1..].iter().product::<usize>());
    let larger = usize::from(right.iter().product::<usize>() > left.iter().product());
    let of_terms = terms.iter().filter(|it| length(it) > 1).filter_map(|it| stride(larger, it)).min().unwrap_or(0);
    let is_inner = |it: &Loop| match stride(larger, it) {
        Some(stride) => stride < of_terms || stride == 1,
        None => stride(1 - larger, it) == Some(1),
    };
    let first_term = kept.iter().rposition(|it| length(it) > 1 && !is_inner(it)).map_or(0, |outer| outer + 1);
    let loops = [&kept[..first_term], &terms, &kept[first_term..]].concat();

    let shape = Vec::from_iter(loops.iter().map(length));
    let mut factor = |operand, stored: &[usize], axis_and_step: fn(&Loop) -> (Option<usize>, usize)| {
        let mut view = View::along(stored.iter().map(|_| None), loops.len());
        for (steps, (axis, step)) in view.steps.iter_mut().zip(loops.iter().map(axis_and_step)) {
            axis.into_iter().for_each(|axis| steps[axis] = step as i64);
        }
        let operand = builder.reshape(operand, stored);
        builder.view(operand, view, &shape)
    };
    let factors =
        [factor(operands[0], &left, |it| (it.left, it.step)), factor(operands[1], &right, |it| (it.right, 1))];
    let (products, zero) = (builder.apply(ScalarOp::Multiply, &factors), builder.scalar(result.element, 0));
    let total = builder.reduce_by(ScalarOp::Add, products, zero, &Vec::from_iter(first_term..first_term + terms.len()));
    let total = builder.transpose(total, &places);
    Some(builder.reshape(total, &result.shape))
}

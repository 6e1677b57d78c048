//! A `dot` or a `dot_general`, by its axes.

use crate::ir::{NewOp, Op, Tensor};

/// The result has the batch axes, then the left operand's free ones, and then the right one's.
#[derive(Clone)]
pub struct Contraction<'c> {
    pub operands: [Tensor<'c>; 2],
    /// By operand. The two lists pair up.
    pub batches: [Vec<usize>; 2],
    pub terms: [Vec<usize>; 2],
}

impl<'c> Contraction<'c> {
    pub fn of(op: Op<'c>) -> Self {
        let fields =
            |kind| ["lhs", "rhs"].map(|side| op.field("dot_dimension_numbers", &format!("{side}_{kind}_dimensions")));
        let operands = [op.tensor(0), op.tensor(1)];
        let terms =
            if op.is("stablehlo.dot") { [vec![operands[0].rank() - 1], vec![0]] } else { fields("contracting") };
        Self { operands, batches: fields("batching"), terms }
    }

    pub fn free(&self, side: usize) -> Vec<usize> {
        let is_free = |axis: &usize| !self.batches[side].contains(axis) && !self.terms[side].contains(axis);
        (0..self.operands[side].rank()).filter(is_free).collect()
    }

    /// The product of the lengths of some of an operand's axes.
    pub fn count(&self, side: usize, axes: &[usize]) -> usize {
        axes.iter().map(|axis| self.operands[side].shape()[*axis]).product()
    }

    /// Takes the operand of a transpose in its place, and gives the order of the result's axes that makes up for that.
    pub fn see_through_transposes(&mut self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.batches[0].len());
        for side in 0..2 {
            let mut free = self.free(side);
            while let Some(transpose) = self.operands[side].definition().filter(|it| it.is("stablehlo.transpose")) {
                let permutation = transpose.list("permutation").unwrap_or_default();
                let axes = free.iter_mut().chain(&mut self.batches[side]).chain(&mut self.terms[side]);
                axes.for_each(|axis| *axis = permutation[*axis]);
                self.operands[side].value = transpose.operand(0);
            }
            let first = order.len();
            order.extend(free.iter().map(|axis| first + free.iter().filter(|other| *other < axis).count()));
        }
        order
    }

    pub fn shape(&self) -> Vec<usize> {
        let kept = [(0, self.batches[0].clone()), (0, self.free(0)), (1, self.free(1))];
        kept.into_iter()
            .flat_map(|(side, axes)| axes.into_iter().map(move |it| self.operands[side].shape()[it]))
            .collect()
    }

    pub fn op(&self) -> NewOp<'c> {
        let lists = [("batching", &self.batches), ("contracting", &self.terms)].map(|(kind, [left, right])| {
            format!("lhs_{kind}_dimensions = {left:?}, rhs_{kind}_dimensions = {right:?}")
        });
        Tensor::op("dot_general", &self.operands)
            .attr("dot_dimension_numbers", format!("#stablehlo.dot<{}>", lists.join(", ")))
    }
}

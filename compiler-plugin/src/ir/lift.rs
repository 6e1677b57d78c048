//! Applies a region elsewhere: to other scalars, or to whole tensors.

use super::{
    op::{Block, Op, Value, ValueExt},
    shaped::Shaped,
    tensor::Tensor,
};
use std::collections::HashMap;

const ELEMENTWISE: &str = "abs add and atan2 bitcast_convert cbrt ceil clamp compare complex convert cosine \
    count_leading_zeros divide exponential exponential_minus_one floor fma imag is_finite log log_plus_one logistic \
    maximum minimum multiply negate not or popcnt power real reduce_precision remainder round_nearest_afz \
    round_nearest_even rsqrt select shift_left shift_right_arithmetic shift_right_logical sign sine sqrt subtract \
    tan tanh xor";

fn is_among<'a>(op: Op, mut names: impl Iterator<Item = &'a str>) -> bool {
    op.name().strip_prefix("stablehlo.").is_some_and(|name| names.any(|it| it == name))
}

impl<'c> Op<'c> {
    /// What a copy of this op's one region returns for these arguments.
    pub fn inline_region(self, arguments: &[Tensor<'c>]) -> Vec<Tensor<'c>> {
        let builder = Tensor::innermost(arguments);
        let scaffold = builder.op("collectives.scaffold", &[]).regions(self.clone_regions()).insert(&[]);
        let (block, end) = (scaffold.blocks()[0], scaffold.blocks()[0].terminator());
        block.arguments().into_iter().zip(arguments).for_each(|(parameter, given)| parameter.replace_uses(given.value));
        block.ops().into_iter().filter(|op| *op != end).for_each(|op| op.move_before(scaffold));
        let results = builder.tensors(end.operands());
        scaffold.erase();
        results
    }

    /// Between scalars, such an op changes nothing.
    pub fn is_reshape(self) -> bool {
        is_among(self, ["broadcast_in_dim", "reshape", "transpose", "broadcast"].into_iter())
    }

    pub fn is_elementwise(self) -> bool {
        is_among(self, ELEMENTWISE.split(' '))
    }
}

impl<'c> Block<'c> {
    /// Whether the block only computes scalars from scalars.
    pub fn can_lift(self) -> bool {
        self.ops().into_iter().all(|op| {
            let is_scalar = |value| Shaped::try_of(value).is_some_and(|it| it.shape.is_empty());
            (op.is_elementwise() || op.is_reshape() || is_among(op, ["constant", "return"].into_iter()))
                && op.operands().into_iter().chain(op.results()).all(is_scalar)
        })
    }

    /// What the block returns, for each element of `arguments`, which have one shape.
    pub fn lift(self, arguments: &[Tensor<'c>]) -> Vec<Tensor<'c>> {
        self.lift_values(arguments, &self.terminator().operands())
    }

    /// As [`Self::lift`], for any values of the block.
    pub fn lift_values(self, arguments: &[Tensor<'c>], wanted: &[Value<'c>]) -> Vec<Tensor<'c>> {
        let (builder, model) = (Tensor::innermost(arguments), arguments[0]);
        let promote = |(parameter, argument): (Value<'c>, &Tensor<'c>)| {
            (parameter.id(), argument.convert(builder.tensor(parameter).element()))
        };
        let mut lifted: HashMap<usize, Tensor> = self.arguments().into_iter().zip(arguments).map(promote).collect();
        let find = |lifted: &HashMap<usize, Tensor<'c>>, value: Value<'c>| {
            lifted.get(&value.id()).copied().unwrap_or_else(|| builder.tensor(value).spread_like(model))
        };
        for op in self.ops().into_iter().filter(|op| *op != self.terminator()) {
            let operands: Vec<Tensor> = op.operands().into_iter().map(|operand| find(&lifted, operand)).collect();
            let element = op.declared(0).element();
            let result = match operands[..] {
                [] => builder.op_like(op, &[], &[]).tensor(op.declared(0).type_with(element)).spread_like(model),
                [only] if !op.is_elementwise() => only,
                _ => op.on(&operands, &[]).tensor(model.type_with(element)),
            };
            lifted.insert(op.result(0).id(), result);
        }
        wanted.iter().map(|value| find(&lifted, *value)).collect()
    }
}

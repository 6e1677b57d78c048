//! Scatters go to a kernel. IREE's writes outside the array where an index is out of range, and refuses
//! most layouts of the indices.

use crate::{
    ir::{Block, Kind, Op, Rewrite, Tensor},
    legalize::{
        kernel::{self, Call},
        origin::DROPS_WHOLE_WINDOWS,
        regions,
        windows::windows_of,
    },
};
use manifest::{Combiner, Kernel, Overhang};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.scatter"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    kernel::can_replace(op).then_some(())?;
    let windows = windows_of(op);
    let (body, count) = (op.blocks()[0], op.results().len());
    let combiner = regions::combiner(body, op.declared(0).element());
    (combiner.is_some() || (op.is_static() && body.can_lift())).then_some(())?;

    let promoted =
        |first| (0..count).map(|it| op.tensor(first + it).convert(op.declared(it).element())).collect::<Vec<_>>();
    let (arrays, indices, updates) = (promoted(0), op.tensor(count), promoted(count + 1));
    let overhang = if op.flag(DROPS_WHOLE_WINDOWS) { Overhang::Drop } else { Overhang::Trim };
    let scatter = |combiner, array, updates| {
        let kernel = Kernel::Scatter { windows: windows.clone(), combiner, overhang };
        Call::new(kernel, &[indices, updates, array]).results(&Tensor::types(&[array]))[0]
    };
    Some(match combiner {
        _ if updates[0].shaped().element_count() == Some(0) => arrays,
        Some(combiner) => vec![scatter(combiner, arrays[0], updates[0])],
        None => in_rounds(body, &arrays, &updates, |array, updates| scatter(Combiner::Minimum, array, updates)),
    })
}

/// For any region: in each round, every element takes in the first of its updates that is left.
fn in_rounds<'c>(
    body: Block<'c>,
    arrays: &[Tensor<'c>],
    updates: &[Tensor<'c>],
    scatter_minimum: impl Fn(Tensor<'c>, Tensor<'c>) -> Tensor<'c>,
) -> Vec<Tensor<'c>> {
    let (builder, count) = (arrays[0].builder, updates[0].count());
    let numbers = builder.iota(&[count], 0, builder.element(Kind::Signed, 64));
    let none = builder.scalar(count as i128, numbers.element()).spread_like(arrays[0]);
    let first_of = |left: Tensor<'c>| scatter_minimum(none, left.reshape(&updates[0].shape()));
    let any_is_left = |state: &[Tensor<'c>]| {
        let is_left = state[1].compare("NE", none);
        is_left.reduce("or", builder.scalar(0, is_left.element()), &(0..is_left.rank()).collect::<Vec<_>>())
    };
    let round = |state: &[Tensor<'c>]| {
        let (left, first, arrays) = (state[0].put(state[1], none), state[1], &state[2..]);
        let taken = updates.iter().map(|update| update.reshape(&[count]).take(0, first));
        let combined = body.lift(&arrays.iter().copied().chain(taken).collect::<Vec<_>>());
        let changed = combined.into_iter().zip(arrays).map(|(new, old)| first.compare("NE", none).select(new, *old));
        [left, first_of(left)].into_iter().chain(changed).collect()
    };
    Tensor::repeat_while(&[&[numbers, first_of(numbers)], arrays].concat(), any_is_left, round).split_off(2)
}

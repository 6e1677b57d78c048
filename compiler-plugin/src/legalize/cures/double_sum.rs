//! Adds in f64 the long sums of f32 that no other rewrite has blocked. IREE adds term after term, so it loses a digit
//! for each tenfold of their length.

use crate::ir::{Kind, Op, Rewrite, Tensor};

pub const REWRITE: Rewrite = Rewrite {
    home: module_path!(),
    roots: &[
        "stablehlo.reduce",
        "stablehlo.reduce_window",
        "stablehlo.dot",
        "stablehlo.dot_general",
        "stablehlo.convolution",
    ],
    apply,
};

const LONGEST_RUN: usize = 512;

fn apply(op: Op) -> Option<Vec<Tensor>> {
    let is_single = |it: &Tensor| matches!(it.element().kind, Kind::Float | Kind::Complex) && it.element().bits == 32;
    let (operands, count) = (op.tensors(), op.results().len());
    (op.is_plain() && operands.iter().all(is_single) && is_single(&op.declared(0)) && only_adds(op)).then_some(())?;
    let lengths = |operand: usize, axes: Vec<usize>| {
        axes.into_iter().map(|axis| operands[operand].shaped().shape[axis]).product()
    };
    let terms: Option<usize> = match op.name().as_str() {
        "stablehlo.reduce" => lengths(0, op.list("dimensions")?),
        "stablehlo.reduce_window" => Some(op.list("window_dimensions")?.into_iter().product()),
        "stablehlo.dot_general" => lengths(0, op.field("dot_dimension_numbers", "lhs_contracting_dimensions")),
        "stablehlo.dot" => lengths(1, vec![0]),
        _ => operands[1].shaped().element_count(),
    };
    terms.is_none_or(|terms| terms > LONGEST_RUN).then_some(())?;

    let wide = Vec::from_iter(operands.iter().map(|it| it.convert_to(it.element().kind, 64)));

    let parameters = Tensor::types(&wide[wide.len() - count..]).repeat(2);
    let regions = Vec::from_iter(op.blocks().first().map(|_| {
        wide[0].builder.function(&parameters, |pairs| (0..count).map(|it| pairs[it] + pairs[count + it]).collect())
    }));
    let types = Vec::from_iter((0..count).map(|it| op.declared(it).type_with(wide[it].element())));
    let sums = op.on(&wide, &[]).regions(regions).tensors(&types);
    Some(sums.into_iter().enumerate().map(|(index, it)| it.convert(op.declared(index).element())).collect())
}

/// Whether each result of its region, if it has one, is the sum of its own two arguments.
fn only_adds(op: Op) -> bool {
    op.blocks().into_iter().all(|body| {
        let (arguments, results) = (body.arguments(), body.terminator().operands());
        results.iter().enumerate().all(|(index, result)| {
            let [old, new] = [arguments[index], arguments[results.len() + index]];
            op.definition_of(*result).is_some_and(|it| {
                it.is("stablehlo.add") && (it.operands() == [old, new] || it.operands() == [new, old])
            })
        })
    })
}

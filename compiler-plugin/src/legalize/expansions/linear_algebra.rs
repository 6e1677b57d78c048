//! `cholesky` and `triangular_solve`, which IREE lacks, go to kernels.

use crate::{
    ir::{Kind, Op, Rewrite, Tensor},
    legalize::kernel::{self, Call},
};
use manifest::{Kernel, Routine};

pub const REWRITE: Rewrite =
    Rewrite { home: module_path!(), roots: &["stablehlo.cholesky", "stablehlo.triangular_solve"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    (op.is_static() && kernel::can_replace(op)).then_some(())?;
    let operands: Vec<Tensor> = op.tensors().into_iter().map(Tensor::at_least_f32).collect();
    let (result, lower) = (op.declared(0), op.flag("lower"));
    let (shape, batch_axes, wide) = (result.shape(), result.rank() - 2, result.type_with(operands[0].element()));
    let call = |routine| Call::new(Kernel::Linalg(routine), &operands).batched(batch_axes);
    let computed = match op.case("transpose_a") {
        Some(form) => call(Routine::Trsm {
            left: op.flag("left_side"),
            lower,
            transpose: form != "NO_TRANSPOSE",
            conjugate: form == "ADJOINT",
            unit_diagonal: op.flag("unit_diagonal"),
        })
        .results(&[wide])[0],
        None => {
            // As in XLA, a matrix that is not positive definite gives NaN.
            let builder = result.builder;
            let info = builder.scalar(0, builder.element(Kind::Signed, 32)).broadcast(&shape[..batch_axes], &[]);
            let results = call(Routine::Potrf { lower }).results(&[wide, Tensor::types(&[info])[0]]);
            let is_definite = results[1].compare("EQ", info).broadcast(&shape, &(0..batch_axes).collect::<Vec<_>>());
            let nan = builder.dense("0x7FC00000", &[], builder.element(Kind::Float, 32)).convert(operands[0].element());
            let [row, column] = [0, 1].map(|axis| builder.iota(&shape, batch_axes + axis, info.element()));
            let triangle =
                row.compare(if lower { "GE" } else { "LE" }, column).select(results[0], results[0].filled(0));
            is_definite.select(triangle, nan.spread_like(result))
        }
    };
    Some(vec![computed.convert(result.element())])
}

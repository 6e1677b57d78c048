//! JAX writes its linear algebra for the CPU as calls to LAPACK, which go to kernels.

use crate::{
    ir::{Op, Rewrite, Tensor, ValueExt},
    legalize::kernel::{self, Call},
};
use manifest::{Kernel, Routine};

pub const REWRITE: Rewrite = Rewrite { home: module_path!(), roots: &["stablehlo.custom_call"], apply };

fn apply(op: Op) -> Option<Vec<Tensor>> {
    // The JAX backend leaves some to LAPACK itself.
    op.attribute("collectives.foreign_call").is_none().then_some(())?;
    // The first letter is the element type's.
    let name = op.call_target()?.strip_prefix("lapack_")?.strip_suffix("_ffi")?.get(1..)?;
    let is = |parameter, letter: u8| op.integer_parameter(parameter) == Some(letter.into());
    let (lower, vectors) = (is("uplo", b'L'), !is("mode", b'N'));
    let (routine, operands, results) = match name {
        "potrf" => (Routine::Potrf { lower }, 1, 2..=2),
        "getrf" => (Routine::Getrf, 1, 3..=3),
        "trsm" => {
            let (transpose, conjugate) = (!is("trans_x", b'N'), is("trans_x", b'C'));
            (
                Routine::Trsm { left: is("side", b'L'), lower, transpose, conjugate, unit_diagonal: is("diag", b'U') },
                2,
                1..=1,
            )
        }
        "gtsv" => (Routine::Gtsv, 4, 5..=5),
        "geqrf" => (Routine::Geqrf, 1, 2..=2),
        "geqp3" => (Routine::Geqp3, 2, 3..=3),
        "orgqr" | "ungqr" => (Routine::Orgqr, 2, 1..=1),
        "ormqr" | "unmqr" => (Routine::Ormqr { left: is("left", 1), adjoint: is("transpose", 1) }, 3, 1..=1),
        "gehrd" => (Routine::Gehrd, 1, 3..=3),
        "sytrd" | "hetrd" => (Routine::Sytrd { lower }, 1, 5..=5),
        "syevd" | "heevd" if !op.results().is_empty() => {
            (Routine::Syevd { lower, vectors: vectors && op.result(0).is_used() }, 1, 3..=3)
        }
        "geev" => (Routine::Geev { left: is("compute_left", b'V'), right: is("compute_right", b'V') }, 1, 4..=5),
        "gees" if is("sort", b'N') => (Routine::Gees, 1, 5..=6),
        "gesdd" | "gesvd" => (Routine::Gesdd { vectors }, 1, 5..=5),
        _ => return None,
    };
    (op.is_static()
        && kernel::can_replace(op)
        && op.operands().len() == operands
        && results.contains(&op.results().len()))
    .then_some(())?;
    let batch_axes = op.tensor(0).rank().checked_sub(if routine == Routine::Gtsv { 1 } else { 2 })?;
    Some(Call::new(Kernel::Linalg(routine), &op.tensors()).batched(batch_axes).results(&op.result_types()))
}

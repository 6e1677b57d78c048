"""Which of JAX's calls of LAPACK go to LAPACK itself, and not to our kernels.

The sign of an eigenvector or a singular vector, and the order of eigenvalues or of a Schur form, are LAPACK's own
choice. Samples and projections depend on it, so only LAPACK gives JAX's numbers. But it also depends on the CPU, so
processes on unlike ones use our kernels.
"""

import re
from typing import Any

from .. import _jax_internals, _native
from ..importer._jaxlib import Ops, call_target, copy, ir, stablehlo
from . import _custom_calls

PREFIX = "lapack_"
CHOOSES = re.compile("lapack_.(geev|gees|syevd|heevd|gesdd|gesvd)_ffi")
_SVD = re.compile("lapack_.(gesdd|gesvd)_ffi")


def goes_to_kernel(call: Any) -> bool:
    """So does one that gives only values which have an order of their own."""
    name = call_target(call)
    if _native.common_cpu():
        return name.startswith(PREFIX)
    if re.match("lapack_.(syevd|heevd)", name):
        return bool(_custom_calls.settings_of(call)["mode"].value == ord("N")) or _is_dead(call.results[0])
    return name.startswith(PREFIX) and not CHOOSES.match(name)


def _is_dead(value: Any) -> bool:
    """JAX asks for eigenvectors even for `eigvalsh`, and then only masks them."""
    users = [use.owner.operation for use in value.uses]
    return all(user.name == "stablehlo.select" and _is_dead(user.result) for user in users)


def needs_kernels(ops: Ops) -> bool:
    return bool(ops.named("stablehlo.triangular_solve")) or any(map(goes_to_kernel, ops.named("stablehlo.custom_call")))


def start_for(ops: Ops) -> None:
    """JAX does this as it lowers, which a stored program skips."""
    if any(name.startswith(PREFIX) for name in ops.call_targets()):
        _jax_internals.start_lapack()


def with_svds_guarded(module: Any, ops: Ops) -> Any:
    """LAPACK's can loop for ever on a matrix that is not finite. So it gets a finite one, and counts as failed."""
    if not any(map(_SVD.match, ops.call_targets())):
        return module
    module = copy(module)
    for call in Ops(module).named("stablehlo.custom_call"):
        if _SVD.match(call_target(call)):
            with ir.InsertionPoint(call), call.location:
                call.operands[0], faults = _made_finite(call.operands[0])
            status = call.results[len(call.results) - 1]
            with ir.InsertionPoint.after(call), call.location:
                either = stablehlo("or", status.type, status, faults)
            status.replace_all_uses_except(either, either.owner.operation)
    return module


def _made_finite(matrices: Any) -> tuple[Any, Any]:
    """With zeros for the other elements, and the count of those in each matrix."""
    whole, count = matrices.type, ir.IntegerType.get_signless(32)
    real = getattr(whole.element_type, "element_type", whole.element_type)
    sizes, flags, counts = (ir.RankedTensorType.get(whole.shape, it) for it in (real, ir.Type.parse("i1"), count))
    is_finite = stablehlo("is_finite", flags, stablehlo("abs", sizes, matrices))
    zeros = stablehlo("constant", sizes, value=ir.DenseElementsAttr.get_splat(sizes, ir.FloatAttr.get(real, 0)))
    faults = stablehlo("convert", counts, stablehlo("not", flags, is_finite))
    *batch, rows, columns = range(whole.rank)
    sums = _jax_internals.DotNumbers.get(batch, batch, [rows, columns], [rows, columns])
    per_matrix = ir.RankedTensorType.get(whole.shape[:-2], count)
    return (
        stablehlo("select", whole, is_finite, matrices, stablehlo("convert", whole, zeros)),
        stablehlo("dot_general", per_matrix, faults, faults, dot_dimension_numbers=sums),
    )

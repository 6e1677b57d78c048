"""Which of JAX's calls of LAPACK go to LAPACK itself, and not to our kernels.

An eigenvector's sign, and the order of eigenvalues or of a Schur form, are LAPACK's own choice. Samples and projections
depend on it, so only LAPACK gives JAX's numbers.
"""

import re
from typing import Any

from .. import _jax_internals
from ..importer._jaxlib import Ops, call_target
from . import _custom_calls

PREFIX = "lapack_"
CHOOSES = re.compile("lapack_.(geev|gees|syevd|heevd)_ffi")
# Its SVDs can loop for ever on a matrix that is not finite, so they stay with our kernels, which look first.
MAY_NEVER_END = re.compile("lapack_.(gesdd|gesvd)")


def is_unique(call: Any) -> bool:
    """Whether it gives only values that have an order of their own."""
    is_sorted = re.match("lapack_.(syevd|heevd)", call_target(call))
    return bool(is_sorted) and _custom_calls.settings_of(call)["mode"].value == ord("N")


def start_for(ops: Ops) -> None:
    """JAX does this as it lowers, which a stored program skips."""
    if any(name.startswith(PREFIX) for name in ops.call_targets()):
        _jax_internals.start_lapack()

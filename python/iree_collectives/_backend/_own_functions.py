"""Tells JAX's own functions, such as an op outside any `jit`, from those with any of the user's code in them."""

import os
import sysconfig
from pathlib import Path
from typing import Any

import jax

from .. import _jax_internals

_JAX = str(Path(jax.__file__).parent) + os.sep
# What may stand between two of JAX's calls.
_PLUMBING = tuple(os.path.join(sysconfig.get_path("stdlib"), name) for name in ("contextlib.py", "functools.py"))


def is_all_jaxs_own(jaxpr: Any) -> bool:
    """Not so for an eager `scan` of the user's function, nor for `jit(partial(jax.tree.map, function))`."""
    file = jaxpr.debug_info.func_filename
    # An eager `shard_map` puts each op in a `shard_map` of its own, in a function with no source.
    is_own = file.startswith(_JAX) if file else {it.primitive.name for it in jaxpr.eqns} == {"shard_map"}
    if not is_own or any(map(_is_from_a_users_call, jaxpr.eqns)):
        return False
    inner = (it for equation in jaxpr.eqns for it in _jax_internals.jaxprs_in_params(equation.params))
    return all(map(is_all_jaxs_own, inner))


def _is_from_a_users_call(equation: Any) -> bool:
    """Whether a function of JAX's was being traced, and called other code, which made this equation.

    A stack that starts outside JAX is the whole thread's, which an eager gradient's equations inherit.
    """
    files = list(_jax_internals.files_on_stack(equation))
    return bool(files) and files[-1].startswith(_JAX) and not all(it.startswith((_JAX, *_PLUMBING)) for it in files)

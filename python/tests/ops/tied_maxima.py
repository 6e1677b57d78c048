"""The derivative of max-pooling, by the spec's order: among tied maxima it follows the first of each window.

XLA's choice varies with its layouts, so the random programs' references use this in place of its own op.
"""

from unittest import mock

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lax.windowed_reductions import select_and_gather_add_p


def follow_first(
    tangents, keys, *, select_prim, window_dimensions, window_strides, padding, base_dilation, window_dilation
):
    edges = [(low, high, spacing - 1) for (low, high), spacing in zip(padding, base_dilation, strict=True)]
    worst, zero = np.array(-np.inf if select_prim is lax.ge_p else np.inf, keys.dtype), np.zeros((), tangents.dtype)
    keys, tangents = lax.pad(keys, worst, edges), lax.pad(tangents, zero, edges)
    best, followed, spans = worst, zero, (np.array(window_dimensions, int) - 1) * window_dilation
    for position in np.ndindex(*window_dimensions):
        starts = np.multiply(position, window_dilation)
        at = tuple(map(slice, starts, starts + keys.shape - spans, window_strides))
        keeps = select_prim.bind(jnp.broadcast_to(best, keys[at].shape), keys[at])
        best, followed = jnp.where(keeps, best, keys[at]), jnp.where(keeps, followed, tangents[at])
    return followed


def lower(traced):
    rules = ((select_and_gather_add_p, mlir.lower_fun(follow_first, multiple_results=False)),)
    return traced.lower(_private_parameters=mlir.LoweringParameters(override_lowering_rules=rules))


def evaluating():
    return mock.patch.object(select_and_gather_add_p, "impl", follow_first)

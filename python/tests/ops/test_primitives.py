"""JAX's own tests of its primitives, from the installed package: one of each, or with PRIMITIVES=all every one.

They go through `jax.jit` on a rank, or with THROUGH=compile through `compile`.
"""

import itertools
import os
import re
import sys
import zlib
from unittest import mock

import jax
import numpy as np
import pytest
from checks import ours

with jax.enable_x64(), mock.patch.object(sys, "argv", sys.argv[:1]):  # it parses the command line
    from jax._src.internal_test_util import test_harnesses

TOLERANCES = {"bfloat16": 4e-2, "float16": 1e-2, "float32": 1e-3, "complex64": 1e-3}
# Every backend may choose its own bits or order in these.
UNSPECIFIED = re.compile(
    r"rng_bit_generator.*THREE_FRY|approx_top_k|^sort.*isstable_False|^scatter_.*uniqueindices_True"
)


def chosen():
    usable = [it for it in test_harnesses.all_harnesses if it.filter("cpu") and not UNSPECIFIED.search(it.fullname)]
    usable.sort(key=lambda it: (it.group_name, zlib.crc32(it.fullname.encode())))
    if os.environ.get("PRIMITIVES") == "all":
        return usable
    return [next(group) for _, group in itertools.groupby(usable, lambda it: it.group_name)]


def unique_parts(primitive, results):
    """Vectors are unique only up to a phase. test_linear_algebra.py checks those."""
    if primitive in ("svd", "eigh"):
        return [min(results, key=np.ndim)]
    return [np.sort(abs(results[0]))] if primitive == "eig" else results


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("harness", chosen(), ids=lambda it: it.fullname[:120])
def test_a_primitive_agrees_with_jax(harness, x64):
    arguments = jax.tree.map(np.asarray, harness.dyn_args_maker(np.random.RandomState(0)))
    sides = [ours(harness.dyn_fun, *arguments), jax.jit(harness.dyn_fun)(*arguments)]
    sides = [unique_parts(harness.group_name, list(map(np.asarray, jax.tree.leaves(side)))) for side in sides]
    for found, wanted in zip(*sides, strict=True):
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
        if jax.numpy.issubdtype(wanted.dtype, np.inexact):
            tolerance, wanted = TOLERANCES.get(wanted.dtype.name, 1e-6), wanted.astype("c16")
            # A triangular matrix is mostly zeros, which say nothing of its scale.
            typical = np.median([*abs(wanted[np.isfinite(wanted) & (wanted != 0)]), 1e-3])
            np.testing.assert_allclose(found.astype("c16"), wanted, rtol=tolerance, atol=tolerance * typical)
        else:
            np.testing.assert_array_equal(found, wanted)

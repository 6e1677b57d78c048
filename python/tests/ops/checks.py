"""Ways to run a function, or a few lines of StableHLO, and to compare the results."""

import os

import jax
import numpy as np
from conftest import four_ranks, mesh_of

import iree_collectives

NAMES = {"bool": "i1", "bfloat16": "bf16", "complex64": "complex<f32>", "complex128": "complex<f64>"}


def through_backend(function, *arguments):
    with jax.default_device(four_ranks()[0]):
        # A function of the user's own, since XLA would evaluate one of JAX's.
        results = jax.jit(lambda *arguments: function(*arguments))(*arguments)
    assert {it.device.platform for it in jax.tree.leaves(results)} <= {"iree_collectives"}
    return jax.device_get(results)


def ours(function, *arguments, ranks=1):
    """On one rank through the backend, unless THROUGH=compile. On several, the first argument is sharded by rows."""
    if ranks == 1 and not hasattr(function, "lower") and os.environ.get("THROUGH") != "compile":
        return through_backend(function, *jax.device_get(arguments))
    if ranks > 1:
        specs = [jax.P("x")] + [jax.P()] * (len(arguments) - 1)
        function = jax.jit(function, in_shardings=[jax.NamedSharding(mesh_of(ranks), spec) for spec in specs])
    return iree_collectives.compile(function, *arguments)(*arguments)


def assert_close(found, expected, tolerance=0.0):
    for index, (a, b) in enumerate(zip(*map(jax.tree.leaves, (found, expected)), strict=True)):
        a, b = np.asarray(a), np.asarray(b)
        assert (a.dtype, a.shape) == (b.dtype, b.shape), f"result {index}"
        if a.dtype.kind == "V":
            a, b = a.astype("f4"), b.astype("f4")
        if tolerance and a.dtype.kind in "fc":
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=f"result {index}")
        else:
            np.testing.assert_array_equal(a, b, err_msg=f"result {index}")


def assert_sharded_as_jax(function, arguments, mesh, specs):
    sharded = jax.jit(function, in_shardings=[jax.NamedSharding(mesh, spec) for spec in specs])
    assert_close(ours(sharded, *arguments), jax.jit(function)(*arguments))


def assert_as_jax(function, *arguments, ranks=1, tolerance=0.0):
    assert_close(ours(function, *arguments, ranks=ranks), jax.jit(function)(*arguments), tolerance)


def type_of(array, is_dynamic=False):
    dtype = array.dtype
    element = NAMES.get(dtype.name) or f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}"
    lengths = ["?" if is_dynamic and axis == 0 else length for axis, length in enumerate(array.shape)]
    return "tensor<" + "x".join(map(str, [*lengths, element])) + ">"


def assert_stablehlo(body, arguments, expected, *, is_dynamic=False, tolerance=0.0, flags=()):
    """`body` makes %y from %a, %b, …, whose types are $y, $a, $b, …. It does not pass through the importer."""
    arrays = dict(zip("abcdef", map(np.asarray, arguments), strict=False))
    parameters = ", ".join(f"%{name}: ${name}" for name in arrays)
    text = f"func.func @main({parameters}) -> $y {{\n{body}\nreturn %y : $y\n}}"
    for name, array in (arrays | {"y": np.asarray(expected)}).items():
        text = text.replace(f"${name}", type_of(array, is_dynamic))
    found = iree_collectives.compile(text, flags=flags)(*(array[None] for array in arrays.values()))
    assert_close(found[0], np.asarray(expected), tolerance)


def region(op, element):
    scalar = f"tensor<{element}>"
    body = f"%r = stablehlo.{op} %p, %q : {scalar}\nstablehlo.return %r : {scalar}"
    return f"({{ ^bb0(%p: {scalar}, %q: {scalar}): {body} }})"


def normal(*shape, dtype="f4", seed=0):
    real, imaginary = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)

"""Kinds of random program, each with its shardings and a reference that is not sharded.

As a script, this runs some of each kind on the backend: `random_cases.py FIRST COUNT`.
"""

import contextlib
import dataclasses
import math
import random
import sys
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import tied_maxima
from jax import P, lax
from jax.extend.core import jaxpr_as_fun
from random_programs import SHARDING_STEPS, STEPS, Setting, draw_arguments, program

import iree_collectives

MESHES = [(1,), (2,), (2,), (2,), (4,), (2, 2)]
# XLA's own fusions can read a slice of an array that they have already updated in place.
UNOPTIMIZED = {"xla_disable_hlo_passes": "fusion", "xla_backend_optimization_level": 0}


@dataclasses.dataclass
class Case:
    function: Callable
    arguments: list[np.ndarray]
    shardings: list[jax.NamedSharding]
    # It raises if the function's results are wrong.
    check: Callable
    donated: list[int] = dataclasses.field(default_factory=list)

    def jitted(self):
        return jax.jit(self.function, in_shardings=self.shardings, donate_argnums=self.donated)

    def placed(self):
        return jax.device_put(self.arguments, self.shardings)

    def mesh_context(self):
        mesh = self.shardings[0].mesh
        return jax.set_mesh(mesh) if mesh.explicit_axes else contextlib.nullcontext()


def make_mesh(devices, shape, kind=jax.sharding.AxisType.Auto):
    names = tuple("xy"[: len(shape)])
    return jax.sharding.Mesh(np.reshape(devices[: math.prod(shape)], shape), names, axis_types=(kind,) * len(shape))


def draw_sharding(choose, mesh, array):
    spec = [[] for _ in array.shape]
    for name in mesh.axis_names if array.shape else []:
        axis = choose.randrange(array.ndim)
        if choose.random() < 0.85 and array.shape[axis] % math.prod(mesh.shape[it] for it in [*spec[axis], name]) == 0:
            spec[axis].append(name)
    return jax.NamedSharding(mesh, P(*(tuple(names) or None for names in spec)))


def ordinary(seed, devices):
    """Indexing, shape ops, reductions, loops and branches."""
    choose = random.Random(seed)
    drawn = draw_program(choose, Setting(STEPS))
    return shard_program(seed, choose, make_mesh(devices, choose.choice(MESHES)), *drawn)


def windows_and_collectives(seed, devices):
    """The same, among windows of any geometry, and `shard_map`s that are often in a loop or a branch."""
    choose = random.Random(seed)
    mesh = make_mesh(devices, choose.choice(MESHES[1:]))
    return shard_program(seed, choose, mesh, *draw_program(choose, Setting(SHARDING_STEPS, mesh.size)))


def draw_program(choose, setting):
    """Draws again where JAX itself has no such op for the types, or no such gradient."""
    while True:
        arguments, function = draw_arguments(choose), partial(program, choose.getrandbits(32))
        with contextlib.suppress(TypeError, NotImplementedError, OverflowError):
            traced = jax.jit(partial(function, setting)).trace(*arguments)
            return setting, function, arguments, traced, tied_maxima.lower(traced).compile(UNOPTIMIZED)(*arguments)


def shard_program(seed, choose, mesh, setting, function, arguments, traced, expected):
    def constrain(value):
        return lax.with_sharding_constraint(value, draw_sharding(random.Random(seed + value.size), mesh, value))

    def check(found):
        try:
            assert_agree(found, expected)
        except AssertionError:
            # This is slower than `jit`, and right in the one program in a few hundred that XLA compiles wrongly.
            with jax.disable_jit(), tied_maxima.evaluating():
                leaves = jaxpr_as_fun(traced.jaxpr)(*map(jnp.asarray, arguments))
            assert_agree(found, traced.out_tree.unflatten(leaves))

    donated = [position for position in range(len(arguments)) if choose.random() < 0.2]
    shardings = [draw_sharding(choose, mesh, argument) for argument in arguments]
    sharded = partial(function, dataclasses.replace(setting, mesh=mesh, constrain=constrain))
    return Case(sharded, arguments, shardings, check, donated)


def assert_agree(found, expected):
    for ours, theirs in zip(found[0], expected[0], strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)
    for ours, theirs in zip(found[1], expected[1], strict=True):
        # A gradient may pass through bf16, where it divides among tied maxima.
        np.testing.assert_allclose(np.asarray(ours), np.asarray(theirs), rtol=2e-2, atol=2e-2, strict=True)


def explicit_mesh(seed, devices):
    """The gradient of a few layers on a `reduced` table, which is `unreduced` while it is added up over a loop."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    mesh = make_mesh(devices, (2, 2), jax.sharding.AxisType.Explicit)
    of_table = choose.choice([(None, None), ("y", None), (None, "y")])
    layers = choose.choices(["lookup", "lookup", "product", "partial product", "partial sum"], k=choose.randint(1, 3))
    # JAX has a product's gradient `unreduced` only over all the axes that the batch is cut along.
    batch = "x" if "product" in layers else choose.choice(["x", ("x", "y")])
    trips = choose.randint(1, 3)

    def step(is_sharded, table, ids, inputs):
        def out(*spec, **rest):
            return {"out_sharding": P(*spec, **rest)} if is_sharded else {}

        def reshard(value, *spec, **rest):
            return jax.reshard(value, P(*spec, **rest)) if is_sharded else value

        def loss(table, ids, x):
            for layer in layers:
                if layer == "lookup":
                    x = x * table.at[ids].get(**out(batch))
                elif layer == "product":
                    x = jnp.einsum("bi,ij->bj", x, table, **out(batch))
            return x.sum()

        def gradient(trip):
            return jax.grad(loss)(reduced, (ids + trip) % len(table), inputs)

        reduced = reshard(table, *of_table, reduced={"x"})
        total = lax.fori_loop(1, trips, lambda trip, total: total + gradient(trip), gradient(0))
        rows, results = reshard(inputs, "x"), [reshard(total, *of_table)]
        if "partial product" in layers:
            part = jnp.einsum("bi,bj->ij", rows, rows, **out(None, None, unreduced={"x"}))
            results.append(reshard(part + part.T, *of_table))
        if "partial sum" in layers:
            results.append(reshard(lax.reduce_sum(rows, (0,), **out(None, unreduced={"x"})), "y"))
        return results

    table, inputs = (numbers.integers(-3, 4, shape).astype("f4") for shape in [(4, 4), (8, 4)])
    arguments = [table, numbers.integers(0, 4, 8).astype("i4"), inputs]
    shardings = [jax.NamedSharding(mesh, spec) for spec in (P(*of_table), P(batch), P(batch))]
    expected = jax.jit(partial(step, False))(*arguments)
    return Case(partial(step, True), arguments, shardings, lambda found: assert_agree((found, []), (expected, [])))


def long_reduction(seed, devices):
    """Millions of terms of one sign, against NumPy in 64 bits."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    rows, length = choose.choice([1, 2, 3]), 4 * choose.randint(250_000, 750_000)
    x, y = numbers.uniform(0.05, 1, (2, rows, length)).astype(choose.choice(["f4", "f4", "c8"]))
    reduction = choose.choice(
        [
            lambda _, x, y: (x * y).sum(),
            lambda _, x, y: x.T.mean(0),
            lambda _, x, y: x[0] @ y[0],
            lambda _, x, y: x @ y.T,
            lambda numpy, x, y: numpy.einsum("bi,bi->b", x, y),
            lambda numpy, x, y: numpy.cumsum(x, 1)[:, -3:],
            lambda numpy, x, y: numpy.convolve(x[0], y[0, 2:], "valid"),
        ]
    )
    mesh, expected = make_mesh(devices, choose.choice(MESHES)), reduction(np, x.astype("c16"), y.astype("c16"))
    shardings = [jax.NamedSharding(mesh, P(None, choose.choice([None, mesh.axis_names])))] * 2
    return Case(partial(reduction, jnp), [x, y], shardings, lambda it: np.testing.assert_allclose(it, expected, 1e-5))


def long_sum(seed, devices):
    """Equal terms, whose errors do not cancel, along any axes of any lengths."""
    choose = random.Random(seed)
    shape = [choose.choice([1, 2, 3]), choose.choice([4096, 20_000, 100_003]), choose.choice([1, 3, 32])]
    shape = shape if choose.random() < 0.5 else choose.sample(shape, 3)
    axes = tuple(axis for axis, length in enumerate(shape) if length > 32 or choose.random() < 0.5)
    dtype, tolerance = choose.choice([("f4", 1e-5), ("f8", 1e-13)])
    x, is_running = np.full(shape, 0.1, dtype), choose.random() < 0.2
    weights = np.ones([length if length <= 3 else 1 for length in shape], dtype)

    def total(x, weights):
        return jnp.cumsum(x * weights, axes[-1]).max() if is_running else (x * weights).sum(axes)

    expected = float(x.flat[0]) * math.prod(shape[axis] for axis in (axes[-1:] if is_running else axes))
    shardings = [jax.NamedSharding(make_mesh(devices, (1,)), P())] * 2
    return Case(total, [x, weights], shardings, lambda it: np.testing.assert_allclose(it, expected, tolerance))


def narrow_chain(seed, devices):
    """Steps on 16-bit floats, each of which is rounded as it is when NumPy takes them one at a time."""
    choose, numbers = random.Random(seed), np.random.default_rng(seed)
    dtype, shape = choose.choice([jnp.bfloat16, jnp.bfloat16, np.float16]), choose.choice([(), (8,), (4, 37)])
    arguments = [np.asarray(numbers.uniform(0.5, 2, shape) * scale).astype(dtype) for scale in (1, 2**-6)]
    options = [
        lambda _, a, b: a + b,
        lambda _, a, b: a - b,
        lambda _, a, b: (a + b) - a,
        lambda _, a, b: a * b + a,
        lambda numpy, a, b: numpy.maximum(a, b),
        lambda _, a, b: (a.astype("f4") * b.astype("f4")).astype(dtype),
    ]
    steps = [(choose.choice(options), choose.randrange(count)) for count in range(2, choose.randint(4, 8))]

    def chain(numpy, *arguments):
        values = list(arguments)
        for option, other in steps:
            values.append(option(numpy, values[-1], values[other]))
        return [it.astype("f4") for it in values[2:]]

    def check(found):
        # Subnormal floats may be flushed to zero.
        np.testing.assert_allclose(found, chain(np, *arguments), rtol=0, atol=float(jnp.finfo(jnp.bfloat16).tiny))

    mesh = make_mesh(devices, choose.choice(MESHES))
    return Case(partial(chain, jnp), arguments, [draw_sharding(choose, mesh, it) for it in arguments], check)


# Each with how many of it are run for every hundred ordinary programs.
KINDS = {
    ordinary: 100,
    windows_and_collectives: 50,
    explicit_mesh: 20,
    narrow_chain: 20,
    long_reduction: 10,
    long_sum: 10,
}


def seeds_of(kind, first, count):
    return range(first, first + math.ceil(count * KINDS[kind] / 100))


def check_on_backend(case):
    jitted = case.jitted()
    with case.mesh_context():
        results = [jax.device_get(jitted(*case.placed())) for _ in range(2)]
    for found in results:
        case.check(found)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    for kind in KINDS:
        for seed in seeds_of(kind, *map(int, sys.argv[1:])):
            print(kind.__name__, seed, flush=True)
            check_on_backend(kind(seed, iree_collectives.devices()))
            jax.clear_caches()

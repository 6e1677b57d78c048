"""Programs that XLA's partitioner gets wrong, or aborts on, give the unsharded result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import four_ranks, mesh_of
from jax import P, lax

import iree_collectives.importer

X = np.arange(1, 13, dtype="f4") ** 2 % 17 + 1
# The length, stride, padding, and dilations of the array and of the window.
WINDOWS = [
    (2, 2, (-1, 0), 1, 1),
    (3, 2, (-3, 1), 1, 1),
    (2, 3, (2, -2), 1, 1),
    (2, 1, (-2, 1), 3, 1),
    (3, 3, (0, 3), 1, 6),
    (3, 1, (1, 1), 1, 1),
]


def sharded(function, *arguments):
    rows = jax.NamedSharding(mesh_of(4), P("x"))
    return iree_collectives.compile(jax.jit(function, in_shardings=rows), *arguments)(*arguments)


def slid(kernel, stride, padding, spacing, dilation):
    spaced = np.zeros((len(X) - 1) * spacing + 1)
    spaced[::spacing] = X
    low, high = padding
    padded = np.pad(spaced, 9)[9 - low : high - 9]
    extent = (len(kernel) - 1) * dilation + 1
    return [padded[start : start + extent : dilation] @ kernel for start in range(0, len(padded) - extent + 1, stride)]


def test_windows_of_any_geometry_on_a_sharded_axis():
    def function(x):
        def both(length, *geometry):
            geometry, kernel = [[it] for it in geometry], jnp.arange(1.0, length + 1)[None, None]
            convolved = lax.conv_general_dilated(x[None, None], kernel, *geometry)[0, 0]
            return lax.reduce_window(x, 0.0, lax.add, [length], *geometry), convolved

        return [both(*window) for window in WINDOWS]

    for (summed, convolved), (length, *geometry) in zip(sharded(function, X), WINDOWS, strict=True):
        assert summed.tolist() == slid(np.ones(length), *geometry)
        assert convolved.tolist() == slid(np.arange(1, length + 1), *geometry)


@pytest.mark.parametrize(("length", "stride"), [(3, 1), (4, 1), (3, 2)])
def test_the_gradient_of_max_pooling_on_a_sharded_axis(length, stride):
    gradient = jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, [length], [stride], "SAME") ** 2).sum())
    np.testing.assert_array_equal(sharded(gradient, X), gradient(X))


@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_an_ordinary_window_still_exchanges_only_halos(dtype):
    pooled = jax.jit(lambda x: lax.reduce_window(x.astype(dtype), np.zeros((), dtype), lax.add, [3], [1], "SAME"))
    exported = jax.export.export(pooled)(jax.device_put(X, jax.NamedSharding(mesh_of(2), P("x"))))
    text = iree_collectives.importer.import_exported(exported)
    assert ("collective_permute" in text, "all_gather" in text) == (True, False)


@pytest.mark.parametrize("spec", [("tp", None), (None, "tp")])
def test_the_gradient_of_a_lookup_in_a_reduced_table(spec):
    def total(table, ids):
        return jax.reshard(table, P(*spec, reduced={"dp"})).at[ids].get(out_sharding=P(("dp", "tp"))).sum()

    table, ids = np.ones((2, 2), "f4"), np.array([0, 0, 1, 0], "i4")
    with jax.set_mesh(jax.make_mesh((2, 2), ("dp", "tp"), (jax.sharding.AxisType.Explicit,) * 2)):
        module = iree_collectives.compile(jax.grad(total), *jax.device_put((table, ids), (P(*spec), P(("dp", "tp")))))
    assert module(table, ids).tolist() == [[3, 3], [1, 1]]


@pytest.mark.parametrize(("batch", "unreduced"), [("dp", {"dp"}), (("dp", "tp"), {"dp"}), (("dp", "tp"), {"dp", "tp"})])
def test_an_unreduced_histogram_has_a_part_for_each_stretch_of_its_rows(batch, unreduced):
    def histogram(ids, weights):
        table = jax.reshard(jnp.zeros(3), P(reduced=unreduced))
        return jax.grad(lambda table: (table.at[ids].get(out_sharding=P(batch)) * weights).sum())(table)

    ids, explicit = np.arange(12, dtype="i4") * 2 % 5 % 3, (jax.sharding.AxisType.Explicit,) * 2
    with jax.set_mesh(jax.make_mesh((2, 2), ("dp", "tp"), explicit, devices=four_ranks())):
        found = jax.jit(histogram)(*jax.device_put((ids, X), P(batch)))
        assert jax.reshard(found, P()).tolist() == np.bincount(ids, X, 3).tolist()
    first = slice(12 // 2 ** len(unreduced))
    assert found.addressable_shards[0].data.tolist() == np.bincount(ids[first], X[first], 3).tolist()


def test_mending_a_risky_sharding_prints_nothing(capfd):
    def function(x):
        return jnp.zeros(4).at[x[:7].astype(int) % 4].add(x[:7])

    np.testing.assert_array_equal(sharded(function, X), function(X))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("start", "limit", "stride"), [(0, 11, 1), (2, 9, 3)])
def test_the_gradient_of_a_slice_of_a_reduced_array(start, limit, stride):
    def total(x):
        return lax.slice(x, [start], [limit], [stride]).sum()

    with jax.set_mesh(jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))):
        gradient = jax.jit(lambda x: jax.reshard(jax.grad(total)(jax.reshard(x, P(reduced={"x"}))), P()))
        found = iree_collectives.compile(gradient, X)(X)
    np.testing.assert_array_equal(found, jax.grad(total)(X))


def test_a_replicated_program_with_ops_that_only_chlo_has_gives_replicated_results():
    everywhere = jax.NamedSharding(jax.sharding.Mesh(four_ranks(), "x"), P())
    (greatest, _), sinh = jax.jit(lambda x: (lax.top_k(x, 2), jnp.sinh(x * 0)))(jax.device_put(X, everywhere))
    assert greatest.sharding.is_fully_replicated and greatest.tolist() == sorted(X)[:-3:-1] and not np.any(sinh)

"""For `cures_are_needed.py`: programs that only one cure saves, where the other op tests get by with a second cure."""

import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_stablehlo, normal, region
from jax import lax

import iree_collectives

pytestmark = pytest.mark.usefixtures("x64")


def test_bitcast():
    x = normal(3, dtype="c8")
    assert_stablehlo("%y = stablehlo.bitcast_convert %a : ($a) -> $y", [x], x)


def test_dynamic_loops():
    """Rank 2 is alone in its group, so the loop that folds the others' parts takes no trip."""
    dynamic, rows, words = "tensor<?x?xi32>", "tensor<3x7xf64>", "tensor<2x3x33xui64>"
    text = f"""func.func @main(%a: {dynamic}, %b: tensor<9x7xf64>, %c: {words}) -> ({dynamic}, {rows}, {words}) {{
      %x = "stablehlo.collective_permute"(%a) {{source_target_pairs = dense<[[0, 1], [2, 2]]> : tensor<2x2xi64>}}
        : ({dynamic}) -> {dynamic}
      %y = "stablehlo.reduce_scatter"(%b) {region("minimum", "f64")}
        {{scatter_dimension = 0, replica_groups = dense<[[0, 2, 1]]> : tensor<1x3xi64>}} : (tensor<9x7xf64>) -> {rows}
      %z = "stablehlo.all_reduce"(%c) {region("and", "ui64")}
        {{replica_groups = dense<[[2, -1], [1, 0]]> : tensor<2x2xi64>}} : ({words}) -> {words}
      return %x, %y, %z : {dynamic}, {rows}, {words}
    }}"""
    c = np.arange(594, dtype="u8").reshape(3, 2, 3, 33)
    *_, found = iree_collectives.compile(text)(np.ones((3, 5, 7), "i4"), np.ones((3, 9, 7)), c)
    np.testing.assert_array_equal(found, [c[0] & c[1], c[0] & c[1], c[2]])


def test_gather():
    assert_as_jax(lambda x, rows: x.at[rows].get(mode="promise_in_bounds"), normal(4, 3), np.int32([1, 4, 9]))


def test_map():
    x = normal(4, dtype="f8")
    body = f'%y = "stablehlo.map"(%a, %a) {region("atan2", "f64")} {{dimensions = array<i64: 0>}} : ($a, $a) -> $y'
    assert_stablehlo(body, [x], np.arctan2(x, x), tolerance=1e-14)


def test_reduce():
    assert_as_jax(
        lambda x: lax.reduce(x, 0.0, lambda a, b: jnp.cbrt(a**3 + b**3), [0]), normal(5, dtype="f8"), tolerance=1e-14
    )


def test_reduce_window():
    body = f"""%y = "stablehlo.reduce_window"(%a, %b) {region("add", "f16")}
        {{window_dimensions = array<i64: 1, 64, 64, 1>}} : ($a, $b) -> $y"""
    assert_stablehlo(body, [np.ones((1, 64, 64, 1), "f2"), np.float16(0)], np.full((1, 1, 1, 1), 4096, "f2"))


def test_splat_operands():
    def function(x):
        two = jnp.full(4, 2, "f4")
        first = jnp.arctan2(x, two)
        return first + jnp.arctan2(
            lax.while_loop(lambda y: y.sum() > 0.1, lambda y: jnp.arctan2(y, two), x + first), two
        )

    assert_as_jax(function, np.arange(1, 5, dtype="f4"), tolerance=1e-6)


def test_tiny_floats():
    assert_as_jax(lambda x: x.astype("f2"), np.array([0, 1, -3, 2.5]).astype(jnp.float8_e5m2))


def test_loop_results():
    def function(x):
        return lax.while_loop(lambda it: it[0].sum() < 9, lambda it: (it[0] + it[1] + it[2], x, x), (x, 2 * x, x + 1))[
            0
        ]

    assert_as_jax(function, np.ones(3, "f4"))

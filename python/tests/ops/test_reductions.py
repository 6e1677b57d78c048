"""Products, sums, scans, pooling and sorts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_close, assert_sharded_as_jax, assert_stablehlo, normal, ours
from conftest import mesh_of
from jax import lax

import iree_collectives

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize("dtype", ["f2", jnp.bfloat16])
def test_narrow_floats_accumulate_in_f32(dtype):
    def function(x):
        zero = np.zeros((), dtype)
        products = x @ x, jnp.einsum("bi,bi->b", *[x[None]] * 2), jnp.convolve(x, x, "valid")
        sums = (
            lax.reduce(x, zero, lax.add, [0]),
            x.cumsum()[-1],
            lax.reduce_window(x, zero, lax.add, [8192], [1], "VALID"),
        )
        return jnp.stack([it.reshape(()) for it in products + sums])

    assert_close(ours(function, np.ones(8192, dtype)), np.full(6, 8192, dtype))


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 2), (0, 1, 2)])
def test_a_function_that_is_not_associative_is_folded_in_order_from_its_start(axes):
    def digest(state, terms):
        return state[0] * 3 + terms[0], state[1] - terms[1] ** 2

    def function(x):
        pair, starts = (x.transpose(2, 1, 0),) * 2, (np.int32(1), np.int32(2))
        windows = lax.reduce_window(pair, starts, digest, (2, 1, 3), (1, 1, 1), "VALID")
        return lax.reduce(pair, starts, digest, axes), windows

    assert_as_jax(function, np.random.default_rng(0).integers(-9, 9, (19, 2, 5), "i4"))


@pytest.mark.parametrize("columns", [3, 15, 16])
def test_a_long_thin_matrix_times_a_vector_from_either_side(columns):
    a = np.random.default_rng(0).uniform(size=(200_001, columns)).astype("f4")
    found, wide = ours(lambda a: (a @ a[0]) @ a, a), a.astype("f8")
    np.testing.assert_allclose(found, (wide @ wide[0]) @ wide, rtol=1e-5)


def test_long_f32_sums_stay_accurate():
    x = np.full((3_000_001, 2), 0.1, "f4")
    found = ours(lambda x: jnp.stack([x.sum() / 2, x.sum(0)[0], x.cumsum(0)[-1, 0]]), x)
    assert_close(found, np.full(3, 300_000.1, "f4"), 1e-4)


def test_boolean_complex_and_unsigned_products():
    def function(flags, z, small):
        wide = lax.dot(small, small.T, preferred_element_type="u4")
        return flags @ flags.T, z @ z.conj().T, wide, flags.astype("f4") @ small.astype("f4").T

    assert_as_jax(
        function, np.ones((2, 4), "?"), normal(3, 4, dtype="c16"), np.full((2, 4), 200, "u1"), tolerance=1e-12
    )


@pytest.mark.parametrize("algorithm", ["BF16_BF16_F32", "F32_F32_F32", "F16_F16_F16", "BF16_BF16_F32_X3"])
def test_dot_algorithms(algorithm):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    assert_close(ours(lambda x: jnp.dot(x, x.T, precision=algorithm), x), x @ x.T)


def test_bf16_attention_and_its_gradient():
    def attend(q):
        return jax.nn.dot_product_attention(q, q, q, is_causal=True).astype("f4").sum()

    assert_as_jax(jax.value_and_grad(attend), normal(2, 6, 2, 8, dtype=jnp.bfloat16), ranks=2, tolerance=0.1)


def test_a_convolution_with_rows_to_spare():
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (2, 2), [(3, 3), (3, 3)])

    assert_as_jax(convolve, normal(1, 3, 2, 2), normal(4, 3, 7, 7), tolerance=1e-5)


def test_a_convolution_whose_image_and_kernel_are_both_sharded():
    arguments = np.arange(64, dtype="f4").reshape(1, 2, 8, 4), np.arange(36, dtype="f4").reshape(2, 2, 3, 3)
    specs = jax.P(None, None, "x"), jax.P("y")
    assert_sharded_as_jax(lambda a, b: lax.conv(a, b, (1, 1), "SAME"), arguments, mesh_of(2, 2, names="xy"), specs)


def test_a_convolution_that_reverses_its_window():
    body = """%y = stablehlo.convolution(%a, %b) dim_numbers = [b, f, 0]x[o, i, 0]->[b, f, 0],
        window = {reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : ($a, $b) -> $y"""
    x, w = normal(7, dtype="c8"), normal(3, dtype="c8")
    assert_stablehlo(body, [x[None, None], w[None, None]], np.convolve(x, w, "valid")[None, None], tolerance=1e-5)


@pytest.mark.parametrize("dtype", ["u1", "u8", "i2", "f4"])
def test_scans(dtype):
    scans = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin]
    x = np.random.default_rng(0).integers(1, 200 if dtype != "f4" else 3, (6, 9)).astype(dtype)
    assert_as_jax(lambda x: [scan(x, axis, reverse=bool(axis)) for scan in scans for axis in (0, 1)], x, ranks=2)


@pytest.mark.parametrize(("window", "stride"), [(3, 2), (3, 1), (6, 2)])
def test_gradients_of_overlapping_pools(window, stride):
    def loss(x):
        pooled = lax.reduce_window(x, -np.inf, lax.max, (1, window, window), (1, stride, stride), "SAME")
        return (pooled * jnp.arange(pooled.shape[-1])).sum()

    assert_as_jax(jax.grad(loss), normal(2, 9, 9).round(), ranks=2)


@pytest.mark.parametrize("dtype", ["f2", jnp.bfloat16, "f4", "f8"])
def test_ties_zeros_and_nan_are_ordered_as_in_jax(dtype):
    x = np.array([1, np.nan, -0.0, 0, -np.inf, 1, -np.nan, np.inf, 0, -np.inf, -2], dtype)
    assert_as_jax(lambda x: (lax.top_k(x, 11), jnp.argsort(x), jnp.argsort(x, descending=True), jnp.sort(x)), x)


def test_sorts_at_the_size_of_a_vocabulary():
    def function(x, ids):
        return jnp.argsort(ids), lax.top_k(x, 50), jnp.lexsort((x, ids)), lax.approx_max_k(x, 5), jnp.sort(x, 0)

    assert_as_jax(function, normal(2, 50_257), np.random.default_rng(0).integers(0, 2**32, (2, 50_257), "u4"), ranks=2)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8", "i8"])
@pytest.mark.parametrize("shape", [(50, 7), (9, 48), (3, 49), (2, 3000), (70_001,)])
def test_sorts_of_any_length_and_spread_are_stable(dtype, shape):
    def function(x):
        tops = [lax.top_k(x, k) for k in (1, shape[-1] // 13 + 1, shape[-1] // 2)]
        return jnp.sort(x), jnp.argsort(x), jnp.argsort(x, 0, descending=True), jnp.lexsort([x[..., ::-1], x]), tops

    smooth, rising = normal(*shape, dtype="f8"), np.arange(np.prod(shape)).reshape(shape)
    # Most of the last are equal in their leading bits.
    spreads = [20 * smooth, smooth.round(), 0 * smooth, rising % 128, np.where(smooth > 2, 100, 1 + smooth * 1e-6)]
    x = np.stack(spreads).astype(dtype)
    found, expected = ours(function, x), jax.jit(function)(x)
    assert_close(found, expected)
    np.testing.assert_array_equal(np.signbit(found[0]), np.signbit(expected[0]))


def test_a_sort_of_a_dynamic_shape_along_its_first_axis():
    body = """%y = "stablehlo.sort"(%a) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
        %less = stablehlo.compare LT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %less : tensor<i1> }) {dimension = 0 : i64} : ($a) -> $y"""
    assert_stablehlo(body, [normal(70, 3)], np.sort(normal(70, 3), 0), is_dynamic=True)


def test_a_comparator_as_older_exports_end_it():
    text = """
    func.func @greater(%p: tensor<f32>, %q: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>) -> tensor<i1> {
      %is = stablehlo.compare GT, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %is : tensor<i1>
    }
    func.func @main(%a: tensor<4xf32>) -> tensor<2xi32> {
      %places = stablehlo.iota dim = 0 : tensor<4xi32>
      %least = stablehlo.constant dense<0xFF800000> : tensor<f32>
      %none = stablehlo.constant dense<-1> : tensor<i32>
      %top:2 = stablehlo.custom_call @ApproxTopK(%a, %places, %least, %none) {
        called_computations = [@greater], mhlo.backend_config = {reduction_dim = 0 : i64, top_k = 2 : i64}
      } : (tensor<4xf32>, tensor<4xi32>, tensor<f32>, tensor<i32>) -> (tensor<2xf32>, tensor<2xi32>)
      return %top#1 : tensor<2xi32>
    }"""
    assert iree_collectives.compile(text)(np.float32([[1, 5, 2, 9]])).tolist() == [[3, 1]]


@pytest.mark.parametrize("length", [1, 2, 13, 3000])
def test_a_comparator_that_is_no_key_still_sorts_stably(length):
    body = """%y = "stablehlo.sort"(%a) ({ ^bb0(%p: tensor<i64>, %q: tensor<i64>):
        %ten = stablehlo.constant dense<10> : tensor<i64>
        %gap = stablehlo.subtract %q, %p : tensor<i64>
        %less = stablehlo.compare GT, %gap, %ten : (tensor<i64>, tensor<i64>) -> tensor<i1>
        stablehlo.return %less : tensor<i1> }) {dimension = 0 : i64, is_stable = true} : ($a) -> $y"""
    random = np.random.default_rng(length)
    x = 100 * random.integers(0, 9, (length, 2)) + random.integers(0, 10, (length, 2))
    assert_stablehlo(body, [x], np.take_along_axis(x, np.argsort(x // 100, 0, stable=True), 0))


@pytest.mark.parametrize(("shape", "axis"), [((1000,), 0), ((40, 300), 1), ((300, 40), 0), ((100_000,), 0)])
def test_the_first_nan_is_both_the_greatest_and_the_least(shape, axis):
    x = np.where(normal(*shape, seed=1) > 1.5, np.nan, normal(*shape))
    assert_close(ours(lambda x: (x.argmax(axis), x.argmin(axis)), x), (x.argmax(axis), x.argmin(axis)))


@pytest.mark.parametrize(("is_better", "expected"), [(lax.lt, 6), (lax.le, 97)])
def test_a_reducer_of_your_own_settles_ties_in_order(is_better, expected):
    def keep_best(old, new):
        return tuple(lax.select(is_better(old[1], new[1]), b, a) for a, b in zip(old, new, strict=True))

    places, starts = np.arange(100, dtype="i4"), (np.int32(-1), np.float32(-np.inf))
    assert (
        ours(lambda *pair: lax.reduce(pair, starts, keep_best, (0,)), places, (places % 7).astype("f4"))[0] == expected
    )


def test_several_axes_of_a_dynamic_shape_are_folded_in_order():
    body = """%turned = stablehlo.transpose %a, dims = [0, 2, 1] : ($a) -> tensor<?x5x4xi32>
    %y = stablehlo.reduce(%turned init: %b) across dimensions = [2, 1] : (tensor<?x5x4xi32>, $b) -> $y
      reducer(%old: $b, %new: $b) {
        %is_empty = stablehlo.compare EQ, %old, %b : ($b, $b) -> tensor<i1>
        %first = stablehlo.select %is_empty, %new, %old : tensor<i1>, $b
        stablehlo.return %first : $b
      }"""
    x = np.zeros((3, 4, 5), "i4")
    x[:, 0, 3], x[:, 2, 1] = 7, 9
    assert_stablehlo(body, [x, np.int32(0)], np.int32([9, 9, 9]), is_dynamic=True)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("fold", "expected"),
    [
        (lax.add, [13, 16, 19, 22, 25, 28, 31, 25]),
        (lax.mul, [20, 60, 240, 600, 1200, 2100, 3360, 560]),
        (lambda old, new: 2 * old + new, [44, 91, 98, 105, 112, 119, 126, 62]),
    ],
)
def test_the_padding_of_a_window_from_jax_is_not_folded_in(fold, expected, ranks):
    def pooled(x):
        return lax.reduce_window(x, np.float32(10), fold, [3], [1], "SAME")

    assert_close(ours(pooled, np.arange(1, 9, dtype="f4"), ranks=ranks), np.float32(expected))


def test_nor_are_the_holes_of_a_dilated_array_or_the_padding_of_several_inputs():
    def pooled(x):
        def both(old, new):
            return old[0] + new[0], old[1] * new[1]

        geometry = [2, 3], [1, 2], [(1, 0), (2, 2)], [2, 1]
        return lax.reduce_window(x, 3.0, lax.add, *geometry), lax.reduce_window((x, x), (1.0, 2.0), both, *geometry)

    assert_as_jax(pooled, np.arange(20.0).reshape(4, 5))

"""Long sums stay accurate, narrow floats round at every op, and masks clear what XLA's do."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_close, assert_stablehlo, normal, ours, region
from jax import lax

TERMS = 10**7
NARROW = [
    "bfloat16",
    "float16",
    "float8_e3m4",
    "float8_e4m3",
    "float8_e4m3b11fnuz",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
]
SUMS = {
    "vector product": lambda x: x @ jnp.ones_like(x),
    "batched product": lambda x: jnp.einsum("bi,bi->b", jnp.stack([x, x]), jnp.ones((2, TERMS), x.dtype)),
    "matrix product": lambda x: jnp.stack([x, x]) @ jnp.ones((TERMS, 3), x.dtype),
    "einsum over two axes": lambda x: jnp.einsum(
        "ij,ji", x.reshape(1000, -1), jnp.ones((TERMS // 1000, 1000), x.dtype)
    ),
    "columns": lambda x: jnp.stack([x, x], 1).sum(0),
    "variadic": lambda x: jnp.stack(lax.reduce((x, x), (x[0] * 0,) * 2, lambda a, b: (a[0] + b[0], a[1] + b[1]), [0])),
    "convolution": lambda x: lax.conv(x[None, None], jnp.ones_like(x)[None, None], (1,), "VALID"),
    "window": lambda x: lax.reduce_window(x, np.zeros((), x.dtype), lax.add, (TERMS,), (1,), "VALID"),
    "scan": lambda x: jnp.cumsum(x)[-1],
}


def all_sums(x):
    return {name: function(x) for name, function in SUMS.items()}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("c8", 1e-5), ("f8", 1e-13), ("c16", 1e-13)])
def test_ten_million_equal_terms_add_up(dtype, tolerance, x64):
    """Equal terms err the same way at every step, which random ones do not."""
    x = np.full(TERMS, 0.1, dtype)
    for name, total in ours(all_sums, x).items():
        np.testing.assert_allclose(total, TERMS * complex(x[0]), rtol=tolerance, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13)])
@pytest.mark.parametrize(
    ("shape", "axes"), [((2, 4096, 256), (0, 1)), ((4096, 2, 64), (0, 1)), ((3, 5, 9000), (0, 2)), ((32, 10**5), (1,))]
)
def test_a_sum_over_short_and_long_axes_adds_up(shape, axes, dtype, tolerance, x64):
    x, weights = np.full(shape, 0.1, dtype), np.ones((shape[0],) + (1,) * (len(shape) - 1), dtype)
    total = ours(lambda x, weights: (x * weights).sum(axes), x, weights)
    np.testing.assert_allclose(total, float(x.flat[0]) * np.prod(np.take(shape, axes)), tolerance)


def test_a_running_sum_of_doubles_is_accurate_never_falls_and_keeps_an_infinity(x64):
    x = np.random.default_rng(0).choice([0, 1e-18, 0.1], (10**5, 2))
    x[-300, 1] = np.inf
    forward, backward = ours(lambda x: (lax.cumsum(x), lax.cumsum(x[::-1], reverse=True)), x)
    np.testing.assert_allclose(forward, np.cumsum(x, 0, np.longdouble).astype("f8"), 1e-14)
    assert (np.diff(forward[:, 0]) >= 0).all() and (forward == backward[::-1]).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("length", [1, 8, 100])
def test_equal_products_cancel(length, dtype, x64):
    def differences(x, r):
        square = r * r
        return jnp.sqrt(r**2 - x**2), x * x - square, x * r + -r * x, x * -x + square, (x * r - r * x).sum()

    radius = np.array(0.3, dtype)
    assert not np.any([np.any(it) for it in ours(differences, np.full(length, radius), radius)])


@pytest.mark.parametrize("cpu", ["generic", "host"])
@pytest.mark.parametrize(("dtype", "small"), [("f4", 2.0**-13), ("f8", 2.0**-28)])
def test_fma_rounds_once(dtype, small, cpu):
    a = np.full(37, 1 + small, dtype)
    body, flags = '%y = "stablehlo.fma"(%a, %a, %b) : ($a, $a, $b) -> $y', [f"--iree-llvmcpu-target-cpu={cpu}"]
    assert_stablehlo(body, [a, -(a * a)], np.full(37, small**2, dtype), flags=flags)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("lgamma", np.log([1, 6, 24])), ("digamma", [0, 11 / 6, 25 / 12] - np.float64(np.euler_gamma))],
)
def test_the_calls_that_jax_makes_of_gamma_functions_compile(name, expected):
    body = f"%y = stablehlo.custom_call @cpu_{name}_ffi(%a) : ($a) -> $y"
    assert_stablehlo(body, [np.float32([1, 4, 5])], np.float32(expected), tolerance=2e-7)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_long_sums_of_narrow_floats_are_rounded_once(dtype):
    x = np.full(TERMS, 2.0**-10, jnp.dtype(dtype))
    for name, total in ours(all_sums, x).items():
        assert (np.asarray(total) == np.asarray(TERMS * 2.0**-10, x.dtype)).all(), name


@pytest.mark.parametrize(
    "op",
    [
        "stablehlo.dot %a, %b : ($a, $b) -> $y",
        '"stablehlo.reduce"(%a, %z) ' + region("add", "f32") + " {dimensions = array<i64: 0>} : ($a, $y) -> $y",
    ],
)
def test_long_sums_of_dynamic_shapes_add_up(op):
    x, body = np.full(TERMS, 0.1, "f4"), f"%z = stablehlo.constant dense<0.0> : $y\n%y = {op}"
    assert_stablehlo(body, [x, np.ones_like(x)], np.float32(TERMS / 10), is_dynamic=True, tolerance=1e-5)


def same_bits(found, expected):
    """But for which NaN it is."""
    found, expected = np.asarray(found), np.asarray(expected)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected.astype("f4"))
        np.testing.assert_array_equal(np.isnan(found.astype("f4")), is_nan)
    np.testing.assert_array_equal(*(it.view(f"u{it.itemsize}")[~is_nan] for it in (found, expected)))


def every(dtype):
    dtype = jnp.dtype(dtype)
    return np.arange(1 << 8 * dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype)


def assert_converts_as_jax(sources, targets):
    """As vectors, and one element at a time."""

    def convert(sources):
        return [[source.astype(target) for target in targets] for source in sources]

    vectors, scalars = ours(lambda xs: (convert(xs), [lax.map(lambda it: convert([it])[0], x) for x in xs]), sources)
    for found in (vectors, scalars):
        jax.tree.map(same_bits, found, jax.jit(convert)(sources))


@pytest.mark.parametrize("dtype", NARROW)
def test_every_narrow_float_converts_as_in_jax(dtype, x64):
    values = every(dtype)
    if dtype == "bfloat16":
        # Its subnormals are f32's, and may be flushed.
        values = values[(values.view("u2") & 0x7FFF) - np.uint16(1) >= 0x7F]
    assert_converts_as_jax([values], [*NARROW, "f4", "f8", "i1", "u1", "i2", "u2", "i4", "i8", "bool"])


@pytest.mark.parametrize("dtype", NARROW)
def test_every_rounding_to_a_narrow_float_is_jaxs(dtype, x64):
    with np.errstate(all="ignore"):
        exact = np.unique(every(dtype).astype("f8"))
        points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, exact * 1.07, [1e30, -1e30, 1e-30, -0.0]])
        near = [
            np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
            for x in (points, points.astype("f4"))
        ]
        # Subnormal f32 may be flushed.
        near = [x[~((abs(x) < 2.0**-125) & (x != 0))] for x in near]
    assert_converts_as_jax([*near, *map(every, ["i1", "u1", "i2", "u2"])], [dtype])


def test_floats_of_four_bits_round_as_in_jax():
    x = np.append(np.linspace(-8, 8, 129), [np.inf, -np.inf]).astype("f4")
    assert_as_jax(lambda x: x.astype(jnp.float4_e2m1fn).astype("f4"), x)


@pytest.mark.parametrize("dtype", NARROW[:-1])
@pytest.mark.parametrize("shape", [(), (100,)])
def test_each_op_on_narrow_floats_is_rounded(dtype, shape):
    def kahan(weight, step):
        moved = weight + step
        return moved, (moved - weight) - step, weight * step + weight, step.astype("f4").astype(dtype).astype("f4")

    weight, step = (
        np.asarray(normal(*shape, seed=seed) * scale).astype(jnp.dtype(dtype)) for seed, scale in enumerate([2, 0.05])
    )
    assert_close(ours(kahan, weight, step), kahan(jnp.asarray(weight), jnp.asarray(step)))


def test_narrow_floats_of_dynamic_shapes_are_rounded():
    one, tiny = np.ones(8, jnp.bfloat16), np.full(8, 2.0**-9, jnp.bfloat16)
    body = "%s = stablehlo.add %a, %b : $a\n%y = stablehlo.subtract %s, %a : $a"
    assert_stablehlo(body, [one, tiny], np.zeros_like(one), is_dynamic=True)
    body = (
        "%s = stablehlo.convert %a : ($a) -> tensor<?xf8E4M3FN>\n%y = stablehlo.convert %s : (tensor<?xf8E4M3FN>) -> $y"
    )
    assert_stablehlo(
        body, [np.float32([0.015, -0.015, 0.014])], np.float32([2**-6, -(2**-6), 7 / 512]), is_dynamic=True
    )


@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "f4", "f8", "c8"])
def test_a_mask_clears_nan_where_it_does_in_jax(dtype, x64):
    def masked(x, y):
        mask = (y > 0).astype(dtype)
        return x * mask, mask * x, x * mask[0], x * mask.T, x.ravel() * mask.ravel(), mask @ mask, (x * mask).sum(1)

    y = normal(8, 8)
    assert_as_jax(masked, np.where(y > 0, 1, np.nan).astype(jnp.dtype(dtype)), y)


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_base_two_is_exact_at_whole_powers(dtype, is_dynamic):
    whole, others = np.arange(-100, 100, dtype=dtype), np.linspace(0.1, 30, 99, dtype=dtype)
    for name, exact in [("exp2", whole), ("log2", np.exp2(whole))]:
        for x, tolerance in [(exact, 0), (others, 8 * np.finfo(dtype).eps)]:
            body = f"%y = stablehlo.{name} %a : $a"
            assert_stablehlo(body, [x], getattr(np, name)(x), is_dynamic=is_dynamic, tolerance=tolerance)

"""Elementwise ops, against NumPy in a wider type, and against JAX at the edges."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import assert_as_jax, assert_close, assert_stablehlo, normal, ours
from jax import lax

import iree_collectives

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

UNARY = "sin cos tan sinh cosh tanh exp expm1 log log1p cbrt sqrt arctan arcsin arccos arcsinh arccosh arctanh"
BINARY = "power arctan2 fmod hypot"
COMPLEX = "sin cos tan sinh cosh tanh exp expm1 log sqrt abs reciprocal arcsin arccos arctan arcsinh"
EDGES = [0.0, -0.0, 1, -1, 2, -2, 3, 0.5, np.inf, -np.inf, np.nan]
# What docs/ops.md promises.
MOST_ULPS = 8


def wide_range(dtype, seed):
    random, limit = np.random.default_rng(seed), np.finfo(dtype).maxexp - 4
    exponents = np.concatenate([random.uniform(-limit, limit, 3000), random.uniform(-8, 10, 5000)])
    return np.concatenate([EDGES, random.choice([-1, 1], exponents.size) * 2**exponents]).astype(dtype)


def assert_within_ulps(found, exact, name, size=None):
    """A subnormal result may be flushed, and the largest ones may overflow."""
    size = abs(exact) if size is None else size
    limits, rounded = np.finfo(found.dtype), exact.astype(found.dtype)
    error = np.where(abs(exact) > limits.max / 4, 0, np.maximum(abs(found - exact) - 4 * limits.tiny, 0))
    ulps = np.where((found == rounded) | (np.isnan(found) & np.isnan(exact)), 0, error / size / limits.eps)
    worst = np.argmax(np.nan_to_num(ulps, nan=np.inf))
    assert ulps[worst] <= MOST_ULPS, f"{name} at {worst}: {found[worst]} for {exact[worst]}"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_real_functions_are_within_a_few_ulps(dtype):
    x, y = wide_range(dtype, 0), np.random.default_rng(1).permutation(wide_range(dtype, 1))
    y[::3] = y[::3].round()

    def every(library, x, y):
        unary = {name: getattr(library, name)(x) for name in UNARY.split()}
        return unary | {name: getattr(library, name)(x, y) for name in BINARY.split()}

    exact = every(np, x.astype(np.longdouble), y.astype(np.longdouble))
    for name, found in ours(lambda x, y: every(jnp, x, y), x, y).items():
        assert_within_ulps(found, exact[name], name)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions_are_within_a_few_ulps_of_their_length(dtype):
    z = normal(2000, dtype=dtype) * (10 ** np.random.default_rng(2).uniform(-6, 1, 2000)).astype(dtype)
    for name, found in ours(lambda z: {it: getattr(jnp, it)(z) for it in COMPLEX.split()}, z).items():
        exact = 2 * np.exp(z.astype("c32") / 2) * np.sinh(z.astype("c32") / 2) if name == "expm1" else None
        assert_within_ulps(found, getattr(np, name)(z.astype("c32")) if exact is None else exact, name)


@pytest.mark.parametrize(("pipeline", "dtype"), [("native", "f4"), ("native", "f8"), ("iree", "f4")])
def test_gamma_functions_are_within_a_few_ulps(pipeline, dtype, monkeypatch):
    """Beside their zeros too. For negative arguments that is of the terms that the reflection formula subtracts."""
    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", pipeline)
    random = np.random.default_rng(0)
    near = [
        it + random.choice([-1, 1], 150) * 2 ** random.uniform(-40, -1, 150) for it in (0, 1, 2, -3, 1.46163214496836)
    ]
    x = np.concatenate([*near, random.uniform(-12, 12, 1500), 2 ** random.uniform(-100, 100, 300)]).astype(dtype)
    x = x[(x > 0) | (x != x.round())]
    found = ours(lambda x: (lax.lgamma(x), lax.digamma(x)), x)
    with mpmath.workprec(120):
        for ours_, function in zip(found, [lambda it: mpmath.loggamma(it).real, mpmath.digamma], strict=True):
            exact = np.array([np.longdouble(str(function(mpmath.mpf(it)))) for it in x.tolist()])
            terms = np.array([1 + abs(float(function(1 - it))) if it < 0 else 0 for it in x.tolist()])
            assert_within_ulps(ours_, exact, function.__name__, abs(exact) + terms)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("pipeline", ["native", "iree"])
def test_gamma_functions_at_their_poles_and_limits(pipeline, dtype, monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", pipeline)
    x = np.array([0, -0.0, -1, -2, -4096, 1, 2, np.inf, -np.inf, np.nan], dtype)
    lgamma, digamma = ours(lambda x: (lax.lgamma(x), lax.digamma(x)), x)
    np.testing.assert_array_equal(lgamma, [np.inf] * 5 + [0, 0, np.inf, np.inf, np.nan])
    np.testing.assert_array_equal(np.delete(digamma, [0, 1, 5, 6]), [np.nan] * 3 + [np.inf, np.nan, np.nan])
    # JAX's releases differ here.
    np.testing.assert_array_equal(digamma[:2], lax.digamma(x[:2]))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_are_accurate_to_the_ends_of_the_range(dtype):
    random, limit = np.random.default_rng(0), np.log(np.finfo(dtype).max)
    x = np.exp(random.choice([-1, 1], 9000) * 2 ** random.uniform(-20, 4, 9000)).astype(dtype)
    y = (random.uniform(-limit, limit, 9000) / np.log(x)).astype(dtype)
    assert_within_ulps(ours(jnp.power, x, y), x.astype(np.longdouble) ** y, "power")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_roots_and_remainders_that_a_float_can_hold_are_exact(dtype):
    whole = np.arange(-200, 200, dtype=dtype)
    x, y = (it.ravel() for it in np.meshgrid(np.arange(-10, 11, dtype=dtype), np.arange(8, dtype=dtype)))
    assert_close(ours(lambda x, y, cubes: (x**y, jnp.cbrt(cubes)), x, y, whole**3), (x**y, whole))
    x, y = whole * np.array(0.1, dtype), np.resize(np.array([0.1, -0.3, 0.7, 1e-5], dtype), 400)
    assert_close(ours(lax.rem, x, y), np.fmod(x, y))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_powers_with_constant_exponents(dtype):
    x, exponents = wide_range(dtype, 0), [0.5, -0.5, 1.5, -1.5, -2.0, 3.0, -3.0, 4.0, 7.5, 8.0, -8.0, 9.0]
    for found, exponent in zip(ours(lambda x: [x**it for it in exponents], x), exponents, strict=True):
        exact = np.power(x.astype(np.longdouble), np.full(len(x), exponent))
        assert_within_ulps(found, exact, exponent)
        assert (np.signbit(found) == np.signbit(exact))[~np.isnan(exact)].all(), exponent


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_complex_functions_over_the_whole_range(dtype):
    def every(library, z, w):
        unary = {name: getattr(library, name)(z) for name in ["sqrt", "log", "abs", "sign"]}
        return unary | {"divide": z / w, "log1p": library.log1p(z), "power": z ** (w / abs(w))}

    real = np.finfo(dtype).dtype
    parts = [np.random.default_rng(it).permutation(wide_range(real, it)[len(EDGES) :]) for it in range(4)]
    z, w = (parts[0] + 1j * parts[1]).astype(dtype), (parts[2] + 1j * parts[3]).astype(dtype)
    exact = every(np, z.astype("c32"), w.astype("c32"))
    exact["log1p"] = np.where(abs(z) < 1e-5, z.astype("c32") * (1 - z / 2 + z * z / 3 - z**3 / 4), exact["log1p"])
    for name, found in ours(lambda z, w: every(jnp, z, w), z, w).items():
        # A power magnifies the error of its exponent.
        size = abs(exact[name]) * (1 + abs(exact["log"]) if name == "power" else 1)
        assert_within_ulps(found, exact[name], name, size)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("name", ["sqrt", "log", "exp", "sinh", "cosh", "tanh"])
def test_complex_functions_keep_signed_zeros_and_branch_cuts(name, dtype):
    edges = [0.0, -0.0, 1, -1, 0.5, -3]
    z = np.array([complex(re, im) for re in [*edges, np.inf, -np.inf] for im in edges], dtype)
    found, expected = (
        it.view(z.real.dtype) for it in (np.asarray(ours(lambda z: getattr(jnp, name)(z), z)), getattr(np, name)(z))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_a_smaller_part_counts_in_the_length_at_every_scale(dtype):
    limits = np.finfo(dtype)
    scales = 2.0 ** np.arange(limits.minexp + 12, limits.maxexp - 3)
    z = np.outer(scales, [1 + 1j, 1 + 0.01j, 0.001 + 1j]).ravel().astype(dtype)
    assert_within_ulps(ours(lambda z: abs(z), z), abs(z.astype("c32")), "abs")


def test_complex_division_at_zero_and_infinity():
    z, w = np.array([[1 + 1j, 0], [complex(np.inf, np.inf), 1 + 2j], [1, complex(np.inf, np.inf)], [0, 0]], "c8").T
    found = np.asarray(ours(lax.div, z, w))
    np.testing.assert_array_equal(abs(found), [np.inf, np.inf, 0, np.nan])


def test_complex_division_and_length_do_not_overflow():
    z = np.array([3e30 + 4e30j, 3e-30 - 4e-30j, 1], "c8")
    assert_close(ours(lambda z: (z / (z * 1j), abs(z) / z.real), z), (np.full(3, -1j, "c8"), abs(z) / z.real), 1e-6)


@pytest.mark.parametrize("dtype", ["f2", jnp.bfloat16, "f4", "f8"])
def test_every_pair_of_edge_values(dtype):
    x, y = (axis.ravel() for axis in np.meshgrid(*[np.array(EDGES, dtype)] * 2))
    functions = [lax.pow, lax.atan2, lax.rem, lax.max, lax.min, lax.div, jnp.logaddexp]
    unary = [lax.sin, lax.exp, lax.log, lax.log1p, lax.expm1, lax.tanh, lax.logistic, lax.rsqrt, lax.erf, lax.sign]
    assert_as_jax(lambda x, y: ([it(x, y) for it in functions], [it(x) for it in unary]), x, y, tolerance=1e-2)


@pytest.mark.parametrize("dtype", ["f2", jnp.bfloat16, "f4", "f8"])
def test_conversion_to_integers_saturates(dtype):
    x = np.array([1.9, -1.9, 127.5, 300, -300, 7e4, 3e10, -3e10, 2.0**63, 3e19, *EDGES]).astype(dtype)
    targets = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    assert_as_jax(lambda x: [x.astype(it) for it in targets] + [x.astype(jnp.int4).astype("i1")], x)


def test_rounding_keeps_large_values_and_the_halves():
    x = np.array([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997, 8388609, 3e9, -3e9, 1e30, *EDGES], "f4")
    functions = [jnp.floor, jnp.ceil, jnp.round, jnp.trunc, lax.round]
    assert_as_jax(lambda x: [it(x.astype(dtype)) for it in functions for dtype in ("f2", "f4", "f8")], x)


def test_conversions_between_all_types():
    types = ["?", "i1", "u1", "i4", "u4", "i8", "u8", "f2", jnp.bfloat16, "f4", "f8", "c16"]
    types += [jnp.float8_e4m3fn, jnp.float8_e5m2]
    arrays = [np.array([0, 1, 3, 77.7, 127]).astype(it) for it in types]
    assert_as_jax(lambda *arrays: [lax.convert_element_type(x.real, it) for x in arrays for it in types], *arrays)


def test_arithmetic_on_floats_of_eight_bits():
    def function(x):
        return [x + x, x * x, abs(x), -x, jnp.exp(x), x.max(), x.sum(), x > 1, jnp.floor(x), jnp.sort(x)]

    assert_as_jax(function, np.array([0, 1, -3, 2.5]).astype(jnp.float8_e4m3fn))


def test_functions_of_constants_are_left_to_run_time():
    assert_as_jax(lambda x: x * jnp.sin(jnp.arange(300.0)) + jnp.sort(-jnp.arange(300.0)), normal(300), tolerance=1e-6)


def test_functions_inside_regions():
    def function(x):
        start = np.float64(-np.inf)
        pooled = [lax.reduce_window(x, start, jnp.logaddexp, (1, n), (1, 2), "SAME") for n in (3, 30)]
        return lax.reduce(x, start, jnp.logaddexp, [1]), pooled, lax.cumlogsumexp(x, 1, reverse=True)

    assert_as_jax(function, normal(2, 37, dtype="f8"), tolerance=1e-13)


def test_complex128_fills():
    def function(z):
        return (
            jnp.ones_like(z),
            jnp.full(5, z[0]),
            jnp.pad(z, 2),
            1 / z,
            z.sum(),
            jnp.zeros(4).astype(z.dtype),
            z + np.arange(6) * 1j,
        )

    assert_as_jax(function, normal(6, dtype="c16"), tolerance=1e-14)


def test_integers_of_four_bits():
    def function(x):
        small = x.astype(jnp.int4)
        moved = [small.swapaxes(1, 2), small[:, ::2, 1:], small.max(1), jnp.sort(small)]
        packed = lax.bitcast_convert_type(x, jnp.uint4), lax.bitcast_convert_type(small[..., :2], jnp.int8)
        return [it.astype("i1") for it in [*moved, *packed, small & jnp.asarray(np.arange(5), jnp.int4)]]

    assert_as_jax(function, np.random.default_rng(0).integers(-20, 20, (4, 7, 5), "i1"), ranks=2)
    # XLA forgets to wrap this one.
    assert ours(lambda x: (x.astype(jnp.int4) * 2).astype("i1"), np.array([7, -8], "i1")).tolist() == [-2, 0]


def test_the_sum_of_booleans_is_their_or():
    assert_stablehlo("%y = stablehlo.add %a, %b : $a", [[True, True, False], [True, False, False]], [True, True, False])


def test_integer_powers_use_the_whole_exponent():
    assert_stablehlo("%y = stablehlo.power %a, %b : $a", [[0, 3, -1, 2, -1], [64, 4, 65, -1, -3]], [0, 81, -1, 0, -1])


def test_a_broadcast_that_only_permutes():
    x = normal(3, 3, 3)
    assert_stablehlo("%y = stablehlo.broadcast_in_dim %a, dims = [1, 2, 0] : ($a) -> $y", [x], x.transpose(2, 0, 1))


def test_dynamic_shapes_get_the_kernels_too():
    x = np.array([[1e5, 2e6], [3e7, 1e20], [0, 1]], "f4")
    assert_stablehlo("%y = stablehlo.sine %a : $a", [x], np.sin(x), is_dynamic=True, tolerance=1e-6)
    expected = np.array([[255, 255], [255, 255], [0, 1]], "u1")
    assert_stablehlo("%y = stablehlo.convert %a : ($a) -> $y", [x], expected, is_dynamic=True)


def test_kernels_follow_demotion():
    module = jax.jit(jnp.sin).lower(np.zeros(3)).as_text()
    x = np.array([[1e5, 1, 2]], "f4")
    assert_close(iree_collectives.compile(module, flags=["--iree-input-demote-f64-to-f32"])(x), np.sin(x), 1e-6)


def test_another_target_gets_no_kernels():
    x = normal(5)
    assert_stablehlo(
        "%y = stablehlo.sine %a : $a", [x], np.sin(x), tolerance=1e-5, flags=["--iree-hal-target-backends=vmvx"]
    )

"""Products and convolutions that are large enough for the kernel. Their terms are small integers, so sums are exact."""

import itertools
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_as_jax, assert_close
from conftest import BIN, four_ranks, mesh_of
from jax import lax

import iree_collectives

pytestmark = pytest.mark.usefixtures("x64")


def integers(*shape, dtype="f4"):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def with_gradients(function):
    def both(*arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(integers(*result.shape, dtype=result.dtype))

    return both


@pytest.mark.parametrize(
    "left, right, sums",
    [
        ("f4", "f4", "f4"),
        ("f8", "f8", "f8"),
        (jnp.bfloat16, jnp.bfloat16, "f4"),
        ("f2", "f2", "f4"),
        ("i1", "i1", "i4"),
        ("f4", jnp.bfloat16, "f4"),
        ("f4", "i1", "f4"),
    ],
)
def test_products_of_any_height_and_order(left, right, sums):
    forms = list(itertools.product([1, 5, 16, 67], ["mk,kn->mn", "mk,nk->mn", "km,kn->nm"]))

    def function(x, w):
        def product(rows, form):
            a, b = x[:rows], w.astype(left)
            a, b = a.T + 1 if form[0] == "k" else a, b.T + 1 if form[3] == "n" else b
            return jnp.einsum(form, a, b, preferred_element_type=sums)

        return [product(*it) for it in forms]

    x, w = integers(67, 301, dtype=left), integers(301, 131, dtype=right)
    assert_as_jax(function, x, w)


@pytest.mark.parametrize("shape", [(70, 3), (2, 130, 2), (600, 4)])
def test_pairwise_terms_of_points_and_their_gradients(shape):
    def function(points):
        apart = points[..., None, :, :] - points[..., None, :]
        terms = apart * (apart**2).sum(-1, keepdims=True)
        sums = [terms.sum(axes) for axes in (-1, -2, -3, (-1, -2), (-2, -3))]
        return jnp.concatenate([it.ravel() for it in [*sums, terms[..., :9, 1], terms[..., 5, :, :]]])

    assert_as_jax(with_gradients(function), integers(*shape, dtype="f8"))


def test_attention_and_its_gradients():
    def function(q, k):
        return jnp.einsum("bhqk,bkhd->bqhd", jnp.einsum("bqhd,bkhd->bhqk", q, k), k)

    assert_as_jax(with_gradients(function), integers(2, 33, 3, 20), integers(2, 47, 3, 20), ranks=2)


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW"), ("CHWN", "IHWO", "NHCW")])
@pytest.mark.parametrize(
    "groups, window",
    [
        (1, {}),
        (1, {"window_strides": (2, 3)}),
        (1, {"rhs_dilation": (2, 1)}),
        (1, {"lhs_dilation": (2, 2)}),
        (3, {"window_strides": (2, 1)}),
        (18, {}),
    ],
)
def test_convolutions_and_their_gradients(layout, groups, window):
    def function(image, kernel):
        options = {"window_strides": (1, 1), "padding": [(1, 2), (0, 1)], **window}
        return lax.conv_general_dilated(image, kernel, dimension_numbers=layout, feature_group_count=groups, **options)

    sizes = [{"N": 3, "C": 18, "H": 17, "W": 21}, {"O": 36, "I": 18 // groups, "H": 3, "W": 2}]
    arguments = [integers(*map(size.get, axes)) for size, axes in zip(sizes, layout, strict=False)]
    assert_as_jax(with_gradients(function), *arguments)


@pytest.mark.parametrize(("dilation", "width"), [(2, 1), (2, 3), (3, 6), (4, 2), (5, 7)])
@pytest.mark.parametrize("padding", [(0, 0), (6, 9), (-3, 2), (1, -4)])
def test_a_dilated_input_meets_only_its_own_weights(dilation, width, padding):
    """So an infinity reaches the same outputs as in JAX."""

    def function(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), [padding, (1, 1)], (dilation, 2), feature_group_count=2)

    x = integers(2, 4, 9, 5)
    x[1, 2, 4, 3] = np.inf
    assert_as_jax(function, x, abs(integers(6, 2, width, 2)) + 1)


@pytest.mark.parametrize(
    "spec", ["mk,kn->mn", "km,nk->nm", "bmk,bkn->bmn", "kbm,nbk->mbn", "mkb,knb->mnb", "bmk,bnk->mn"]
)
@pytest.mark.parametrize(("m", "n"), [(1, 700), (700, 1), (3, 300), (300, 3), (40, 50)])
def test_complex_products(spec, m, n):
    def function(a, b):
        pairs = [(a, b), (a.conj(), b), (a.real.astype(a.dtype), b), (a, b.imag.astype(a.dtype))]
        return [jnp.einsum(spec, *it) for it in pairs]

    lengths = {"m": m, "n": n, "k": 19, "b": 3}
    parts = [integers(2, *map(lengths.get, axes)) for axes in spec.split("->")[0].split(",")]
    assert_as_jax(function, *[re + 1j * im for re, im in parts])


DEQUANTIZED = {
    "groups": lambda x, q, s: x @ (q.astype("f4") * s).reshape(len(q), -1).T,
    "offsets": lambda x, q, s: ((q - 1).astype("f4") * s + s).reshape(len(q), -1) @ x[0],
    "repeated": lambda x, q, s: x @ (q.reshape(len(q), -1) * jnp.repeat(s[..., 0], q.shape[2], 1)).T,
    "nibbles": lambda x, q, s: x @ (jnp.concatenate([q[..., :16] & 15, q[..., :16] >> 4], 2) * s).reshape(len(q), -1).T,
    "by columns": lambda x, q, s: x[:, : len(q)] @ (q * s).reshape(len(q), -1),
}


@pytest.mark.parametrize("form", DEQUANTIZED)
def test_a_vector_times_quantized_weights_never_writes_them_out(form):
    arguments = integers(1, 640), integers(500, 20, 32, dtype="i1"), integers(500, 20, 1)
    assert_as_jax(DEQUANTIZED[form], *arguments)
    compiled = jax.jit(DEQUANTIZED[form]).lower(*jax.device_put(arguments, four_ranks()[0])).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < arguments[1].nbytes / 2


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_share_a_product(workers, tmp_path):
    def function(x, w):
        return x @ w, x[0] @ w, w @ w[0]

    x, w = integers(190, 700), integers(700, 530)
    iree_collectives.compile(function, x, w).save(tmp_path / "m.vmfb")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    files = ["--arg=sharded=x.npy", "--arg=sharded=w.npy", *(f"--result=sharded={index}.npy" for index in range(3))]
    command = [BIN / "run_rank", "--module_filepath=m.vmfb", "--driver=local-task", f"--workers={workers}", *files]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert_close([np.load(tmp_path / f"{index}.npy") for index in range(3)], function(x, w))


def test_a_product_stays_in_its_loop_when_its_operands_are_widened_outside():
    def function(x, w):
        wide = w.astype("f4").T
        return lax.fori_loop(0, 3, lambda _, x: wide @ x % 3, x)

    assert_as_jax(function, integers(64, 40), integers(64, 64, dtype="i1"))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_sums_of_columns(dtype):
    def function(x):
        return x.sum((0, 1)), x.sum(1), x.sum(0), lax.reduce(x, np.array(5, dtype), lax.add, (0, 1))

    assert_as_jax(function, integers(9, 211, 37, dtype=dtype))


def test_a_product_that_is_summed_over_ranks_and_transposed():
    def function(x, y):
        return lax.psum(x.T @ y, "x").T

    sharded = jax.shard_map(function, mesh=mesh_of(2), in_specs=jax.P("x"), out_specs=jax.P())
    assert_as_jax(jax.jit(sharded), integers(64, 50), integers(64, 70))


@pytest.mark.parametrize("spec", ["ik,bkj->bij", "kj,bik->bij", "bik,bkj->bij", "bki,bjk->bji"])
@pytest.mark.parametrize("dtype", ["f4", "i1", "bfloat16"])
def test_a_batch_of_small_matrices(spec, dtype):
    random, lengths = np.random.default_rng(0), {"b": 1001, "i": 3, "j": 5, "k": 4}
    shapes = ([lengths[axis] for axis in axes] for axes in spec.split("->")[0].split(","))
    left, right = (random.integers(-5, 5, shape).astype(jnp.dtype(dtype)) for shape in shapes)
    assert_as_jax(lambda left, right: jnp.einsum(spec, left, right), left, right)

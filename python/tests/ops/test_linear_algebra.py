"""FFTs and matrix decompositions. Where one is not unique, its defining equations are checked."""

import itertools

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import numpy as np
import pytest
from checks import assert_as_jax, assert_stablehlo, normal, ours
from jax import lax

import iree_collectives

pytestmark = pytest.mark.usefixtures("x64")


@pytest.fixture(autouse=True)
def on_our_kernels(monkeypatch):
    """The backend leaves some routines to LAPACK."""
    monkeypatch.setenv("THROUGH", "compile")


every_type = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f4", 2e-3), ("f8", 1e-10), ("c8", 2e-3), ("c16", 1e-10)]
)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-4), ("f8", 1e-12)])
def test_ffts_of_any_length_and_rank(dtype, tolerance):
    def function(x):
        fft = jnp.fft
        inverses = [fft.irfft(x + 1j, n) for n in (1, 9, 20)] + [fft.irfftn(x * 1j + 1, axes=(1, 2, 3))]
        return fft.fft(x, axis=0), fft.ifft2(x), fft.rfft(x), fft.rfftn(x), fft.rfft(x, 400), inverses

    assert_as_jax(function, normal(4, 3, 18, 7, dtype=dtype), ranks=2, tolerance=tolerance)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 4e-15)])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 14, 22, 45, 64, 840])
def test_ffts_of_many_rows_and_columns(dtype, tolerance, length):
    def every(fft, x, z):
        rows = fft.fft(z), fft.ifft(z), fft.rfft(x), fft.irfft(z[:, : length // 2 + 1], length)
        return *rows, fft.fft2(z.T), fft.ifft2(z.T), fft.irfft2(z.T)

    x = normal(37, length, dtype=dtype)
    z = x + 1j * x[::-1]
    exact = every(np.fft, x.astype(np.longdouble), z.astype(np.clongdouble))
    for found, expected in zip(ours(lambda x, z: every(jnp.fft, x, z), x, z), exact, strict=True):
        assert abs(found - expected).max() < tolerance * abs(expected).max()


def test_an_fft_along_an_axis_that_xla_cannot_spread():
    assert_as_jax(lambda x: jnp.fft.fft(x.T), normal(8, 4, 4, dtype="c8"), ranks=4, tolerance=1e-5)


@every_type
@pytest.mark.parametrize("shape", [(2, 7, 7), (2, 80, 45), (2, 3, 6)])
def test_lu_and_qr_have_lapacks_factors(dtype, tolerance, shape):
    def function(a):
        packed, taus = (it.mT if it.ndim == 3 else it for it in jnp.linalg.qr(a, "raw"))
        products = [lax.linalg.ormqr(packed, taus, a), lax.linalg.ormqr(packed, taus, a.mT, left=False, transpose=True)]
        return lax.linalg.lu(a), jnp.linalg.qr(a, "complete"), linalg.qr(a, pivoting=True), products

    assert_as_jax(function, normal(*shape, dtype=dtype), ranks=2, tolerance=tolerance)


@every_type
def test_solves(dtype, tolerance):
    def function(a, b):
        forms = [{"left_side": True, "lower": True}, {"transpose_a": True, "conjugate_a": True}, {"conjugate_a": True}]
        forms += [{"left_side": True, "transpose_a": True, "unit_diagonal": True}]
        shifted = a + 9 * np.eye(5, dtype=dtype)
        triangular = [lax.linalg.triangular_solve(shifted, b, **form) for form in forms]
        banded = lax.linalg.tridiagonal_solve(a[:, 0].at[:, 0].set(0), a[:, 1], a[:, 2].at[:, -1].set(0), b)
        return triangular, banded, jnp.linalg.solve(a, b), jnp.linalg.cholesky(a @ adjoint(a)), jnp.linalg.det(a)

    assert_as_jax(
        function, normal(2, 5, 5, dtype=dtype), normal(2, 5, 5, dtype=dtype, seed=1), ranks=2, tolerance=tolerance
    )


@every_type
@pytest.mark.parametrize("shape", [(17, 17), (33, 70), (300, 300), (300, 9), (9, 300), (260, 140)])
def test_factors_of_several_blocks_multiply_back(dtype, tolerance, shape):
    a = normal(*shape, dtype=dtype)
    definite = a @ adjoint(a) / shape[1] + np.eye(len(a), dtype=dtype)

    def function(a, definite):
        return linalg.lu(a), jnp.linalg.qr(a), [linalg.cholesky(definite, lower) for lower in (True, False)]

    (p, lower, upper), (q, r), (left, right) = ours(function, a, definite)
    pairs = [(p @ lower @ upper, a), (q @ r, a), (adjoint(q) @ q, np.eye(min(shape)))]
    for found, expected in [*pairs, (left @ adjoint(left), definite), (adjoint(right) @ right, definite)]:
        np.testing.assert_allclose(found, expected, atol=tolerance / 10)
    assert abs(lower).max() <= 2**0.5


@every_type
@pytest.mark.parametrize(("n", "sides"), [(13, 1), (45, 3), (70, 37), (270, 140)])
def test_triangular_solves_of_several_blocks(dtype, tolerance, n, sides):
    def function(a, b):
        names, solved = ["left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"], []
        for flags in itertools.product([False, True], repeat=4):
            form = dict(zip(names, [*flags, sum(flags) == 2], strict=True))
            solved.append(lax.linalg.triangular_solve(a, b if form["left_side"] else b.T, **form))
        return solved

    a = normal(n, n, dtype=dtype) / n + 2 * np.eye(n, dtype=dtype)
    assert_as_jax(function, a, normal(n, sides, dtype=dtype), tolerance=tolerance / 10)


def test_a_failure_in_a_later_block_is_noticed():
    a = np.diag(np.where(np.arange(200) == 150, 0.0, 2))
    factor, (sign, _) = ours(lambda a: (jnp.linalg.cholesky(a), jnp.linalg.slogdet(a)), a)
    assert np.isnan(np.diag(factor)).all() and sign == 0


@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-25), ("f4", 1e25), ("f8", 1e-200), ("c16", 1e200)])
def test_qr_of_entries_whose_squares_are_out_of_range(dtype, scale):
    a = normal(70, 50, dtype=dtype)
    q, r = ours(jnp.linalg.qr, a * scale)
    np.testing.assert_allclose(q @ (r / scale), a, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 4e-15)])
@pytest.mark.parametrize("length", [2**17, 270_000, 67 * 1009 * 2, 3**11])
def test_long_ffts(dtype, tolerance, length):
    def every(fft, x, z):
        return fft.fft(z), fft.ifft(z), fft.rfft(x), fft.irfft(z[:, : length // 2 + 1], length)

    x = normal(2, length, dtype=dtype)
    z = x + 1j * x[::-1]
    exact = every(np.fft, x.astype(np.longdouble), z.astype(np.clongdouble))
    for found, expected in zip(ours(lambda x, z: every(jnp.fft, x, z), x, z), exact, strict=True):
        assert abs(found - expected).max() < tolerance * abs(expected).max()


@every_type
def test_hessenberg_and_tridiagonal_forms(dtype, tolerance):
    def function(a):
        return lax.linalg.hessenberg(a), [lax.linalg.tridiagonal(a + adjoint(a), lower=it) for it in (True, False)]

    assert_as_jax(function, normal(2, 6, 6, dtype=dtype), tolerance=tolerance)


def hard_matrices(dtype, n):
    """Random, of low rank, defective, cyclic, diagonal and zero."""
    random = normal(n, n, dtype=dtype)
    low = random[:, :2] @ random[:2]
    return np.stack([random, low, np.eye(n) + np.eye(n, k=1), np.roll(np.eye(n), 1, 0), np.eye(n), 0 * low]).astype(
        dtype
    )


@every_type
@pytest.mark.parametrize("n", [1, 2, 5, 140])
def test_spectral_decompositions(dtype, tolerance, n):
    def function(a):
        wide = a[:, : n // 2 + 1]
        svds = [jnp.linalg.svd(it, full_matrices=full) for it, full in [(a, True), (wide, False), (wide.mT, True)]]
        return jnp.linalg.eigh(a + adjoint(a)), lax.linalg.eig(a), svds, lax.linalg.schur(a)

    def assert_equal(a, b):
        np.testing.assert_allclose(a, np.broadcast_to(b, a.shape), atol=tolerance)

    a = hard_matrices(dtype, n)
    (w, v), (values, left, right), svds, (t, z) = ours(function, a)
    assert_equal(w, np.linalg.eigvalsh(a + adjoint(a)))
    assert_equal(v * w[:, None] @ adjoint(v), a + adjoint(a))
    assert_equal(a @ right, right * values[:, None])
    assert_equal(adjoint(left) @ a, values[..., None] * adjoint(left))
    assert_equal(np.linalg.norm([left, right], axis=-2), 1)
    for (u, s, vh), matrix in zip(svds, [a, a[:, : n // 2 + 1], a[:, : n // 2 + 1].mT], strict=True):
        assert_equal(s, np.linalg.svd(matrix, compute_uv=False))
        assert_equal(u[..., : s.shape[1]] * s[:, None] @ vh[:, : s.shape[1]], matrix)
        assert_equal(adjoint(u) @ u, np.eye(u.shape[-1]))
    assert_equal(z @ t @ adjoint(z), a)
    assert not np.tril(t, -1 if a.dtype.kind == "c" else -2).any()


def test_singular_and_non_finite_input():
    def function(a):
        decompositions = jnp.linalg.cholesky(a), jnp.linalg.svdvals(a), jnp.linalg.eigvalsh(a)
        singular = a[:3]
        banded = lax.linalg.tridiagonal_solve(0 * a[2, 0], a[2, 0], 0 * a[2, 0], a[0])
        solved = jnp.isfinite(jnp.linalg.inv(singular)).all((1, 2))
        return decompositions, lax.linalg.lu(singular), jnp.linalg.slogdet(singular), solved, banded

    a = np.stack([np.ones((4, 4)), np.diag([1.0, -2, 3, 0]), np.zeros((4, 4)), np.full((4, 4), np.nan)])
    assert_as_jax(function, a, tolerance=1e-12)


def test_functions_of_matrices_and_gradients():
    def function(a):
        spd = a @ a.T + np.eye(5)
        scalars = [jnp.linalg.cholesky, jnp.linalg.eigvalsh, jnp.linalg.svdvals, lambda it: jnp.linalg.qr(it)[1]]
        gradients = [jax.grad(lambda m, it=it: it(m).sum())(spd) for it in scalars]
        return gradients, linalg.expm(a), linalg.sqrtm(spd), jnp.linalg.pinv(a[:3]), jnp.linalg.lstsq(a[:, :3], a[0])[0]

    assert_as_jax(function, normal(5, 5, dtype="f8"), tolerance=1e-9)


def test_stablehlos_own_cholesky_and_triangular_solve():
    a = normal(2, 4, 4, dtype="c8")
    definite = a @ adjoint(a) + np.eye(4, dtype="c8")
    upper = adjoint(np.linalg.cholesky(definite))
    assert_stablehlo("%y = stablehlo.cholesky %a, lower = false : $a", [np.triu(definite)], upper, tolerance=1e-4)
    assert_stablehlo("%y = stablehlo.cholesky %a, lower = true : $a", [-np.eye(2)], np.full((2, 2), np.nan))
    solve = """%y = "stablehlo.triangular_solve"(%a, %b) {left_side = false, lower = false, unit_diagonal = false,
        transpose_a = #stablehlo<transpose ADJOINT>} : ($a, $b) -> $y"""
    assert_stablehlo(solve, [upper, a @ adjoint(upper)], a, tolerance=1e-4)


def test_the_text_of_an_unsharded_factorization_has_a_leading_axis_of_ranks_like_any_other():
    x = np.diag(np.float32([4, 9]))
    module = iree_collectives.compile(jax.jit(jnp.linalg.cholesky).lower(x).as_text())
    np.testing.assert_array_equal(module(x[None]), np.sqrt(x)[None], strict=True)

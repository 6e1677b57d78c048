"""Large programs and single large ops are shared among any number of workers, with the same results."""

import re

import jax
import jax.numpy as jnp
import large_programs
import numpy as np
import pytest
import scipy.linalg
from checks import assert_as_jax, assert_close, normal, ours
from conftest import on_ranks
from jax import lax
from large_programs import PROGRAMS, arguments_of

SCRIPT = large_programs.__file__


def integers(*shape, below=9):
    return np.random.default_rng(0).integers(-below, below, shape).astype("i4")


def test_results_do_not_depend_on_the_workers(run):
    printed = [run("python", SCRIPT, *PROGRAMS, variables=on_ranks(1, workers=it)).stdout for it in (1, 2, 5, 64)]
    assert len(printed[0].splitlines()) == len(PROGRAMS)
    assert printed[1:] == printed[:1] * 3


@pytest.mark.parametrize("name", PROGRAMS)
def test_work_over_span_is_high(run, name):
    summary = run("python", SCRIPT, name, variables=on_ranks(1, profile="trace.json", project_workers=64)).stderr
    assert float(re.search(r"([\d.]+) by estimated cycles", summary)[1]) >= PROGRAMS[name][2], summary
    assert re.search(r"a projection .*\n(.*\n)*.* at .*large_programs.py:\d+", summary), summary


def test_a_projection_needs_a_profile(run):
    done = run("python", SCRIPT, "one_scan", variables=on_ranks(1, project_workers=64), succeeds=False)
    assert "set IREE_COLLECTIVES_PROFILE too" in done.stderr


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"batch_of_loops", "mapped_trips"}))
def test_a_shared_program_gives_jaxs_result(name, x64):
    """The two that are left out are chaotic."""
    assert_as_jax(PROGRAMS[name][0], *arguments_of(name, "f8"), tolerance=1e-9)


def test_long_sorts(x64):
    for keys in integers(40_001), integers(40_001, below=1 << 30).astype("f8"), np.arange(50_000, dtype="f4") % 7:
        order = np.argsort(keys, stable=True)
        assert_close(ours(lambda it: (jnp.sort(it), jnp.argsort(it)), keys), (keys[order], order))
        for count in 3, 17_000:
            best = np.argsort(-keys, stable=True)[:count].astype("i4")
            assert_close(ours(lambda it, count=count: tuple(lax.top_k(it, count)), keys), (keys[best], best))
    keys = integers(2, 30_000)
    assert_close(ours(jnp.lexsort, keys), np.lexsort(keys))
    assert_close(ours(lambda it: jnp.sort(it, 0), keys.T), np.sort(keys.T, 0))


def test_long_scans(x64):
    for x in integers(100_003), integers(100_003).astype("f8"), integers(3000, 77), integers(2, 70_001).T.astype("f8"):
        found = ours(lambda x: (lax.cumsum(x), lax.cumsum(x, reverse=True), lax.cummax(x)), x)
        sums = x.cumsum(0, x.dtype), x[::-1].cumsum(0, x.dtype)[::-1]
        assert_close(found, (*sums, np.maximum.accumulate(x)))
    for dtype in "f4", "f8":
        assert (np.diff(ours(jnp.cumsum, np.exp(8 * normal(300_000, dtype=dtype)))) >= 0).all()


def test_large_factorizations(x64):
    for dtype, size in ("f8", 389), ("c16", 257):
        a, b = normal(size, size, dtype=dtype), normal(size, 70, dtype=dtype, seed=1)
        positive = a @ a.conj().T + np.eye(size)
        for lower in True, False:
            factor = scipy.linalg.cholesky(positive, lower)
            assert_close(ours(lambda it, lower=lower: jax.scipy.linalg.cholesky(it, lower), positive), factor, 1e-9)
            for trans in "NTC":
                options = {"trans": trans, "lower": lower}
                found = ours(lambda *it, options=options: jax.scipy.linalg.solve_triangular(*it, **options), factor, b)
                assert_close(found, scipy.linalg.solve_triangular(factor, b, **options), 1e-9)
        for matrix in a.real, a.real[:200], a.real[:, :200]:
            assert_close(ours(jax.scipy.linalg.lu, matrix), scipy.linalg.lu(matrix), 1e-9)
        assert_close(ours(jnp.linalg.solve, a, b), np.linalg.solve(a, b), 1e-9)
        positive[-3, -3] = -1
        assert np.isnan(ours(jnp.linalg.cholesky, positive)[-1]).all()

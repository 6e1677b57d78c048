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
from jax.experimental import io_callback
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
    variables = on_ranks(1, profile="trace.json", project_workers=64, codegen="native")
    summary = run("python", SCRIPT, name, variables=variables).stderr
    assert float(re.search(r"([\d.]+) by estimated cycles", summary)[1]) >= PROGRAMS[name][2], summary
    assert re.search(r"a projection .*\n(.*\n)*.* at .*large_programs.py:\d+", summary), summary


def test_a_projection_needs_a_profile(run):
    done = run("python", SCRIPT, "one_scan", variables=on_ranks(1, project_workers=64), succeeds=False)
    assert "set IREE_COLLECTIVES_PROFILE too" in done.stderr


@pytest.mark.parametrize("name", sorted(PROGRAMS.keys() - {"batch_of_loops", "mapped_trips"}))
def test_a_shared_program_gives_jaxs_result(name, x64):
    """The two that are left out are chaotic."""
    assert_as_jax(PROGRAMS[name][0], *arguments_of(name, "f8"), tolerance=1e-9)


ENDLESS = """
import jax, jax.numpy as jnp, numpy as np, os, signal, threading
from jax import lax
def spin(x):
    return lax.while_loop(lambda y: jnp.abs(y).sum() >= 0, lambda y: jnp.sin(y[::-1]), x)
x = np.ones((8192, 2), "f4")
"""


def test_ctrl_c_ends_an_endless_batch(run):
    text = """
jax.jit(jax.vmap(spin))(x)
timer = threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT])
timer.daemon = True
timer.start()
"""
    done = run("python", "-c", ENDLESS + text, limit=40, succeeds=False, variables=on_ranks(1, workers=3, tiles=16))
    assert done.returncode == 130


def test_a_peers_failure_ends_an_endless_batch(run):
    text = """
def fail(x):
    raise ValueError("a bad sample")
@jax.jit
@jax.shard_map(mesh=jax.sharding.Mesh(jax.devices(), "x"), in_specs=jax.P("x"), out_specs=jax.P(), check_vma=False)
def step(x):
    return lax.psum(lax.cond(lax.axis_index("x") == 0, lambda x: jax.pure_callback(fail, x, x), jax.vmap(spin), x), "x")
step(x).block_until_ready()
"""
    done = run("python", "-c", ENDLESS + text, limit=40, succeeds=False, variables=on_ranks(2, workers=3, tiles=16))
    assert "a bad sample" in done.stderr


def test_callbacks_among_tiles_keep_their_order(monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_TILES", "3")
    seen, x = [], integers(20, 30)

    def noted(x):
        return io_callback(lambda it: seen.append(int(it)) or it, x[0], x[0], ordered=True)

    def work(x):
        sums = jnp.cumsum(x, 1)
        first, second = noted(sums[:, -1]), noted(x[1])
        return lax.map(lambda row: noted(row) + row, sums * first + second)

    expected = x.cumsum(1, "i4") * x[0].sum(dtype="i4") + x[1, 0]
    assert_close(ours(work, x), expected + expected[:, :1])
    assert seen == [x[0].sum(), x[1, 0], *expected[:, 0]]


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


def test_workers_share_a_large_collective(run):
    text = """
import jax, numpy as np
from jax import lax
@jax.jit
@jax.shard_map(mesh=jax.sharding.Mesh(jax.devices(), "x"), in_specs=jax.P("x"), out_specs=jax.P(), check_vma=False)
def both(x):
    return lax.psum(x, "x")[0], lax.all_gather(x, "x", tiled=True)
for length in 200_001, 4_500_003:
    x = np.random.default_rng(0).standard_normal((2, length), "f4")
    total, whole = both(x)
    assert np.array_equal(total, x[0] + x[1]) and np.array_equal(whole, x)
"""
    for backend in "shm", "mpi":
        run("python", "-c", text, variables=on_ranks(2, workers=3, backend=backend))

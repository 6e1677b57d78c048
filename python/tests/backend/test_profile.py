"""The table that a profile ends with."""

import re

import pytest
from conftest import on_ranks

LIBRARY = """\
import jax, jax.numpy as jnp
def solve(x, depth=15):
    def step(_, x):
        x = jnp.sin(x) + x.sum()
        return jnp.cos(x[::-1] * x.max())
    return solve(x, depth - 1) if depth else jax.lax.fori_loop(0, 50, step, x)
"""


@pytest.fixture
def rows(run, tmp_path):
    """By title: the total and the first call's milliseconds, the runs, the cores, and any rates."""

    def rows(text, **settings):
        (tmp_path / "site-packages").mkdir()
        (tmp_path / "site-packages" / "library.py").write_text(LIBRARY)
        start = "import sys; sys.path.append('site-packages'); import jax, library, numpy as np\n"
        (tmp_path / "user.py").write_text(start + text)
        printed = run("python", "user.py", variables=on_ranks(1, profile="trace.json", **settings)).stderr
        assert re.search(r"one core here reads memory at \d+ GB/s, and multiplies f32 matrices at \d+ GFLOP/s", printed)
        found = re.findall(r"^ *([\d.]+) +[\d.]+%([ \d.]+)  ([a-z].*)$", printed.replace(f"{tmp_path}/", ""), re.M)
        return {title: [float(it) for it in [total, *rest.split()]] for total, rest, title in found}

    return rows


def test_two_products_on_one_line_each_have_their_shapes_runs_and_rate(rows):
    text = """step = jax.jit(lambda a, b: (a @ b) @ b.T)
for _ in range(10): step(np.ones((300, 200), "f4"), np.ones((200, 400), "f4")).block_until_ready()
"""
    found = rows(text, workers=2)
    for operands in ["300x200xf32, 200x400xf32", "300x400xf32, 200x400xf32"]:
        total, first, runs, cores, _, rate = found[f"product {operands} at user.py:2"]
        assert (runs, 0 < first < total, 1 < cores <= 2) == (10, True, True)
        assert rate == pytest.approx(10 * 2 * 300 * 200 * 400 / total / 1e6, rel=0.02, abs=0.1)


@pytest.mark.parametrize("batch", [False, True])
def test_the_short_ops_in_a_librarys_loop_have_rows_with_the_users_line(rows, batch):
    call = "jax.vmap(library.solve)(np.ones((64, 300)))" if batch else "library.solve(np.ones(300))"
    found = rows(f"print(jax.jit(lambda: {call})().sum())\n", workers=1, tiles=16 if batch else "none")
    for line in (4, 5):
        runs = [row[2] for title, row in found.items() if title.endswith(f"xf32 at user.py:2, in library.py:{line}")]
        assert any(it % 50 == 0 for it in runs), found

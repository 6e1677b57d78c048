"""A JAX that we cannot use is refused in one line, whichever way we are reached."""

import pytest
from conftest import on_ranks

CHANGES = {
    "jaxlib.__version__ = '0.10.1'": "jaxlib 0.10.1 is too old for iree-collectives; pip install 'jax>=0.10.2'",
    "del jax._src.compiler.compile_or_get_cached": "has no jax._src.compiler.compile_or_get_cached, which",
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("use", ["jax.devices()", "iree_collectives.compile(lambda x: x, 1)"])
def test_the_last_line_says_what_is_wrong(run, change, use):
    script = f"import jax, jaxlib, iree_collectives; {change}; {use}"
    said = run("python", "-c", script, variables=on_ranks(2), succeeds=False).stderr
    assert CHANGES[change] in said.splitlines()[-1]
    assert "known backends" not in said


def test_a_later_release_is_tried(run):
    script = "import jax, jaxlib; jax.__version__ = jaxlib.__version__ = '1.0.0.dev1'; print(jax.numpy.ones(3).sum())"
    assert run("python", "-c", script, variables=on_ranks(2)).stdout == "3.0\n"

"""How many of a host's cores we take, and which of its instructions."""

import pytest
from conftest import COMMON_CPU, on_ranks

START = """\
import os
if os.environ.get("OMPI_COMM_WORLD_RANK") == "1":
    os.environ |= eval(os.environ["ON_PROCESS_1"])
import jax, jax.numpy as jnp, numpy as np
from jax.experimental import multihost_utils
whole = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P())
x = np.random.default_rng(0).standard_normal((300, 1000), "f4")
x = jax.make_array_from_callback(x.shape, whole, x.__getitem__)
"""


@pytest.mark.parametrize(
    ("variables", "share"),
    [
        ({"PJRT_NPROC": "1", "NPROC": "2"}, "1"),
        ({"NPROC": "1"}, "1"),
        ({"SLURM_STEP_NUM_TASKS": "1", "SLURM_CPUS_PER_TASK": "1", "SLURM_CPUS_ON_NODE": "2"}, "1"),
        ({"SLURM_CPUS_PER_TASK": "1", "SLURM_CPUS_ON_NODE": "2"}, "2"),
        ({"NPROC": "2", "PJRT_NPROC": "many"}, "2"),
    ],
)
def test_no_more_cores_are_taken_than_xla_would_or_slurm_gave(run, variables, share):
    text = "import jax; jax.devices()"
    assert (
        f"rank 0: {share} of cores"
        in run("python", "-c", text, variables=on_ranks(1, show_placement=1) | variables).stderr
    )


def test_replicated_values_have_the_same_bits_on_unlike_cpus(run):
    text = """
def work(x):
    square = x @ x.T
    factors = jnp.linalg.cholesky(square), jnp.linalg.eigh(square)[1], jnp.linalg.solve(square, x)
    return x.sum(1), x @ x[0], square, jnp.fft.rfft(x), jnp.tanh(x).cumsum(1), *factors
results = *jax.jit(work, out_shardings=whole)(x), x.sum(1), x @ x[0]
print([np.array_equal(*multihost_utils.process_allgather(np.asarray(it))) for it in results] == [True] * 10)
"""
    variables = on_ranks(2) | {"ON_PROCESS_1": repr({"IREE_COLLECTIVES_CPU": COMMON_CPU})}
    assert run("python", "-c", START + text, processes=2, variables=variables).stdout == "True\n" * 2


def test_a_process_that_compiles_for_another_cpu_is_refused(run):
    text = """
from iree_collectives import _compiler
if jax.process_index():
    run = _compiler.run_compiler
    _compiler.run_compiler = lambda source, **rest: run(source, ["--iree-llvmcpu-target-cpu=generic"], **rest)
jax.jit(lambda x: x.sum(1), out_shardings=whole)(x).block_until_ready()
multihost_utils.sync_global_devices("done")
"""
    variables = on_ranks(2, cache="off") | {"ON_PROCESS_1": "{}"}
    done = run("python", "-c", START + text, processes=2, succeeds=False, variables=variables)
    assert "for another CPU than the job's" in done.stderr

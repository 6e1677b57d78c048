import threading
from typing import NamedTuple

import jax
import numpy as np
import pytest
from conftest import REPOSITORY, mesh_of
from jax import P, lax

import iree_collectives


class State(NamedTuple):
    total: np.ndarray
    count: np.ndarray


WEIGHTS = {"scale": np.arange(8, dtype="f4"), "unused": np.zeros(3, "i4")}
START = State(np.zeros(2, "f4"), np.int32(0))
X = np.ones(8, "f4")


@pytest.fixture(scope="module")
def module():
    def step(weights, state, x):
        y = weights["scale"] * x
        return State(state.total + lax.psum(y, "x"), state.count + 1), {"y": y}

    specs = {"in_specs": ({"scale": P("x"), "unused": P()}, P(), P("x")), "out_specs": (P(), P("x"))}
    return iree_collectives.compile(jax.shard_map(step, mesh=mesh_of(4), **specs), WEIGHTS, START, X)


def test_a_call_takes_and_gives_pytrees_of_global_arrays(module):
    state, extra = module(WEIGHTS, START, X)
    assert isinstance(state, State)
    assert (state.total.tolist(), state.count, extra["y"].tolist()) == ([12, 16], 1, list(range(8)))


def test_a_saved_module_keeps_its_structure(module, tmp_path):
    module.save(tmp_path / "step.vmfb")
    (total, count), extra = iree_collectives.load(tmp_path / "step.vmfb")(WEIGHTS, START, 2 * X)
    assert (total.tolist(), count, list(extra)) == ([24, 32], 1, ["y"])


def test_weights_and_results_stay_on_the_ranks(module):
    with module.session() as session:
        weights, state = session.put(0, WEIGHTS), START
        for _ in range(5):
            state, _ = session.call_resident(weights, state, X)
        assert isinstance(state.total, iree_collectives.Resident)
        assert (state.total.numpy().tolist(), np.asarray(state.count)) == ([60, 80], 5)
    with pytest.raises(iree_collectives.Error, match="closed"):
        session(weights, state, X)


def test_out_arrays_receive_the_results(module):
    out = State(np.empty(2, "f4"), np.empty((), "i4")), {"y": np.zeros(16, "f4")[::2]}
    assert module(WEIGHTS, START, X, out=out)[1]["y"] is out[1]["y"]
    assert (out[0].total.tolist(), out[1]["y"].tolist()) == ([12, 16], list(range(8)))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((WEIGHTS, START), TypeError, "takes 3 arguments"),
        ((WEIGHTS, START, X[:7]), ValueError, r"argument 2 has shape \(7,\), expected \(8,\)"),
        ((WEIGHTS, START, X.astype("i4")), TypeError, "argument 2 is int32, expected float32"),
        (({"scale": X, "other": X}, START, X), ValueError, "argument 0 has the leaves"),
        ((WEIGHTS, State(START.total, 1 << 40), X), ValueError, r"argument 1\[1\] has values that int32 cannot hold"),
    ],
)
def test_wrong_arguments_are_refused_and_the_session_goes_on(module, arguments, error, message):
    with pytest.raises(error, match=message):
        module(*arguments)
    assert module(WEIGHTS, START, X)[0].count == 1


def example(name):
    return iree_collectives.compile((REPOSITORY / "examples" / name / "program.mlir").read_text())


def test_stablehlo_without_shardings_has_a_row_per_rank():
    x = np.arange(16, dtype="f4").reshape(4, 4)
    np.testing.assert_array_equal(example("all_reduce")(x), np.tile(x.sum(0), (4, 1)))


def test_streams_are_fed_and_taken_and_a_dry_one_raises():
    a, b = np.random.default_rng(0).integers(0, 100, (2, 20, 3, 4)).astype("f4")
    with example("device_loop").session(ranks=3) as session:
        session.feed(1, a)
        session.feed(2, b)
        session()
        np.testing.assert_array_equal(session.take(3), a[:10] + b[::2] + b[1::2])
        with pytest.raises(iree_collectives.Error, match=r"rank \d: stream 2 ran dry"):
            session()
        assert not session.is_open


def test_a_compiler_error_raises():
    with pytest.raises(iree_collectives.Error, match="<stdin>:1:21: error"):
        iree_collectives.compile("func.func @main() { ! }")


def test_other_threads_run_during_a_call():
    """A call that held the GIL would give the waiting thread a turn or two."""
    module = iree_collectives.compile(lambda x: lax.fori_loop(0, 50_000_000, lambda _, y: jax.numpy.sin(y), x), X)
    with module.session() as session:
        call, turns = threading.Thread(target=session, args=[X]), 0
        call.start()
        while call.is_alive():
            turns += 1
            call.join(0.0001)
    assert turns > 50


SCRIPT = """
import sys, jax, numpy as np, iree_collectives
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(jax.devices(), "x")
shift = jax.shard_map(lambda x: jax.lax.ppermute(x, "x", [(i, (i + 1) % 4) for i in range(4)]), mesh=mesh,
                      in_specs=jax.P("x"), out_specs=jax.P("x"))
x = np.arange(4, dtype="f4")
session = iree_collectives.compile(shift, x).session()
if "quit" in sys.argv and 0 not in session.local_ranks:
    sys.exit()
print(session(session.call_resident(x)).tolist())
"""


@pytest.mark.parametrize("processes", [0, 2])
def test_one_script_runs_alone_and_under_mpirun(run, processes):
    assert run("python", "-c", SCRIPT, processes=processes).stdout.count("[2.0, 3.0, 0.0, 1.0]") == max(processes, 1)


def test_a_process_that_leaves_raises_on_the_others(run):
    assert (
        "iree_collectives.Error: rank 2, rank 3 returned"
        in run("python", "-c", SCRIPT, "quit", processes=2, succeeds=False).stderr
    )

"""Threads, forks and exits, alone and under mpirun. None of them may give a wrong answer or hang."""

import textwrap

import jax
import numpy as np
import pytest
from conftest import mesh_of
from jax import P, lax

import iree_collectives

# A wait that only the timeout ends would outlast the launcher's limit.
PRELUDE = """
import os, sys, threading, time, numpy as np, iree_collectives
total, scale = (iree_collectives.load("{folder}/" + name) for name in ["total.vmfb", "scale.vmfb"])
process, ones = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0)), np.ones(2, "f4")

def say(*words):
    os.write(1, (" ".join(map(str, words)) + "\\n").encode())

def in_threads(*works, pause=0):
    threads = [threading.Thread(target=work) for work in works]
    for thread in threads[::-1] if process else threads:
        thread.start()
        time.sleep(pause)
    for thread in threads:
        thread.join()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("modules"), np.ones(2, "f4")
    total = jax.shard_map(lambda x: lax.psum(x, "x"), mesh=mesh_of(2), in_specs=P("x"), out_specs=P())
    scale = jax.shard_map(lambda x, by: x * by, mesh=mesh_of(2), in_specs=(P("x"), P()), out_specs=P("x"))
    iree_collectives.compile(total, x).save(folder / "total.vmfb")
    iree_collectives.compile(scale, x, x[:1]).save(folder / "scale.vmfb")
    return folder


@pytest.fixture
def script(run, folder):
    def script(text, processes=2, succeeds=True):
        text = PRELUDE.format(folder=folder) + textwrap.dedent(text)
        return run("python", "-c", text, processes=processes, succeeds=succeeds, limit=60)

    return script


TWO_THREADS = """
    def work(call, value):
        try:
            say(value, sorted({{float(call(value * ones)[0]) for _ in range(300)}}))
        except iree_collectives.Error as error:
            say(error)
    first, second = {callees}
    in_threads(lambda: work(first, 1), lambda: work(second, 100))
"""


def test_threads_of_one_process_take_turns_on_a_module(script):
    lines = script(TWO_THREADS.format(callees="total, total"), processes=0).stdout.splitlines()
    assert sorted(lines) == ["1 [2.0]", "100 [200.0]"]


def test_threads_with_a_session_each_keep_their_arrays_apart(script):
    lines = script(TWO_THREADS.format(callees="total.session(), total.session()")).stdout.splitlines()
    assert sorted(lines) == ["1 [2.0]", "1 [2.0]", "100 [200.0]", "100 [200.0]"]


def test_threads_are_told_apart_in_whatever_order_they_start(script):
    text = """
        first, second = total.session(), total.session()
        in_threads(lambda: say(first(ones)), lambda: say(second(100 * ones)), pause=0.3)
    """
    assert sorted(script(text).stdout.splitlines()) == ["[2.]", "[2.]", "[200.]", "[200.]"]


def test_threads_that_share_a_module_across_processes_never_mix_their_arrays(script):
    lines = script(TWO_THREADS.format(callees="total, total") + "    sys.exit(1)", succeeds=False).stdout.splitlines()
    assert lines
    assert all(line in ("1 [2.0]", "100 [200.0]") or "several threads want to" in line for line in lines), lines


FORK = """
    import multiprocessing
    session = total.session()
    kept = session.put(0, ones)
    say("before", session(kept))

    def attempt(number):
        try:
            return [lambda: total(7 * ones), lambda: session(session.put(0, 7 * ones)), kept.numpy][number]()
        except iree_collectives.Error as error:
            return error.args[0]
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for outcome in pool.map(attempt, range(3)):
            say("child", outcome)
    say("after", session(kept), kept.numpy())
"""


def test_a_forked_child_gets_a_job_of_its_own(script):
    before, called, put, inherited, after = script(FORK, processes=0).stdout.splitlines()
    assert (before, called, put, after) == ("before [2.]", "child [14.]", "child [14.]", "after [2.] [1. 1.]")
    assert "belongs to the process that this one was forked from" in inherited


def test_a_child_forked_under_mpirun_gets_one_too_and_leaves_its_parent_alone(script):
    lines = script(FORK).stdout.splitlines()
    assert (lines.count("after [2.] [1. 1.]"), lines.count("child [14.]")) == (2, 4)
    assert sum("was forked from" in line for line in lines) == 2


@pytest.mark.parametrize("imports_first", [True, False])
@pytest.mark.parametrize("leaving", ["raise KeyError('why not')", "sys.exit('why not')"])
def test_leaving_a_session_by_an_exception_ends_a_peer_in_a_barrier(script, leaving, imports_first):
    text = f"""
        if {imports_first}:
            from mpi4py import MPI
        with total.session() as session:
            session(ones)
            from mpi4py import MPI
            if process == 1:
                {leaving}
            MPI.COMM_WORLD.Barrier()
    """
    assert "why not" in script(text, succeeds=False).stderr


@pytest.mark.parametrize("imports", ["os", "mpi4py.MPI"])
def test_a_failing_exit_ends_a_peer_that_opens_another_session(script, imports):
    text = f"""
        import {imports}
        total(ones)
        if process == 1:
            sys.exit(1)
        scale.session()
        say("opened")
    """
    assert "opened" not in script(text, succeeds=False).stdout


@pytest.mark.parametrize("imports_first", [True, False])
def test_mpi4py_may_finalize_after_a_call(script, imports_first):
    text = f"""
        if {imports_first}:
            from mpi4py import MPI
        say(total(ones))
        from mpi4py import MPI
        MPI.Finalize()
        time.sleep(0.5)
        try:
            total(ones)
        except iree_collectives.Error as error:
            say("refused")
    """
    assert sorted(script(text).stdout.splitlines()) == ["[2.]", "[2.]", "refused", "refused"]


def test_mpi4py_imported_later_may_call_beside_our_threads(script):
    text = """
        total(ones)
        from mpi4py import MPI
        say(MPI.Query_thread() == MPI.THREAD_MULTIPLE, sum(MPI.COMM_WORLD.allreduce(1) for _ in range(1000)))
    """
    assert script(text).stdout == "True 2000\n" * 2


@pytest.mark.parametrize("level, said", [("serialized", "[2.]"), ("funneled", "ask for MPI_THREAD_MULTIPLE")])
def test_an_mpi_that_was_started_at_a_lower_level_is_warned_of_or_refused(script, level, said):
    text = f"""
        import mpi4py
        mpi4py.rc.thread_level = "{level}"
        from mpi4py import MPI
        try:
            say(total(ones))
        except iree_collectives.Error as error:
            say(error)
    """
    outcome = script(text)
    assert outcome.stdout.count(said) == 2
    assert outcome.stderr.count("warning: MPI was started without MPI_THREAD_MULTIPLE") == (level == "serialized")


def test_a_process_may_go_on_alone_after_the_others_have_exited(script):
    text = """
        say(total.session(timeout=1)(ones))
        time.sleep(3 * process)
    """
    assert script(text).stdout == "[2.]\n" * 2


def test_a_replicated_argument_must_be_the_same_everywhere(script):
    text = """
        for use in [lambda by: scale(ones, by), lambda by: scale.session().put(1, by)]:
            try:
                use(np.float32([process]))
            except iree_collectives.Error as error:
                say(error)
        say(scale(ones, np.float32([3])))
    """
    refusal = "argument 1 is replicated, but process 0 and process 1 have different values for it"
    assert sorted(script(text).stdout.splitlines()) == ["[3. 3.]"] * 2 + [refusal] * 4


def test_processes_that_call_different_programs_are_told_so(script):
    text = """
        sessions = total.session(), total.session()
        sessions[process](ones)
    """
    assert "process 0 wants to call session 1, and process 1 to call session 2" in script(text, succeeds=False).stderr

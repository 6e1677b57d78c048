"""How a process on the backend starts, fails and ends."""

import gzip
import json
import re

import pytest
from conftest import REPOSITORY, on_ranks

START = """\
import os, sys, time
import jax, numpy as np
from jax import P, lax
mesh = jax.sharding.Mesh(jax.devices(), "x")
x = jax.make_array_from_callback((4,), jax.NamedSharding(mesh, P("x")), np.arange(4.0).__getitem__)
def sharded(function):
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P(), check_vma=False))
total = sharded(lambda x: lax.psum(x, "x"))
most = sharded(lambda x: lax.pmax(x, "x"))
"""


@pytest.fixture
def script(run, tmp_path):
    def script(text, start=START, **options):
        (tmp_path / "user.py").write_text(start + text)
        return run("python", "user.py", limit=90, **{"variables": on_ranks(4)} | options)

    return script


def test_a_program_that_does_not_ask_loads_nothing(script):
    text = """
import sys, jax
print(jax.numpy.ones(2).sum().device.platform, "iree_collectives" in sys.modules)
print("iree_collectives" in open("/proc/self/maps").read(), "_iree_collectives_jax_plugin" in sys.modules)
"""
    done = script(text, start="", variables={"JAX_PLATFORMS": "", "IREE_COLLECTIVES_RANKS": "4"})
    assert done.stdout == "cpu False\nFalse True\n"


def test_each_process_is_one_device_by_default(script):
    text = "print(jax.process_index(), jax.process_count(), jax.device_count(), jax.local_devices()[0].id, total(x))"
    printed = script(text, variables={"JAX_PLATFORMS": "iree_collectives"}, processes=2).stdout
    assert sorted(printed.splitlines()) == ["0 2 2 0 [2. 4.]", "1 2 2 1 [2. 4.]"]


@pytest.mark.parametrize(("name", "value"), [("ranks", "four"), ("timeout", "-1"), ("backend", "nccl")])
def test_a_bad_setting_is_named(script, name, value):
    variables = on_ranks(4) | {f"IREE_COLLECTIVES_{name.upper()}": value}
    assert f"IREE_COLLECTIVES_{name.upper()} is '{value}'" in script("", variables=variables, succeeds=False).stderr


def test_ranks_that_disagree_raise_with_the_users_lines_even_after_an_edit(script):
    text = """
choose = sharded(lambda x: lax.cond(lax.axis_index("x") == 2,
    lambda: lax.pmin(x, "x"),
    lambda: lax.psum(x, "x")))
try:
    print(choose(x))
except jax.errors.JaxRuntimeError as error:
    print(error)
print(total(x))
"""
    for added in (0, 7):
        printed = script("\n" * added + text).stdout
        assert "mismatched collectives" in printed
        assert set(re.findall(r"user\.py:(\d+)", printed)) == {str(12 + added), str(13 + added)}
        assert printed.endswith("[6.]\n")


def test_ranks_that_disagree_in_a_late_trip_of_a_loop_raise_with_the_users_lines(script):
    text = """
def trip(at, x):
    return lax.cond((lax.axis_index("x") == 2) & (at == 5000),
        lambda: lax.pmin(x, "x"),
        lambda: lax.pmean(x, "x"))
print(sharded(lambda x: lax.fori_loop(0, 1 << 30, trip, x))(x))
"""
    printed = script(text, variables=on_ranks(4, codegen="native"), succeeds=False).stderr
    message = printed[printed.index("mismatched collectives") :]
    assert set(re.findall(r"user\.py:(\d+)", message)) == {"13", "14"}


def test_processes_that_make_different_calls_raise_in_python(script, tmp_path):
    text = """
try:
    print([total, most][jax.process_index()](x))
except jax.errors.JaxRuntimeError as error:
    open(f"caught {jax.process_index()}", "w").write(str(error))
    while not all(os.path.exists(f"caught {process}") for process in (0, 1)):
        time.sleep(0.1)
    time.sleep(0.5)
    raise
"""
    script(text, processes=2, succeeds=False)
    for process in (0, 1):
        caught = (tmp_path / f"caught {process}").read_text()
        assert re.search(r"(?s)mismatched collectives.*user\.py:[89].*they are in different programs", caught)


def test_a_stalled_process_is_named(script):
    text = "total(x).block_until_ready()\ntime.sleep(60 * jax.process_index())\nprint(total(x))"
    printed = script(text, variables=on_ranks(2, timeout=8), processes=2, succeeds=False).stderr
    assert re.search(r"(?s)JaxRuntimeError: .*timed out after 8 s waiting for rank 1.*user\.py:8", printed)


@pytest.mark.parametrize(("leaves", "message"), [("sys.exit()", "rank 1"), ("1 / 0", "ZeroDivisionError")])
def test_a_process_that_leaves_does_not_hang_the_others(script, leaves, message):
    text = f"if jax.process_index():\n    {leaves}\nprint(total(x))"
    assert message in script(text, variables=on_ranks(2), processes=2, succeeds=False).stderr


def test_the_profile_has_the_users_lines(script, tmp_path):
    done = script("for _ in range(3): total(x)", variables=on_ranks(2, profile="trace.json"), processes=2)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum("all_reduce" in event["name"] and "user.py:8" in str(event) for event in events) == 6
    assert "slowest: rank" in done.stderr


def test_a_session_runs_beside_the_backend(script):
    text = """
import iree_collectives
module = iree_collectives.compile(total, x)
print(total(x), module(np.arange(4.0)), most(x))
"""
    assert script(text, processes=2).stdout == "[6.] [6.] [3.]\n" * 2


def test_an_eager_op_that_one_process_makes_alone_raises(script):
    printed = script("if jax.process_index() == 0:\n    print(x.sum())", processes=2, succeeds=False).stderr
    assert re.search(r'(?s)user.py", line 11.*JaxRuntimeError: .*rank [23]', printed)


def test_a_session_with_more_ranks_takes_over_the_devices_job(script):
    text = """
import iree_collectives
def ranks():
    return sum(open(f"/proc/self/task/{it}/comm").read().startswith("rank") for it in os.listdir("/proc/self/task"))
wide = iree_collectives.compile(open(sys.argv[1]).read())
print(total(x), ranks(), wide(np.ones((4, 4), "f4"))[0], total(x), most(x), ranks())
"""
    program = f"sys.argv.append({str(REPOSITORY / 'examples/all_reduce/program.mlir')!r})"
    printed = script(program + text, variables=on_ranks(2), processes=2).stdout
    assert printed == "[2. 4.] 1 [4. 4. 4. 4.] [2. 4.] [2. 3.] 2\n" * 2


THREADS = """
import threading
def work(x, name):
    def call():
        try:
            print(total(x))
        except jax.errors.JaxRuntimeError as error:
            print("threads of different names" in str(error))
    thread = threading.Thread(target=call, name=name)
    thread.start(), thread.join()
"""


def test_processes_that_pair_different_threads_raise(script):
    text = 'work(x, "same")\nwork(x, "ab"[jax.process_index()])\nsys.stdout.flush(), time.sleep(1), sys.exit(1)'
    assert sorted(script(THREADS + text, processes=2, succeeds=False).stdout.split()) == ["True"] * 2 + ["[6.]"] * 2


def test_an_extra_thread_in_one_process_changes_nothing(script):
    text = """
if jax.process_index() == 0:
    threading.Thread(target=lambda: time.sleep(3)).start()
work(x, None), work(x, None)
"""
    assert script(THREADS + text, processes=2).stdout == "[6.]\n" * 4


def test_unnamed_threads_that_go_in_another_order_raise(script):
    text = """
may_call = [threading.Event(), threading.Event()]
def call(number):
    may_call[number].wait()
    try:
        print(total(x + 0 * number), flush=True)
    except jax.errors.JaxRuntimeError as error:
        print("different names" in str(error), flush=True)
(x + 0).block_until_ready()
threads = [threading.Thread(target=call, args=[number], daemon=True) for number in range(2)]
[it.start() for it in threads]
may_call[jax.process_index()].set(), threads[jax.process_index()].join(), time.sleep(1), sys.exit(1)
"""
    assert script(THREADS + text, processes=2, succeeds=False).stdout.split() == ["True"] * 2


def test_a_main_thread_may_follow_another_processs_threads(script):
    text = 'for name in "ab":\n    print(total(x)) if jax.process_index() else work(x, name)'
    assert script(THREADS + text, processes=2).stdout == "[6.]\n" * 4


@pytest.mark.parametrize("starts", ["subprocess.run([sys.executable, '-c', child], check=True)", "spawn()"])
def test_a_child_of_a_launched_process_is_a_job_of_its_own(script, starts):
    text = f"""
import multiprocessing, subprocess
child = "import jax; print(jax.process_count(), jax.numpy.ones(3).sum())"
def spawn():
    worker = multiprocessing.get_context("spawn").Process(target=exec, args=[child])
    worker.start(), worker.join()
if __name__ == "__main__":
    {starts}
    print(total(x))
"""
    assert sorted(script(text, processes=2).stdout.splitlines()) == ["1 3.0"] * 2 + ["[6.]"] * 2


HELD = """
import threading
may_go_on = threading.Event()
held = jax.jit(lambda v: jax.pure_callback(lambda v: may_go_on.wait() and v, v, v))
"""


def test_no_deadline_runs_while_a_rank_is_in_an_earlier_call(script):
    text = """
total(x).block_until_ready()
first, second = held(np.float32(5)), total(x)
threading.Timer(3, may_go_on.set).start()
print(second, first)
"""
    assert script(HELD + text, variables=on_ranks(4, timeout=1)).stdout == "[6.] 5.0\n"


DISAGREEING = """
choose = sharded(lambda x: lax.cond(lax.axis_index("x") == 2, lambda: lax.pmin(x, "x"), lambda: lax.psum(x, "x")))
"""


def test_a_failure_spares_the_calls_that_do_not_depend_on_it(script):
    text = """
independent = jax.jit(lambda v: lax.fori_loop(0, v, lambda _, it: it + 2, 0))
five = jax.device_put(5).block_until_ready()
first, failed, later = held(np.float32(5)), choose(x), independent(five)
try:
    failed.block_until_ready()
except jax.errors.JaxRuntimeError as error:
    may_go_on.set()
    print("mismatched" in str(error), first, later, total(x))
"""
    # Rank 0 is held, so the others must find the mismatch among themselves.
    assert script(HELD + DISAGREEING + text).stdout == "True 5.0 10 [6.]\n"


@pytest.mark.parametrize("fails", ["before", "after"])
def test_calls_with_collectives_that_are_queued_behind_a_failure_still_run(script, fails):
    text = f"""
def check(x):
    time.sleep(0.2)
    assert x[0] != 0, "rank 0 objects"
    return x
before = sharded(lambda x: lax.psum(jax.pure_callback(check, x, x), "x"))
after = sharded(lambda x: jax.pure_callback(check, x, x * lax.psum(x, "x")))
spread = jax.shard_map(lambda x: x + lax.psum(x, "x"), mesh=mesh, in_specs=P("x"), out_specs=P("x"))
step = jax.jit(spread, donate_argnums=0)
state = step(x + 0)
for _ in range(2):
    failed = {fails}(x)
    dependent, state, later = step(x + failed), step(step(state)), most(x)
    try:
        dependent.block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print("rank 0 objects" in str(error), np.asarray(state)[0], later)
"""
    assert script(text).stdout == "True 186.0 [3.]\nTrue 4686.0 [3.]\n"


@pytest.mark.parametrize(
    ("call", "processes", "succeeds"), [("choose(x)", 0, True), ("choose(x)", 2, False), ("print(choose(x))", 2, False)]
)
def test_a_failure_is_shown_once_even_if_nothing_waits_for_it(script, call, processes, succeeds):
    assert script(DISAGREEING + call, processes=processes, succeeds=succeeds).stderr.count("mismatched") == 1


def test_all_processes_reach_one_step_after_sigterm_to_one(script):
    text = """
import itertools, signal
from jax.experimental import multihost_utils
for step in itertools.count():
    if multihost_utils.reached_preemption_sync_point(step):
        break
    if (step, jax.process_index()) == (3, 1):
        os.kill(os.getpid(), signal.SIGTERM)
    total(x).block_until_ready()
print(step)
"""
    first, second = map(int, script(text, processes=2).stdout.split())
    assert first == second > 3


def test_jaxs_profiler_has_a_lane_for_each_rank(script, tmp_path):
    text = """
step = sharded(lambda x: lax.psum(lax.sin(x * np.arange(1e5)).sum(keepdims=True), "x"))
with jax.profiler.trace("traces", create_perfetto_trace=True):
    jax.block_until_ready([step(x) for _ in range(3)])
"""
    script(text)
    events = json.loads(gzip.decompress(next(tmp_path.glob("traces/**/perfetto*.gz")).read_bytes()))["traceEvents"]
    lanes = {it["pid"]: it["args"]["name"] for it in events if it.get("name") == "process_name"}
    for rank in range(4):
        ours = [it for it in events if it.get("ph") == "X" and lanes[it["pid"]].endswith(f"rank {rank}")]
        at_line = [it["name"] for it in ours if "user.py:11" in it.get("args", {}).get("source", "")]
        assert sum("all_reduce" in name for name in at_line) == at_line.count("waiting for peers") == 3
        assert len(at_line) > 6, "it has no computation"


def test_a_wrapper_that_only_has_the_library_leaves_the_job_to_its_child(run):
    wrapper = (
        "import ctypes, subprocess, sys; ctypes.CDLL('libmpi.so.40'); subprocess.run([sys.executable, *sys.argv[1:]])"
    )
    done = run(
        "python", "-c", wrapper, "-c", "import jax; print(jax.process_count())", processes=2, variables=on_ranks(2)
    )
    assert done.stdout == "2\n2\n"

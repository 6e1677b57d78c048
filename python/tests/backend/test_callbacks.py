"""Whatever a callback does, it gets JAX's result or an error, and no wait keeps it from running."""

import pytest
from conftest import on_ranks

START = """\
import concurrent.futures, threading
import jax, jax.numpy as jnp, numpy as np
from jax import P, lax
from jax.experimental import io_callback
mesh = jax.sharding.Mesh(jax.devices(), "x")
small, large = (jax.device_put(np.arange(n, dtype="f4"), jax.local_devices()[0]) for n in (4, 1 << 16))
rows = jax.make_array_from_callback((4,), jax.NamedSharding(mesh, P("x")), np.arange(4, dtype="f4").__getitem__)
total = jax.jit(lambda x: x.sum())
def calling(work):
    return jax.jit(lambda v: jax.pure_callback(lambda _: np.float32(work()), v, v))
def called(work):
    return float(calling(work)(np.float32(0)))
"""


def test_a_callback_computes_on_the_ranks(script):
    text = """
import iree_collectives
module = iree_collectives.compile(total, rows)
print(called(lambda: (small * 2)[3]))
print(called(lambda: jax.jit(lambda x: x.max())(large)))
print(called(lambda: total(rows)), called(lambda: rows.sum()))
print(called(lambda: calling(lambda: total(rows))(small[0])))
print(called(lambda: concurrent.futures.ThreadPoolExecutor().submit(lambda: float(total(rows * 2))).result()))
print(called(lambda: module(np.ones(4, "f4"))))
def both(x):
    return lax.psum(jax.pure_callback(lambda x: x + np.asarray(total(rows)), x, x), "x")
print(jax.jit(jax.shard_map(both, mesh=mesh, in_specs=P("x"), out_specs=P(), check_vma=False))(rows))
"""
    assert script(text).splitlines() == ["6.0", "65535.0", "6.0 6.0", "6.0", "12.0", "4.0", "[14. 16.]"]


def test_a_buffer_callback_writes_its_results(script):
    text = """
from jax.experimental.buffer_callback import ExecutionStage, buffer_callback
def bump(context, results, x, step):
    assert context.stage == ExecutionStage.EXECUTE and results[0].writeable and not (x.writeable or step.writeable)
    np.asarray(results[1])[...] = np.from_dlpack(x).sum()
    np.asarray(results[0])[0] += np.asarray(step)
def trip(x, step):
    return buffer_callback(bump, (x, step), input_output_aliases={0: 0})(x, step)
def each(x):
    return lax.scan(trip, x, jnp.array([10.0, 20.0]))
print(*jax.jit(jax.shard_map(each, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))(rows), rows)
"""
    assert script(text) == "[30.  1. 32.  3.] [ 1. 11.  5. 15.] [0. 1. 2. 3.]\n"


def test_a_callback_that_would_wait_for_a_later_call_raises(script):
    text = """
for use in (np.asarray, total, lambda x: x + 1, lambda x: x.unsafe_buffer_pointer(), jax.block_until_ready):
    is_known = threading.Event()
    later = calling(lambda: is_known.wait() and use(later))(np.float32(0)) + 1
    is_known.set()
    try:
        later.unsafe_buffer_pointer()
    except jax.errors.JaxRuntimeError as error:
        print("its own call or a later one" in str(error))
again = calling(lambda: again(small[0]))
try:
    float(again(small[0]))
except jax.errors.JaxRuntimeError as error:
    print("deep" in str(error))
print(total(rows))
"""
    assert script(text).split() == ["True"] * 6 + ["6.0"]


def test_a_callback_cannot_call_other_processes(script):
    text = """
try:
    called(lambda: total(rows))
except jax.errors.JaxRuntimeError as error:
    print("has ranks in other processes" in str(error), total(rows))
"""
    assert script(text, processes=2) == "True 6.0\n" * 2


def test_no_wait_for_a_result_holds_the_gil(script):
    text = """
waits = [np.asarray, float, memoryview, str, lambda x: x.unsafe_buffer_pointer(), lambda x: x.tolist(),
         lambda x: jax.device_put(x, jax.devices("cpu")[0]), lambda x: jax.device_put(x, may_alias=False).item(),
         lambda x: jax.device_put(x, jax.devices()[1]).unsafe_buffer_pointer(), jax.block_until_ready]
held = calling(lambda: may_go_on.wait())
for wait in waits:
    may_go_on = threading.Event()
    pending = held(small[0]) + 1
    threading.Timer(0.1, may_go_on.set).start()
    wait(pending)
    print(pending)
"""
    assert script(text).split() == ["2.0"] * 10


def test_a_callback_may_keep_its_arguments(script):
    text = """
kept = []
keep = jax.jit(lambda x: io_callback(lambda x: kept.append(np.asarray(x)), None, x, ordered=True) or x + 1)
jax.block_until_ready(keep(keep(keep(large))))
print([float(it[5]) for it in kept])
"""
    assert script(text) == "[5.0, 6.0, 7.0]\n"


@pytest.mark.parametrize("codegen", ["native", "iree"])
def test_a_callback_in_a_loop_gets_its_operands_from_several_workers(run, codegen):
    text = """
def step(state, _):
    state = state * 2 + 1
    return state, jax.pure_callback(lambda it: it.max(), state[0], state)
print(jax.jit(lambda x: lax.scan(step, x * 0, length=4)[1])(large))
"""
    assert (
        run("python", "-c", START + text, variables=on_ranks(2, workers=2, codegen=codegen)).stdout
        == "[ 1.  3.  7. 15.]\n"
    )


def test_xla_compiles_on_one_thread_while_another_partitions(script):
    text = """
from iree_collectives._backend import _xla_runtime
from iree_collectives.importer import _jaxlib, _split
code, done = total.lower(rows).as_text().encode(), []
def compile_for_xla(_):
    while not done:
        _xla_runtime.compile(b"func.func @main() { return }")
with concurrent.futures.ThreadPoolExecutor() as pool, _jaxlib.within():
    others = pool.map(compile_for_xla, range(3))
    done += [_split.split(_jaxlib.parse(code), is_global=True).partitions for _ in range(60)]
print(set(done), list(others))
"""
    assert script(text) == "{2} [None, None, None]\n"


def test_any_number_of_threads_may_be_in_callbacks(script):
    text = """
import time
everyone = threading.Barrier(9)
def meet(v):
    arrived[int(v)].set()
    everyone.wait(30)
    return v
arrived, meeting = [threading.Event() for _ in range(9)], jax.jit(lambda v: jax.pure_callback(meet, v, v))
brief = calling(lambda: time.sleep(0.01) or 1)
with concurrent.futures.ThreadPoolExecutor(9) as pool:
    print(sum(pool.map(lambda k: (k and arrived[k - 1].wait(), float(meeting(np.float32(k))))[1], range(9))))
    print(sum(pool.map(lambda _: float(brief(np.float32(0))), range(300))))
"""
    assert script(text) == "36.0\n300.0\n"

"""The ranks' memory: who may see it, who owns it, and when the system gets it back."""

import pytest
from conftest import on_ranks

START = """\
import gc, os, time
import jax, jax.numpy as jnp, numpy as np
from jax import P
first, second = jax.local_devices()[0], jax.local_devices()[-1]
def address(array):
    return array.ctypes.data if isinstance(array, np.ndarray) else array.unsafe_buffer_pointer()
def held_mib():
    return int(open("/proc/self/statm").read().split()[1]) >> 8
def aligned(count):
    room = np.zeros(count + 16, "f4")
    return room[-address(room) % 64 // 4 :][:count]
"""


def test_numpy_and_memoryview_borrow_the_bytes_for_as_long_as_they_need(script):
    text = """
x = jnp.arange(1000.0)
view, raw = np.asarray(x), memoryview(x)
assert address(view) == address(np.asarray(raw)) == address(x) and raw.readonly
doubled = jax.jit(lambda x: 2 * x, donate_argnums=0)(x)
later = [jnp.ones(1000) for _ in range(4)]
print(x.is_deleted(), view[7], np.asarray(raw)[7], doubled[7])
"""
    assert script(text) == "True 7.0 7.0 14.0\n"


def test_dlpack_copies_in_neither_direction(script):
    text = """
x = jax.device_put(np.arange(8, dtype="f4"), second)
exported = np.from_dlpack(x)
assert address(exported) == address(x)
assert jnp.from_dlpack(x.astype(jnp.bfloat16)).tolist() == list(range(8))
source = aligned(8)
imported = jnp.from_dlpack(source)
assert imported.device == first and address(imported) == address(source)
copy = jax.device_put(imported, second)
source[:] = 3
print(imported.sum(), copy.sum(), jax.jit(lambda x: x + 1, donate_argnums=0)(imported).sum(), source.sum())
print(jnp.from_dlpack(source[1:]).sum(), jnp.from_dlpack(source.reshape(2, 4)).shape)
assert address(jnp.from_dlpack(source, copy=True)) != address(source) and jnp.from_dlpack(source[:0]).size == 0
x.delete()
print(exported.sum())
"""
    assert script(text) == "24.0 0.0 32.0 24.0\n21.0 (2, 4)\n28.0\n"


def test_dlpack_takes_a_transposed_array(script):
    text = """
source = aligned(6)
source[:] = range(6)
imported = jnp.from_dlpack(source.reshape(2, 3).T)
print(imported.device == first, (imported + 1).tolist())
try:
    jnp.from_dlpack(source.reshape(2, 3).T, copy=False)
except ValueError as error:
    print("requires a copy" in str(error))
"""
    assert script(text) == "True [[1.0, 4.0], [2.0, 5.0], [3.0, 6.0]]\nTrue\n"


def test_dlpack_leaves_an_array_of_xlas_cpu_there(run):
    text = """
import jax, jax.numpy as jnp, numpy as np
x = np.arange(4.0)
print(*(jnp.from_dlpack(it).device.platform for it in (x, jnp.array(x), jax.device_put(x, jax.devices("cpu")[0]))))
"""
    found = run("python", "-c", text, variables={"JAX_PLATFORMS": "iree_collectives,cpu"})
    assert found.stdout == "iree_collectives iree_collectives cpu\n"


def test_an_array_cannot_be_both_donated_and_passed_again(script):
    text = """
x = jnp.ones(4)
try:
    jax.jit(jnp.subtract, donate_argnums=1)(x, x)
except jax.errors.JaxRuntimeError as error:
    print(error)
print(x)
"""
    refusal, after = script(text).splitlines()
    assert "argument 1 of jit_subtract is donated, and is also argument 0" in refusal
    assert after == "[1. 1. 1. 1.]"


def test_an_explicit_copy_has_bytes_of_its_own(script):
    text = """
x = jax.device_put(np.arange(8.0), first)
copies = [jax.device_put(x, to, may_alias=False) for to in (None, first, second)]
print(len({address(it) for it in [x, *copies]}), [float(it.sum()) for it in copies])
"""
    assert script(text) == "4 [28.0, 28.0, 28.0]\n"


def test_an_array_may_be_put_in_host_memory(script):
    text = """
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), P("x"))
x = jax.device_put(np.arange(4.0), rows.with_memory_kind("pinned_host"))
back = jax.device_put(x, rows)
print(x.sharding.memory_kind, back.sharding.memory_kind, np.asarray(x), back.sum())
to_host = jax.jit(lambda x: x + 1, out_shardings=x.sharding)(back)
assert (to_host.addressable_data(0).sharding.memory_kind, np.asarray(to_host)[3]) == ("pinned_host", 4)
print([it.kind for it in first.addressable_memories()])
"""
    assert script(text) == "pinned_host device [0. 1. 2. 3.] 6.0\n['device', 'pinned_host', 'unpinned_host']\n"


def test_memory_stats_follow_the_pool_and_running_out_has_its_code(script):
    text = """
x = jax.device_put(np.ones(1 << 20, "u1"), second)
during = second.memory_stats()
del x
after = second.memory_stats()
print(during["bytes_in_use"], after["bytes_in_use"], after["peak_bytes_in_use"], first.memory_stats()["num_allocs"])
for make in (jnp.full, jax.jit(jnp.full, static_argnums=0)):
    try:
        make((1 << 19, 1 << 19), 1.0).block_until_ready()
    except jax.errors.JaxRuntimeError as error:
        print(str(error).partition(":")[0])
"""
    assert script(text).split() == ["1048576", "0", "1048576", "0"] + ["RESOURCE_EXHAUSTED"] * 2


@pytest.mark.parametrize("processes", [0, 2])
def test_freed_memory_returns_to_the_system(script, processes):
    text = """
before, ones = held_mib(), np.broadcast_to(np.uint8(1), (128, 1 << 20))
for device in jax.local_devices():
    jax.device_put(ones, device).delete()
    gc.collect()
    assert 100 < held_mib() - before < 200, "one rank has not made way for the other"
while held_mib() - before > 30:
    time.sleep(0.1)
print("returned")
"""
    assert set(script(text, processes=processes).split()) == {"returned"}


@pytest.mark.parametrize(("processes", "expected"), [(0, "1 1\n"), (2, "1 refused\n" * 2)])
def test_a_forked_child_never_sees_another_array(script, processes, expected):
    text = """
lent, plain = (jax.device_put(np.ones(1000, "i4"), first) for _ in range(2))
view, (wait, wake) = np.asarray(lent), os.pipe()
if (child := os.fork()) == 0:
    os.read(wait, 1)
    try:
        print(view.max(), np.asarray(plain).max(), flush=True)
    except RuntimeError as error:
        print(view.max(), "refused" if "forked" in str(error) else error, flush=True)
    os._exit(0)
del lent, plain, view
later = [jax.device_put(np.full(1000, 7, "i4"), first) for _ in range(4)]
os.write(wake, b"x")
os.waitpid(child, 0)
"""
    assert script(text, processes=processes) == expected


def test_a_forked_child_that_computes_is_told_how_to_start(script):
    text = """
if (child := os.fork()) == 0:
    try:
        jax.device_put(np.ones(2)).block_until_ready()
    except RuntimeError as error:
        print("neither compute" in str(error), "spawn" in str(error), flush=True)
    os._exit(0)
os.waitpid(child, 0)
"""
    assert script(text) == "True True\n"


def test_a_large_temporary_needs_no_gap_among_the_arrays_before_it(script):
    text = """
def needing(share):
    rows = int(share * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")) >> 22
    def never_run(v):
        grid = jax.lax.fori_loop(0, v.astype(int), lambda i, a: a.at[i].add(a[i + 1]), jnp.full((rows, 1 << 20), v))
        return grid[v.astype(int)]
    choose = jax.jit(lambda v: jax.lax.cond(v > 0, never_run, lambda v: jnp.full(1 << 20, v), v))
    return choose(-1.0).block_until_ready()
kept = needing(0.4)
print((needing(0.65) + kept).mean())
"""
    assert script(text) == "-2.0\n"


@pytest.mark.parametrize("processes", [0, 2])
def test_arrays_may_be_larger_than_a_ranks_share_of_the_address_space(run, processes):
    text = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
import jax, jax.numpy as jnp, numpy as np
print(jax.jit(lambda v: jnp.full(600 << 20, v, "u1"))(1)[-1])
def each(x):
    return jax.lax.psum(jnp.full(20 << 20, x[0]), "x")[::1 << 23]
pair = jax.sharding.Mesh(jax.devices()[::4], "x")
print(jax.jit(jax.shard_map(each, mesh=pair, in_specs=jax.P("x"), out_specs=jax.P()))(np.arange(1.0, 3)))
"""
    printed = run("python", "-c", text, processes=processes, variables=on_ranks(8)).stdout
    assert set(printed.splitlines()) == {"1", "[3. 3. 3.]"}


def test_memory_returns_after_a_caught_failure(script):
    text = """
mesh = jax.sharding.Mesh(jax.devices(), "x")
def each(x):
    return jax.lax.fori_loop(0, 1 + jax.lax.axis_index("x"), lambda _, it: jax.lax.pmean(it, "x"), x)
uneven = jax.jit(jax.shard_map(each, mesh=mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))
kept = [jax.device_put(np.ones(4000, "f4"), jax.NamedSharding(mesh, P("x")))]
uneven.lower(kept[0]).compile(), kept[0].sum()
before = held_mib()
for _ in range(3):
    large = jax.device_put(np.broadcast_to(np.uint8(1), (64, 1 << 20)), first)
    kept.append(jax.device_put(np.ones(4000, "f4"), kept[0].sharding))
    try:
        uneven(kept[-1]).block_until_ready()
    except jax.errors.JaxRuntimeError:
        print("caught")
    del large
print(sum(it.sum() for it in kept))
while held_mib() - before > 40:
    time.sleep(0.1)
"""
    assert script(text) == "caught\n" * 3 + "16000.0\n"


def test_memory_that_may_not_be_executed_is_not_called_damaged(script):
    text = """
import ctypes
PR_SET_MDWE, REFUSE_EXEC_GAIN_IN_THIS_PROCESS = 65, 3
if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN_IN_THIS_PROCESS, 0, 0, 0):
    raise SystemExit(print("unsupported"))
try:
    jax.jit(lambda x: x * 2 + 1)(np.ones(3))
except jax.errors.JaxRuntimeError as error:
    print(error)
"""
    if (printed := script(text)) == "unsupported\n":
        pytest.skip("this needs Linux 6.7")
    assert "may not make memory executable" in printed and "damaged" not in printed

"""Arrays and calls on `iree_collectives.devices()`, in a process where JAX's CPU is the default."""

import functools
import gc
import subprocess
import threading

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import four_ranks
from jax import NamedSharding, P, lax
from jax.experimental import io_callback
from jax.experimental.layout import Format, Layout

X = np.arange(32, dtype="f4").reshape(8, 4)


@pytest.fixture(scope="module")
def devices():
    return four_ranks()


def by_row(devices, array=X):
    return jax.device_put(array, NamedSharding(jax.sharding.Mesh(devices, "x"), P("x")))


def test_the_cpu_stays_the_default(devices):
    assert [(it.id, it.platform) for it in devices] == [(rank, "iree_collectives") for rank in range(4)]
    assert jax.default_backend() == jnp.ones(2).device.platform == "cpu"
    there = by_row(devices, jnp.asarray(X))
    assert jax.device_put(there, jax.devices()[0]).tolist() == X.tolist()


@pytest.mark.parametrize("order", [[3, 1], [2], [1, 3, 0, 2]])
def test_a_mesh_has_any_devices_in_any_order(devices, order):
    chosen = [devices[rank] for rank in order]
    found = jax.jit(lambda x: x[::-1] + x.sum(0))(by_row(chosen, by_row(devices)))
    assert found.devices() == set(chosen)
    np.testing.assert_array_equal(found, X[::-1] + X.sum(0))


@pytest.mark.parametrize("dtype", ["bool", "i1", "u8", "f2", jnp.bfloat16, jnp.float8_e4m3fn, "f8", "c8"])
def test_an_array_of_any_type_and_layout_comes_back(devices, dtype, x64):
    for array in (X.astype(dtype).T[:, ::-2], np.zeros((4, 0), dtype)):
        np.testing.assert_array_equal(by_row(devices, array), array, strict=True)


def test_a_donated_array_is_updated_in_place(devices):
    def addresses(array):
        return [shard.data.unsafe_buffer_pointer() for shard in array.block_until_ready().addressable_shards]

    update = jax.jit(lambda cache, at: cache.at[:, at].set(7), donate_argnums=0)
    cache = by_row(devices, np.zeros((4, 1 << 16), "f4"))
    before, updated = addresses(cache), update(cache, 5)
    assert addresses(updated) == before
    assert updated[:, 4:7].tolist() == [[0, 7, 0]] * 4
    with pytest.raises(RuntimeError, match="deleted"):
        np.asarray(cache)


def test_donation_leaves_a_copy_and_a_numpy_view_alone(devices):
    original = jax.device_put(np.zeros(1 << 16, "f4"), devices[0])
    copy = jax.device_put(original, devices[1])
    update = jax.jit(lambda x: x.at[0].add(1), donate_argnums=0)
    once = update(original)
    view = np.asarray(once)
    assert [float(update(once)[0]), view[0], float(copy[0])] == [2, 1, 0]


def test_a_call_returns_before_it_has_run(devices):
    may_go_on = threading.Event()
    waits = jax.jit(lambda x: x + io_callback(lambda: np.float32(may_go_on.wait(60)), np.float32(0)))
    result = waits(jax.device_put(X, devices[0])) * 2
    assert not result.is_ready()
    may_go_on.set()
    np.testing.assert_array_equal(result, (X + 1) * 2)


def test_callbacks_run_in_order_inside_a_loop(devices, capsys):
    seen = []

    def body(total, row):
        jax.debug.print("total {}", total, ordered=True)
        io_callback(lambda row: seen.append(float(row[0])), None, row, ordered=True)
        low, high = jax.pure_callback(lambda row: (np.min(row), np.max(row)), (total, total), row)
        return total + low * high, None

    total, _ = jax.jit(lambda x: lax.scan(body, np.float32(0), x))(jax.device_put(X[:3], devices[2]))
    jax.effects_barrier()
    assert (float(total), seen) == (116, [0, 4, 8])
    assert capsys.readouterr().out == "total 0.0\ntotal 0.0\ntotal 28.0\n"


def test_a_callback_sees_a_shard_under_shard_map_and_otherwise_the_whole(devices):
    x, shards, wholes = by_row(devices), {}, []

    @jax.shard_map(mesh=x.sharding.mesh, in_specs=P("x"), out_specs=P("x"))
    def each(x):
        jax.debug.callback(lambda rank, x: shards.update({int(rank): x.tolist()}), lax.axis_index("x"), x)
        return x + 1

    jax.jit(lambda x: jax.debug.callback(lambda x: wholes.append(x.tolist()), each(x)))(x)
    jax.effects_barrier()
    assert shards == dict(enumerate(X.reshape(4, 2, 4).tolist()))
    assert wholes == [(X + 1).tolist()]


def test_a_callback_that_raises_fails_only_its_own_call(devices):
    def checked(x):
        if x[0, 0] > 0:
            raise ValueError("it is\ntoo large")
        return x

    def function(x):
        return jax.jit(lambda x: jax.pure_callback(checked, x, x).sum(0))(x)

    kept = by_row(devices)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ValueError: it is\ntoo large"):
        np.asarray(function(kept + 1) * 2)
    np.testing.assert_array_equal(function(kept), X.sum(0))
    jax.effects_barrier()


def test_a_program_that_cannot_be_compiled_raises_with_its_line(devices):
    def foreign(x):
        return jax.ffi.ffi_call("nobody_has_this", x)(x)

    with pytest.raises(jax.errors.JaxRuntimeError, match=r"(?s)test_arrays\.py:\d+.*nobody_has_this"):
        jax.jit(foreign)(jax.device_put(X, devices[0]))


def test_a_small_program_takes_arguments_that_are_ready_or_not(devices):
    double, slow = jax.jit(lambda x: x * 2), jax.jit(lambda x: lax.fori_loop(0, 2000, lambda _, x: x + 1, x))
    x = by_row(devices)
    for found, expected in [(double(x), X * 2), *((double(slow(x)), X * 2 + 4000) for _ in range(3))]:
        np.testing.assert_array_equal(found, expected)


def test_threads_call_at_once(devices):
    double, total, found = jax.jit(lambda x: x * 2), jax.jit(lambda x: x.sum()), {}

    def work(scale):
        found[scale] = {float(total(double(by_row(devices, X * scale)))) for _ in range(100)}

    threads = [threading.Thread(target=work, args=[scale]) for scale in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert found == {scale: {992.0 * scale} for scale in range(4)}


def test_an_executable_outlived_by_its_call_still_finishes(devices):
    result = jax.jit(lambda x: lax.fori_loop(0, 2000, lambda _, x: x + x.max() * 0 + 1, x))(by_row(devices))
    jax.clear_caches()
    gc.collect()
    np.testing.assert_array_equal(result, X + 2000)


@pytest.mark.parametrize("spec", [P("a", "b"), P(("b", "a")), P(None, "b")])
def test_eager_ops_on_sharded_arrays_need_no_compiler(devices, spec, monkeypatch):
    def ops(x):
        return [x.sum(), x.max(0), x[5], x.T @ x, jnp.sort(-x, 0), jnp.roll(x, 3, 0), x[::-1] * x, jnp.arange(8) @ x]

    monkeypatch.delattr("subprocess.Popen")
    mesh = jax.sharding.Mesh(np.array(devices)[[[2, 0], [1, 3]]], ("a", "b"))
    for found, expected in zip(ops(jax.device_put(X, NamedSharding(mesh, spec))), ops(X), strict=True):
        assert found.devices() == set(devices)
        for shard in found.addressable_shards:
            np.testing.assert_array_equal(shard.data, expected[shard.index])


def test_an_eager_shard_map_has_its_collectives(devices):
    x = by_row(devices)
    shifted = jax.shard_map(
        lambda x: lax.ppermute(x, "x", [(0, 1)]), mesh=x.sharding.mesh, in_specs=P("x"), out_specs=P("x")
    )
    np.testing.assert_array_equal(shifted(x), np.pad(X[:2], [(2, 4), (0, 0)]))


@pytest.fixture
def compiles(monkeypatch):
    """The commands that our compiler is run with from now on."""
    commands, start = [], subprocess.Popen
    monkeypatch.setenv("IREE_COLLECTIVES_CACHE", "off")
    monkeypatch.setattr("subprocess.Popen", lambda command, **rest: commands.append(command) or start(command, **rest))
    return commands


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda f: jax.jit(functools.partial(jax.tree.map, f)),
        lambda f: jax.jit(functools.partial(jnp.apply_along_axis, f, 0)),
        lambda f: jax.jit(jax.tree_util.Partial(jax.tree.map, jax.vmap(f))),
        lambda f: functools.partial(lax.map, f),
    ],
)
def test_a_users_function_is_ours_to_compile_however_jax_is_wrapped_round_it(devices, compiles, wrapped):
    found = wrapped(lambda x: x * 2 + 1)(jax.device_put(X, devices[0]))
    assert (found.tolist(), len(compiles)) == ((X * 2 + 1).tolist(), 1)


def test_an_eager_op_gets_our_code_once_it_has_been_repeated(devices, compiles):
    x = jax.device_put(np.zeros((1000, 1001), "i4"), devices[0])
    counts = []
    for _ in range(150):
        x = x + 1
        counts.append(len(compiles))
    assert (counts[:5], counts[-1], np.unique(x).tolist()) == ([0] * 5, 1, [150])


def test_a_long_eager_sort_gets_our_code_at_once(devices, compiles):
    x = np.random.default_rng(0).permutation(2_000_000).astype("i4")
    assert (jnp.sort(jax.device_put(x, devices[0])) == np.arange(len(x))).all()
    assert len(compiles) == 1


def test_an_eager_gradient_needs_no_compiler(devices, compiles):
    found = jax.grad(lambda x: (jax.nn.relu(x - 3) ** 2).sum() + jnp.where(x > 1, x, 0).mean())(by_row(devices))
    assert (found.tolist(), compiles) == ((2 * np.maximum(X - 3, 0) + (X > 1) / 32).tolist(), [])


def test_an_eager_shard_map_needs_no_compiler_for_its_other_ops(devices, compiles):
    x = by_row(devices)
    local = jax.shard_map(
        lambda x: x * 2 + lax.axis_index("x"), mesh=x.sharding.mesh, in_specs=P("x"), out_specs=P("x")
    )
    assert (local(x).tolist(), compiles) == ((X * 2 + np.arange(8)[:, None] // 2).tolist(), [])


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_eager_linear_algebra_ends_on_a_matrix_that_is_not_finite(devices, bad):
    matrix = np.ones((3, 3), "f4")
    matrix[0, 0] = bad
    a = jax.device_put(matrix, devices[0])
    found = [jnp.linalg.svd(a)[1], jnp.linalg.lstsq(a, a[1])[3], jnp.linalg.eigvalsh(a), jnp.linalg.eigvals(a)]
    assert [bool(np.isfinite(it).all()) for it in found] == [False] * 4


@pytest.mark.parametrize("kind", ["gen", "pos"])
def test_a_solve_gives_the_same_bits_with_and_without_jit(devices, kind):
    hilbert = jax.device_put(1 / (1 + np.add.outer(*[np.arange(5, dtype="f4")] * 2)), devices[0])

    def solve(a):
        return jax.scipy.linalg.solve(a, a[::-1], assume_a=kind)

    np.testing.assert_array_equal(solve(hilbert), jax.jit(solve)(hilbert))


def test_a_layout_that_is_not_row_major_is_refused(devices):
    def doubled(layout):
        wanted = Format(layout, jax.sharding.SingleDeviceSharding(devices[0]))
        return (
            jax.jit(lambda x: 2 * x, out_shardings=wanted).lower(np.eye(2, dtype="f4")).compile()(np.eye(2, dtype="f4"))
        )

    assert doubled(Layout((0, 1))).tolist() == doubled(Layout.AUTO).tolist() == [[2, 0], [0, 2]]
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"cannot have the layout \(1, 0\)"):
        doubled(Layout((1, 0)))


def test_an_eager_token_can_be_used(devices):
    with jax.default_device(devices[0]):
        token = lax.after_all(lax.create_token(), lax.create_token())
        token, found = jax.jit(lambda token, x: (lax.after_all(token), x + 1))(token, X)
    token.block_until_ready()
    assert (found.tolist(), found.device) == ((X + 1).tolist(), devices[0])


def test_a_program_may_be_given_straight_to_the_client(devices):
    x, client = by_row([devices[2], devices[0]]), devices[0].client
    code = jax.jit(lambda x: x - x.sum(0)).lower(x).as_text()
    options = jax.extend.backend.get_compile_options(1, 2, np.array([[2, 0]]))
    options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    executable = client.compile_and_load(code, [devices[2], devices[0]], options)
    [shards] = executable.execute_sharded([x]).disassemble_into_single_device_arrays()
    assert [shard.device.id for shard in shards] == [2, 0]
    np.testing.assert_array_equal(np.concatenate(shards), X - X.sum(0))


def test_a_program_with_nothing_sharded_needs_no_partitioner(devices, monkeypatch):
    def function(x):
        return lax.with_sharding_constraint(x * 3, x_sharding), x.sum()

    monkeypatch.delattr("iree_collectives.importer._split.partition")
    for chosen in (devices[:1], devices):
        x_sharding = NamedSharding(jax.sharding.Mesh(chosen, "x"), P())
        tripled, total = jax.jit(lambda x: function(x))(jax.device_put(X, x_sharding))
        assert (tripled.tolist(), float(total), total.sharding) == ((X * 3).tolist(), X.sum(), x_sharding)


@pytest.mark.parametrize("dtype", ["f4", "bool", jnp.bfloat16])
def test_eager_ops_that_only_move_elements_need_no_compiler_at_all(devices, monkeypatch, dtype):
    def ops(x):
        moved = [x.T, x.reshape(2, 2, 8), x[5], x[5, 1], lax.slice(x, (1, 0), (8, 4), (3, 2)), x[:0], x[None]]
        moved += [lax.broadcast_in_dim(x[:1], (3, 2, 4), (0, 2)), jnp.full((2, 3), x[1, 1])]
        starts = [(np.int32(7), np.int32(1)), (np.uint32(2**32 - 1), np.uint32(0))]
        return moved + [lax.dynamic_slice(x, it, (3, 2), allow_negative_indices=False) for it in starts]

    x = (X % 7).astype(dtype)
    expected, there = ops(jnp.asarray(x)), jax.device_put(x, devices[1])
    monkeypatch.setenv("IREE_COLLECTIVES_CACHE", "off")
    monkeypatch.delattr("subprocess.Popen")
    monkeypatch.delattr("iree_collectives._backend._xla_runtime.compile")
    for found, wanted in zip(ops(there), expected, strict=True):
        np.testing.assert_array_equal(np.asarray(found), np.asarray(wanted), strict=True)


def test_a_program_has_one_identity_whenever_it_is_compiled(devices, compiles):
    """Processes compare it in every collective, and each may have compiled other programs before."""

    def identity(scale):
        compiled = jax.jit(lambda x: x.at[jnp.array([1, 5])].add(x.sum(0) * scale)).lower(by_row(devices)).compile()
        return compiled.runtime_executable().fingerprint

    assert identity(2) == identity(2) != identity(3)
    assert len(compiles) == 3

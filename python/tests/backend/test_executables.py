"""What a compiled program says of its costs and its memory, and how it is stored."""

import gc
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import REPOSITORY, four_ranks
from jax import P, lax
from jax.experimental import serialize_executable

X = np.arange(64 * 32, dtype="f4").reshape(64, 32) % 7


def gram(x):
    return x.T @ x


def in_rows(x, devices):
    return jax.device_put(x, jax.NamedSharding(jax.sharding.Mesh(devices, "x"), P("x")))


@pytest.mark.parametrize("count", [1, 4])
def test_costs_are_xlas(count):
    ours, theirs = (jax.jit(gram).lower(in_rows(X, it[:count])) for it in (four_ranks(), jax.devices("cpu")))
    assert ours.cost_analysis()["flops"] == theirs.cost_analysis()["flops"] == 2 * 64 * 32 * 32
    costs, fused = ours.compile().cost_analysis(), theirs.compile().cost_analysis()
    assert costs["flops"] == fused["flops"]
    assert fused["bytes accessed"] <= costs["bytes accessed"] < 2 * fused["bytes accessed"]


def test_a_small_program_is_shown_whole():
    assert "dot(" in jax.jit(gram).lower(jax.device_put(X, four_ranks()[0])).compile().as_text()


def test_memory():
    def step(x, y):
        return x.at[0].set(jnp.sort(y, axis=0)[3])

    x = jax.device_put(X, four_ranks()[0])
    sizes = jax.jit(step, donate_argnums=0).lower(x, x).compile().memory_analysis()
    ports = sizes.argument_size_in_bytes, sizes.output_size_in_bytes, sizes.alias_size_in_bytes
    assert ports == (2 * X.nbytes, X.nbytes, X.nbytes)
    assert X.nbytes <= sizes.temp_size_in_bytes <= 4 * X.nbytes and sizes.generated_code_size_in_bytes > 0


def test_a_donation_that_no_result_can_use_is_treated_as_in_jax():
    """Later releases delete the array whatever the backend does."""
    ours, theirs = (in_rows(X, it[:4]) for it in (four_ranks(), jax.devices("cpu")))
    for x in (ours, theirs):
        jax.jit(gram, donate_argnums=0)(x)
    assert ours.is_deleted() == theirs.is_deleted()


def test_each_result_has_an_address_of_its_own():
    x = jax.device_put(X, four_ranks()[0])
    results = jax.jit(lambda x: (x, x.reshape(-1), x + 1, x + 1))(x)
    assert len({it.unsafe_buffer_pointer() for it in (x, *results)}) == 5
    np.testing.assert_array_equal(results[2:], [X + 1] * 2)


def test_an_executable_goes_with_its_function():
    x = jax.device_put(X, four_ranks()[0])

    def count():
        gc.collect()
        return len(x.device.client.live_executables())

    before = count()
    jax.jit(lambda x: x * 3)(x).block_until_ready()
    assert count() <= before


def test_a_serialized_program_runs_in_another_process_without_a_compile(run, tmp_path):
    x, program = in_rows(X, four_ranks()), jax.jit(lambda x: (gram(x), jnp.linalg.eigh(gram(x))[1]))
    (tmp_path / "stored").write_bytes(pickle.dumps((serialize_executable.serialize(program.lower(x).compile()), X)))
    text = """
import pickle, subprocess, iree_collectives
from jax.experimental import serialize_executable
stored, x = pickle.load(open("stored", "rb"))
subprocess.Popen = None
loaded = serialize_executable.deserialize_and_load(*stored, iree_collectives.devices()[0].client)
print((loaded(x)[0] == x.T @ x).all(), loaded.cost_analysis()["flops"] > 0)
"""
    variables = {"IREE_COLLECTIVES_RANKS": "4", "IREE_COLLECTIVES_CACHE": "off"}
    assert run("python", "-c", text, variables=variables).stdout == "True True\n"


def load(serialized):
    devices = four_ranks()
    return devices[0].client.deserialize_executable(serialized, devices)


def test_an_executable_of_another_release_is_compiled_again():
    executable = load((REPOSITORY / "tests/stored/executable_1").read_bytes())
    [shards] = executable.execute_sharded([in_rows(X, four_ranks())]).disassemble_into_single_device_arrays()
    np.testing.assert_array_equal(shards, [gram(X)] * 4)


def test_a_damaged_executable_is_refused():
    serialized = bytearray((REPOSITORY / "tests/stored/executable_1").read_bytes())
    serialized[serialized.index(b"open_ports")] ^= 1
    with pytest.raises(jax.errors.JaxRuntimeError, match="damaged"):
        load(bytes(serialized))


@pytest.mark.parametrize("dtype", [jnp.int4, jnp.uint4, jnp.int2, jnp.uint2, jnp.float4_e2m1fn])
def test_arrays_of_fewer_than_8_bits(dtype):
    bits = jax.dtypes.itemsize_bits(dtype)
    codes = (np.arange(48, dtype="u1") % 2**bits).reshape(16, 3)
    x = codes.view(dtype)

    def work(x):
        echoed = jax.pure_callback(lambda x: x[:, ::-1], x, x)
        return (
            x[:, 1],
            echoed,
            x.astype("f4"),
            lax.bitcast_convert_type(x, f"uint{bits}").astype("u1"),
            lax.psum(jnp.ones_like(x[:1]), "x"),
        )

    placed = in_rows(x, four_ranks())
    found = [
        *jax.jit(jax.shard_map(work, mesh=placed.sharding.mesh, in_specs=P("x"), out_specs=P("x"), check_vma=False))(
            placed
        ),
        placed.T,
        placed,
    ]
    sums = np.full((4, 3), 4).astype(dtype)
    for ours, expected in zip(found, [x[:, 1], x[:, ::-1], x.astype("f4"), codes, sums, x.T, x], strict=True):
        assert (ours.dtype, np.asarray(ours).tobytes()) == (expected.dtype, expected.tobytes())

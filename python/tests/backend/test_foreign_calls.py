"""`jax.ffi` on the ranks, with real handlers that are built against jaxlib's header."""

import ctypes
import subprocess
from functools import partial
from pathlib import Path

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, normal
from conftest import four_ranks
from jax import P, lax
from jax.experimental import serialize_executable
from jax.interpreters import mlir

X = np.arange(8, dtype="f4")
STATELESS = ["scale", "read_attributes", "bump", "copy_bytes", "square_later", "append_digit", "negate_in_turn"]


@pytest.fixture(scope="session", autouse=True)
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("handlers") / "handlers.so", Path(__file__).parent / "scripts/handlers.cc"
    words = ["c++", "-std=c++17", "-w", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), source, "-o", path]
    subprocess.run(words, check=True)
    library, capsule = ctypes.CDLL(path), jax.ffi.pycapsule
    four_ranks()
    for name in [*STATELESS, "throw_unless_zero"]:
        jax.ffi.register_ffi_target(name, capsule(library[name]))
    library.counter_id.restype = library.counter_info.restype = ctypes.c_void_p
    jax.ffi.register_ffi_type(
        "counter", {"type_id": capsule(library.counter_id()), "type_info": capsule(library.counter_info())}
    )
    jax.ffi.register_ffi_target(
        "count", {"instantiate": capsule(library.start_count), "execute": capsule(library.count)}
    )
    return library


def on_rank(*arrays):
    return jax.device_put(arrays, four_ranks()[1])


def scale(x, factor=2):
    types = jax.ShapeDtypeStruct(x.shape, "f4"), jax.ShapeDtypeStruct((), "f4"), jax.ShapeDtypeStruct((), "i4")
    return jax.ffi.ffi_call("scale", types)(x, factor=np.float32(factor))


def bump(index, x):
    types = jax.ShapeDtypeStruct((), "u4"), jax.ShapeDtypeStruct(x.shape, "f4")
    return jax.ffi.ffi_call("bump", types, input_output_aliases={1: 1})(index, x)


def test_in_a_loop_with_a_collective():
    mesh = jax.sharding.Mesh(four_ranks(), "x")

    @partial(jax.shard_map, mesh=mesh, in_specs=P("x"), out_specs=(P("x"), P()), check_vma=False)
    def doubled(x):
        def trip(x, _):
            x, total, _ = scale(x)
            return x, lax.psum(total, "x")

        return lax.scan(trip, x, length=3)

    x, totals = jax.jit(doubled)(X)
    assert (x.tolist(), totals.tolist()) == ((8 * X).tolist(), [28, 56, 112])


def test_an_automatically_sharded_operand_is_given_whole():
    rows = jax.NamedSharding(jax.sharding.Mesh(four_ranks(), "x"), P("x"))
    x, total, _ = jax.jit(lambda x: scale(x + 1))(jax.device_put(X, rows))
    assert (x.tolist(), total) == ((2 * X + 2).tolist(), 36)


def test_a_part_of_an_array_is_aligned():
    _, total, misalignment = jax.jit(lambda x: scale(x[1:]))(*on_rank(np.ones(100, "f4")))
    assert (total, misalignment) == (99, 0)


def test_attributes_of_each_kind():
    attributes = {"flag": True, "word": "naïve", "list": np.int32([4, 5, 6]), "same": np.full(3, 0.5)}
    attributes |= {"byte": np.uint8(200), "wide": -(2**40), "inner": {"b": 1.5, "a": "other"}}
    call = jax.ffi.ffi_call("read_attributes", jax.ShapeDtypeStruct((7,), "f4"))
    found = jax.jit(lambda x: call(**attributes) + x)(*on_rank(np.float32(0)))
    assert found.tolist() == [1, 6 + ord("a"), 306, 3.5, 200, -(2**40), 1.5]


@pytest.mark.parametrize("length", [3, 1000])
def test_an_alias_leaves_alone_what_is_still_needed(length):
    [x] = on_rank(np.zeros(length, "f4"))
    before, after = jax.jit(lambda x: (lambda y: (y * 2, bump(1, y)[1]))(x + 1))(x)
    assert (before[:3].tolist(), after[:3].tolist()) == ([2, 2, 2], [1, 2, 1])
    assert jax.jit(lambda x: bump(2, x)[1])(x)[:3].tolist() == [0, 0, 1] and not x.any()


def test_an_alias_stays_in_one_place_through_a_loop():
    def bumped(x):
        return lax.scan(lambda x, index: bump(index, x)[::-1], x, jnp.array([0, 2, 2, 2]))

    [x] = on_rank(np.zeros(10_000, "f4"))
    x, addresses = jax.jit(bumped, donate_argnums=0)(x)
    assert x[:4].tolist() == [1, 0, 3, 0]
    assert set(addresses.tolist()) == {x.unsafe_buffer_pointer() % 2**32}


@pytest.mark.parametrize("dtype", ["f4", "c8", "bool", jnp.bfloat16])
def test_layouts(dtype):
    x = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    call = jax.ffi.ffi_call("copy_bytes", x, input_layouts=[(1, 2, 0)], output_layouts=(2, 0, 1))
    expected = x.transpose(1, 2, 0).reshape(4, 2, 3).transpose(1, 2, 0)
    np.testing.assert_array_equal(jax.jit(lambda x: call(x))(*on_rank(x)), expected, strict=True)


def test_the_thread_pool_and_a_future():
    square = jax.jit(lambda x: jax.ffi.ffi_call("square_later", x)(x) + 1)
    assert square(*on_rank(X)).tolist() == (X * X + 1).tolist()
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"OUT_OF_RANGE: .*below zero"):
        square(*on_rank(X - 1)).block_until_ready()


def test_an_error_has_its_code_and_the_rank_goes_on():
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"INVALID_ARGUMENT: .*the factor is negative"):
        jax.block_until_ready(jax.jit(lambda x: scale(x, -1))(*on_rank(X)))
    with pytest.raises(jax.errors.JaxRuntimeError, match="Wrong buffer dtype"):
        jax.block_until_ready(jax.jit(lambda x: scale(x.astype(int)))(*on_rank(X)))
    assert jax.jit(scale)(*on_rank(X))[1] == 28


def test_effects_keep_their_order(library):
    append = jax.ffi.ffi_call("append_digit", (), has_side_effect=True)

    def spell(first):
        append(first)
        lax.fori_loop(2, 5, lambda digit, _: append(digit), ())
        append(first)

    jax.jit(spell)(*on_rank(np.int32(1)))
    jax.effects_barrier()
    jax.jit(lambda x: lax.fori_loop(0, 2, lambda _, x: x + 1, x))(*on_rank(X)).block_until_ready()
    assert ctypes.c_int64.in_dll(library, "digits").value == 12341


def test_a_handler_with_a_token():
    negate = jax.extend.core.Primitive("negate_in_turn")
    negate.multiple_results = True
    negate.def_abstract_eval(lambda *types: types)
    mlir.register_lowering(negate, jax.ffi.ffi_lowering("negate_in_turn"))

    def negated(x):
        return negate.bind(*negate.bind(*negate.bind(lax.create_token(), x)))[1]

    assert jax.jit(negated)(*on_rank(np.float32(2))) == -2


def test_an_untyped_handler(library):
    jax.ffi.register_ffi_target("untyped_sum", jax.ffi.pycapsule(library.untyped_sum), api_version=0)
    add = jax.jit(lambda x: jax.ffi.ffi_call("untyped_sum", x, custom_call_api_version=2)(x, 2 * x))
    assert add(*on_rank(np.float32(2))) == 6


def test_a_handler_with_a_state():
    def counted(x):
        return lax.fori_loop(0, 3, lambda _, x: jax.ffi.ffi_call("count", x)(x, first=np.int32(10)), x)

    assert [jax.jit(counted)(*on_rank(np.float32(0))) for _ in range(2)] == [10 + 11 + 12, 13 + 14 + 15]


def test_a_serialized_program_finds_its_handler():
    [x] = on_rank(X)
    stored = serialize_executable.serialize(jax.jit(scale).lower(x).compile())
    loaded = serialize_executable.deserialize_and_load(*stored, x.device.client, [x.device])
    assert loaded(x)[1] == 28


def test_in_a_program_that_cannot_be_native_code():
    def noisy(x):
        return scale(x + lax.rng_uniform(np.float32(0), np.float32(0.01), x.shape))[1]

    assert 28 <= jax.jit(noisy)(*on_rank(X)) <= 28.1


@pytest.mark.parametrize("dtype", ["f4", "c8"])
def test_what_lapack_chooses_is_jaxs(dtype):
    def decompose(a):
        return jnp.linalg.eigh(a), jnp.linalg.eig(a), jnp.linalg.svd(a[..., :4]), lax.linalg.schur(a)

    a = normal(3, 7, 7, dtype=dtype)
    assert_close(jax.jit(decompose)(*on_rank(a)), jax.jit(decompose)(a), tolerance=1e-5)


@pytest.mark.parametrize("algorithm", [None, lax.linalg.SvdAlgorithm.QR])
@pytest.mark.parametrize(("dtype", "bad"), [("f4", np.inf), ("f4", np.nan), ("c8", complex(0, -np.inf))])
def test_an_svd_ends_on_a_matrix_that_is_not_finite(algorithm, dtype, bad):
    a = np.ones((2, 3, 3), dtype)
    a[0, 0, 0] = bad
    rows = jax.NamedSharding(jax.sharding.Mesh(four_ranks()[:2], "x"), P("x"))
    for svd in (lax.linalg.svd, jax.jit(lambda a, algorithm: lax.linalg.svd(a, algorithm=algorithm), static_argnums=1)):
        for placed in (*on_rank(a), jax.device_put(a, rows)):
            vectors, values, _ = map(np.asarray, svd(placed, algorithm=algorithm))
            assert np.isnan(vectors[0]).all()
            np.testing.assert_allclose(values, [[np.nan] * 3, [3, 0, 0]], atol=1e-5)


def test_an_svd_that_lapack_divides_ends_on_an_infinity():
    a = normal(2, 40, 40)
    a[0, 0, 0] = np.inf
    for svd in (jnp.linalg.svd, jax.jit(lambda a: jnp.linalg.svd(a))):
        assert np.isfinite(svd(*on_rank(a))[1]).all(1).tolist() == [False, True]


def test_a_handlers_exception_is_raised_with_its_text():
    call = jax.jit(lambda x: jax.ffi.ffi_call("throw_unless_zero", x)(x))
    for value, text in [(1, "threw an exception: bad mesh size"), (2, "no std::exception")]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=text):
            call(*on_rank(np.full(1, value, "f4"))).block_until_ready()
    assert call(*on_rank(np.zeros(1, "f4"))).tolist() == [0]

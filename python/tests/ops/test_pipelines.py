"""Which programs become native code, and what is said of those that do not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close, assert_stablehlo, normal, ours
from conftest import mesh_of, on_ranks
from jax import lax

import iree_collectives


@pytest.fixture
def only_native(monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_CODEGEN", "native")


@pytest.mark.parametrize("dtype", ["f4", "f8", jnp.bfloat16, "i4", "i1", "u8"])
def test_uniform_numbers_are_fresh_on_each_trip_and_call_and_stay_in_range(dtype, only_native, x64):
    def draw(low, high):
        return lax.map(lambda _: lax.rng_uniform(low, high, (20_000,)), jnp.arange(2))

    low, high = np.array([2, 10] if dtype == "u8" else [-3, 5]).astype(dtype)
    module = iree_collectives.compile(draw, low, high)
    with module.session() as session:
        rows = np.concatenate([session(low, high), session(low, high)]).astype("f8")
    assert len(np.unique(rows, axis=0)) == 4 and low <= rows.min() and rows.max() < high
    np.testing.assert_allclose(np.histogram(rows, 8, (float(low), float(high)))[0], rows.size / 8, 0.05)


def test_normal_numbers_have_their_moments_and_differ_between_ranks(only_native):
    text = """func.func @main(%mean: tensor<f32>, %deviation: tensor<f32>) -> tensor<100000xf32> {
      %shape = stablehlo.constant dense<100000> : tensor<1xi64>
      %y = stablehlo.rng %mean, %deviation, %shape, distribution = NORMAL
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<100000xf32>
      return %y : tensor<100000xf32>
    }"""
    with iree_collectives.compile(text).session(ranks=2) as session:
        z = (session(np.float32([3, 3]), np.float32([2, 2])) - 3) / 2
    np.testing.assert_allclose([z.mean(), z.var(), (z**4).mean() / 3, (z[0] * z[1]).mean()], [0, 1, 1, 0], atol=0.03)


def test_a_replicated_draw_is_the_same_on_every_rank():
    everywhere = jax.NamedSharding(mesh_of(2), jax.P())
    copies = jax.shard_map(
        lambda x: x[None], mesh=everywhere.mesh, in_specs=jax.P(), out_specs=jax.P("x"), check_vma=False
    )
    draw = jax.jit(lambda low: copies(lax.rng_uniform(low, low + 1, (50,))), in_shardings=everywhere)
    first, second = ours(draw, np.float32(0))
    assert (first == second).all() and len(set(first)) > 40


def test_the_batch_norm_ops_agree_with_their_definition_and_its_gradient(only_native):
    def normalize(x, scale, offset):
        mean, variance = x.mean((0, 2), keepdims=True), x.var((0, 2), keepdims=True)
        return (x - mean) / jnp.sqrt(variance + 0.125) * scale[:, None] + offset[:, None]

    arguments = [normal(4, 3, 5), normal(3, seed=1), normal(3, seed=2), normal(4, 3, 5, seed=3)]
    output, pull_back = jax.vjp(normalize, *arguments[:3])
    settings = "{epsilon = 0.125 : f32, feature_index = 1 : i64}"
    ops = f"""%out, %mean, %variance = "stablehlo.batch_norm_training"(%a, %b, %c) {settings}
        : ($a, $b, $b) -> ($a, $b, $b)
      %again = "stablehlo.batch_norm_inference"(%a, %b, %c, %mean, %variance) {settings} : ($a, $b, $b, $b, $b) -> $a
      %of_x, %of_scale, %of_offset = "stablehlo.batch_norm_grad"(%a, %b, %mean, %variance, %d) {settings}
        : ($a, $b, $b, $b, $a) -> ($a, $b, $b)
    """
    for name, expected in zip(
        ["out", "again", "of_x", "of_scale", "of_offset"], [output, output, *pull_back(arguments[3])], strict=True
    ):
        assert_stablehlo(f"{ops}%y = stablehlo.convert %{name} : $y", arguments, expected, tolerance=1e-5)


@pytest.mark.parametrize(
    ("element", "dtype"), [("f32", "f4"), ("i1", "?"), ("complex<f32>", "c8"), ("bf16", jnp.bfloat16)]
)
def test_constants_may_be_resources(element, dtype, only_native):
    tensor, constants = f"tensor<40x{element}>", [(np.arange(40) % modulus).astype(dtype) for modulus in (3, 7)]
    blobs = ", ".join(f'c{at}: "0x04000000{it.tobytes().hex()}"' for at, it in enumerate(constants))
    text = f"""func.func @main() -> ({tensor}, {tensor}) {{
      %a = stablehlo.constant dense_resource<c0> : {tensor}
      %b = stablehlo.constant dense_resource<c1> : {tensor}
      return %a, %b : {tensor}, {tensor}
    }}
    {{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}"""
    assert_close([it[0] for it in iree_collectives.compile(text)()], constants)


def by_way_of_an_array(old, new):
    return jnp.stack([old, new, old]).sum(dtype="i4")


def by_way_of_a_branch(old, new):
    return lax.cond(new > -99, lambda: 2 * old + new, lambda: old)


@pytest.mark.parametrize("fold", [by_way_of_an_array, by_way_of_a_branch])
def test_a_reducer_may_compute_with_arrays_or_branch(fold, only_native):
    def work(fold, x):
        windows = lax.reduce_window(x, np.int32(1), fold, [2, 1, 3], [1, 2, 1], "SAME")
        applied = x.at[np.array([2, 7, 0, 2]), 1:].apply(lambda it: fold(it, it + 1), mode="drop")
        return lax.reduce(x, np.int32(1), fold, [2, 0]), lax.reduce(x, np.int32(0), fold, [1]), windows, applied

    x = np.arange(60, dtype="i4").reshape(3, 4, 5)
    assert_close(ours(lambda x: work(fold, x), x), jax.jit(lambda x: work(lambda old, new: 2 * old + new, x))(x))


def test_a_map_may_compute_with_arrays(only_native):
    body = """%y = "stablehlo.map"(%a, %b) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>):
      %row = stablehlo.broadcast_in_dim %p, dims = [] : (tensor<f32>) -> tensor<3xf32>
      %r = stablehlo.reduce(%row init: %q) applies stablehlo.add across dimensions = [0]
        : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
      stablehlo.return %r : tensor<f32>
    }) {dimensions = array<i64: 0, 1>} : ($a, $b) -> $y"""
    x = np.arange(35, dtype="f4").reshape(5, 7)
    assert_stablehlo(body, [x, x * x], 3 * x + x * x)


THREE_FRY = """
import jax, numpy as np
from jax import lax
def bits(state):
    return lax.rng_bit_generator(state, (8,), "u4", lax.RandomAlgorithm.RNG_THREE_FRY)[1]
everywhere = jax.NamedSharding(jax.make_mesh((2,), "x", (jax.sharding.AxisType.Auto,)), jax.P())
state = jax.device_put(np.arange(4, dtype="u4"), everywhere)
for function in (lambda state: bits(state), lambda state: bits(state) + 1, lambda state: state * 2):
    jax.jit(function)(state).block_until_ready()
"""


@pytest.mark.parametrize("processes", [0, 2])
def test_the_backend_says_once_why_a_program_is_not_native_code(run, tmp_path, processes):
    (tmp_path / "bits.py").write_text(THREE_FRY)
    variables = on_ranks(2, codegen="auto")
    for _ in ("compiled", "cached"):
        [line] = run("python", "bits.py", processes=processes, variables=variables).stderr.splitlines()
        assert "takes IREE's pipeline" in line and "'stablehlo.rng_bit_generator'" in line and "bits.py:5:" in line


def test_a_dump_is_made_even_of_a_program_that_is_in_the_cache(monkeypatch, tmp_path, only_native):
    def twice(x):
        return 2 * x

    iree_collectives.compile(twice, normal(20))
    monkeypatch.setenv("IREE_COLLECTIVES_DUMP", str(tmp_path))
    iree_collectives.compile(twice, normal(20))
    [plan] = tmp_path.glob("*/*-main.plan.txt")
    assert "fuses(multiply)" in plan.read_text()

"""Every form that JAX gives goes through the commands, and gives JAX's own global result."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import mesh_of
from jax import P, lax

import iree_collectives

X = np.arange(32, dtype="f4").reshape(4, 8) / 10
W = np.cos(np.arange(48, dtype="f4")).reshape(8, 6)


def manual():
    def body(x, w):
        return lax.psum(x @ w, "y")

    specs = {"in_specs": (P("x", "y"), P("y")), "out_specs": P("x")}
    return jax.jit(jax.shard_map(body, mesh=mesh_of(2, 2, names="xy"), **specs))


def automatic():
    x, w, y = (jax.NamedSharding(mesh_of(2, 2, names="xy"), spec) for spec in (P("y", "x"), P("x"), P(None, "y")))
    return jax.jit(lambda x, w: x @ w, in_shardings=(x, w), out_shardings=y)


def text(function):
    return function.lower(X, W).as_text().encode()


def exported(function):
    return jax.export.export(function)(*(jax.ShapeDtypeStruct(array.shape, array.dtype) for array in (X, W)))


@pytest.fixture
def through_the_commands(run, tmp_path):
    def through(source, *arguments):
        (tmp_path / "program").write_bytes(source)
        for index, argument in enumerate(arguments):
            np.save(tmp_path / f"{index}.npy", argument)
        run("iree-collectives-import", "program", "-o", "local.mlir")
        run("iree-collectives-compile", "local.mlir", "-o", "m.vmfb")
        flags = [f"--arg=sharded={index}.npy" for index in range(len(arguments))]
        run("run_rank", "--module=m.vmfb", *flags, "--result=sharded=y.npy", processes=2)
        return np.load(tmp_path / "y.npy")

    return through


@pytest.fixture(params=[True, False], ids=["shardy", "gspmd"])
def either_partitioner(request):
    jax.config.update("jax_use_shardy_partitioner", request.param)
    yield
    jax.config.update("jax_use_shardy_partitioner", True)


@pytest.mark.parametrize("function", [manual, automatic])
def test_text_is_imported(either_partitioner, function, through_the_commands, run):
    np.testing.assert_allclose(through_the_commands(text(function()), X, W), X @ W, atol=1e-5)
    assert (
        "iree-collectives-import" in run("iree-collectives-compile", "program", "-o", "m.vmfb", succeeds=False).stderr
    )


@pytest.mark.parametrize("form", [lambda it: it.mlir_module_serialized, lambda it: bytes(it.serialize())])
def test_export_artifacts_are_imported(form, through_the_commands):
    np.testing.assert_allclose(through_the_commands(form(exported(automatic())), X, W), X @ W, atol=1e-5)


def test_pmap_is_imported(through_the_commands):
    function = jax.pmap(lambda x: x / lax.psum(x, "i"), axis_name="i", devices=jax.devices()[:4])
    np.testing.assert_allclose(through_the_commands(function.lower(X).as_text().encode(), X), X / X.sum(0), rtol=1e-5)


SUM = """"stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32> })"""


def test_old_style_pmap_is_imported(through_the_commands):
    source = f"""module @pmap_f attributes {{mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 4 : i32}} {{
      func.func public @main(%x: tensor<8xf32>) -> tensor<8xf32> {{
        %y = {SUM} {{replica_groups = dense<[[0, 1, 2, 3]]> : tensor<1x4xi64>}} : (tensor<8xf32>) -> tensor<8xf32>
        return %y : tensor<8xf32> }} }}"""
    np.testing.assert_allclose(through_the_commands(source.encode(), X), np.tile(X.sum(0), (4, 1)), rtol=1e-6)


def test_an_already_partitioned_module_is_imported(through_the_commands):
    source = f"""module attributes {{mhlo.spmd_parameters_shardings = ["{{devices=[2,2]<=[4]}}"],
        mhlo.spmd_output_sharding = "{{devices=[1,2,2]<=[2,2]T(1,0) last_tile_dim_replicate}}"}} {{
      sdy.mesh @mesh = <["a"=2, "b"=2]>
      func.func @main(%x: tensor<2x4xf32> {{mhlo.sharding = "{{devices=[2,2]<=[4]}}"}}) -> tensor<2x4xf32> {{
        %y = {SUM} {{channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>, use_global_device_ids,
          replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "a">]>
        }} : (tensor<2x4xf32>) -> tensor<2x4xf32>
        return %y : tensor<2x4xf32> }} }}"""
    np.testing.assert_allclose(through_the_commands(source.encode(), X), X[:2] + X[2:], rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (lax.top_k(x, 3), jax.scipy.special.erf(x), jnp.sinh(x), jnp.arcsin(x / 4)),
        lambda x: (jnp.sort(-x, axis=0), jnp.argmax(x, axis=0), jnp.cumsum(x, axis=0), jax.nn.softmax(x, axis=0)),
        lambda x: (jnp.roll(x, 1, axis=0), x[::-1], x.T, x[jnp.array([3, 0])], jnp.pad(x, 2)),
        lambda x: lax.cond(x.sum() > 0, lambda: lax.scan(lambda c, row: (c + row, c), x[0], x)[1], lambda: x),
        lambda x: (x.astype(jnp.bfloat16).max(0), (x > 1).any(0), x.astype(jnp.uint8).sum(0)),
    ],
)
@pytest.mark.parametrize("ranks", [1, 4])
def test_what_xla_makes_of_ordinary_ops_runs(function, ranks):
    jitted = jax.jit(function, in_shardings=jax.NamedSharding(mesh_of(ranks), P("x")))
    found, expected = (jax.tree.leaves(it(X)) for it in (iree_collectives.compile(jitted, X), jitted))
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours.astype("f4"), theirs.astype("f4"), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
def test_any_shardings_give_the_unsharded_result(seed):
    random, mesh = np.random.default_rng(seed), mesh_of(2, 2, 2, names="xyz")

    def sharding():
        names, (first, second) = random.permutation(list("xyz")).tolist(), sorted(random.integers(0, 4, 2))
        return jax.NamedSharding(mesh, P(tuple(names[:first]) or None, tuple(names[first:second]) or None))

    def function(a, b):
        return a @ b, (a.T + b).cumsum(0), jnp.roll(a, 3, 1) - b.max(0)

    a, b = random.integers(-9, 9, (2, 8, 8)).astype("f4")
    jitted = jax.jit(function, in_shardings=(sharding(), sharding()), out_shardings=(sharding(), sharding(), None))
    np.testing.assert_array_equal(iree_collectives.compile(jitted, a, b)(a, b), function(a, b))


@pytest.mark.parametrize(
    "source", [b"", b"not a program", b"ML\xefR\x0dStableHLO", b"\x10\0\0\0ML\xefR", b"\xff\0\x80"]
)
def test_bad_input_is_refused_and_destroys_nothing(source, run, tmp_path):
    (tmp_path / "program").write_bytes(source)
    (tmp_path / "local.mlir").write_text("earlier")
    errors = run("iree-collectives-import", "program", "-o", "local.mlir", succeeds=False).stderr
    assert errors.startswith("iree-collectives-import: error: program: ")
    assert (tmp_path / "local.mlir").read_text() == "earlier"


def test_a_function_with_no_shardings_takes_whole_arrays_under_a_global_mesh():
    with jax.set_mesh(mesh_of(2)):
        module = iree_collectives.compile(lambda x: x + 1, X)
    np.testing.assert_array_equal(module(X), X + 1)

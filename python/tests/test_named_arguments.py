"""run_rank's arguments and results by name, in safetensors files."""

import json

import jax
import numpy as np
import pytest
from conftest import IS_X86, mesh_of
from jax import P
from safetensors.numpy import load_file, save_file

import iree_collectives

RANDOM = np.random.default_rng(0)
TENSORS = {f"layers.{index}.w": RANDOM.integers(-3, 4, (4, 4)).astype("f4") for index in range(11)}
TENSORS |= {"scale": np.array(2, "i4"), "unused": np.zeros(3, "f2")}
PARAMS = {
    "layers": [{"w": TENSORS[f"layers.{index}.w"]} for index in range(11)],
    "scale": 2,
    "unused": TENSORS["unused"],
}
X, BIAS = RANDOM.integers(-3, 4, (2, 4, 4)).astype("f4")
OTHERS = ["--arg", "sharded=x.npy", "--arg", "sharded=bias.npy"]


def step(x, params, bias):
    y = sum(index * (x @ layer["w"]) for index, layer in enumerate(params["layers"])) * params["scale"] + bias
    return params | {"layers": [{"w": layer["w"] + 1} for layer in params["layers"]]}, {"y": y}


@pytest.fixture(scope="module")
def module():
    layers = [{"w": P("x") if index % 2 else P(None, "x")} for index in range(11)]
    specs = {"layers": layers, "scale": P(), "unused": P()}
    params, rows = jax.tree.map(lambda spec: jax.NamedSharding(mesh_of(2), spec), (specs, P("x")))
    sharded = jax.jit(step, in_shardings=(rows, params, rows), out_shardings=(params, rows))
    return iree_collectives.compile(sharded, X, PARAMS | {"scale": np.int32(2)}, BIAS)


@pytest.fixture
def run_rank(run, tmp_path, module):
    module.save(tmp_path / "m.vmfb")
    save_file(TENSORS, tmp_path / "w.safetensors")
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "bias.npy", BIAS)
    return lambda *flags, **options: run("run_rank", "--module", "m.vmfb", *flags, **options)


def assert_tensors(path, expected):
    found = load_file(path)
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        np.testing.assert_array_equal(found[name], tensor, strict=True)


def after(steps):
    return {name: tensor + steps if name.endswith("w") else tensor for name, tensor in TENSORS.items()}


@pytest.mark.parametrize("processes", [0, 2])
def test_leaves_are_read_and_written_by_their_paths(run_rank, tmp_path, processes):
    results = ["--results", "0=new.safetensors", "--result", "sharded=y.npy"]
    run_rank("--args", "params=w.safetensors", *OTHERS, *results, processes=processes)
    assert_tensors(tmp_path / "new.safetensors", after(1))
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), step(X, PARAMS, BIAS)[1]["y"])


def test_an_index_of_several_files_works_and_one_file_takes_every_result(run_rank, tmp_path):
    (tmp_path / "model").mkdir()
    files = {name: f"part-{index % 3}.safetensors" for index, name in enumerate(TENSORS)}
    for file in set(files.values()):
        save_file({name: TENSORS[name] for name in TENSORS if files[name] == file}, tmp_path / "model" / file)
    (tmp_path / "model/index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    run_rank("--args", "params=model/index.json", *OTHERS, "--results", "all.safetensors")
    expected = {f"0.{name}": tensor for name, tensor in after(1).items()} | {"1.y": step(X, PARAMS, BIAS)[1]["y"]}
    assert_tensors(tmp_path / "all.safetensors", expected)


def test_a_tree_is_carried_by_name_and_may_replace_its_file(run_rank, tmp_path):
    results = ["--results", "params=w.safetensors", "--result", "sharded=y.npy"]
    run_rank("--args", "params=w.safetensors", *OTHERS, "--steps", 5, "--carry", "0:params", *results)
    assert_tensors(tmp_path / "w.safetensors", after(5))
    assert np.load(tmp_path / "y.npy").shape == (5, 4, 4)


@pytest.mark.parametrize(
    ("tensor", "phrase"),
    [(None, "has no tensor layers.10.w"), (X[:2], "(2, 4)"), (X.astype("f8"), "found F64, expected F32")],
)
def test_a_missing_misshapen_or_mistyped_tensor_is_named(run_rank, tmp_path, tensor, phrase):
    tensors = TENSORS | {"layers.10.w": tensor}
    save_file({name: it for name, it in tensors.items() if it is not None}, tmp_path / "w.safetensors")
    flags = ["--args", "params=w.safetensors", *OTHERS, "--results", "all.safetensors"]
    message = run_rank(*flags, succeeds=False).stderr
    assert "w.safetensors, tensor layers.10.w" in message
    assert phrase in message
    assert not (tmp_path / "all.safetensors").exists()


def test_a_wrong_name_file_or_count_is_explained(run_rank, tmp_path):
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "w.safetensors").read_bytes()[:-9])
    for flags, phrase in [
        (["--args", "weights=w.safetensors", *OTHERS], "no argument called weights; it has: x, params, bias"),
        (["--args", "params=x.npy", *OTHERS], "not in safetensors format"),
        (["--args", "params=cut.safetensors", *OTHERS], "it is truncated"),
        (["--args", "params=w.safetensors", *OTHERS[:2]], "2 arguments besides those given by name, but 1 were given"),
    ]:
        assert phrase in run_rank(*flags, "--results", "all.safetensors", succeeds=False).stderr


def test_describe_shows_names_and_cpu_features(run_rank):
    description = run_rank("--describe").stdout
    assert ", named params.layers.10.w\n" in description
    assert "CPU features: " in description
    assert ("sse2" if IS_X86 else "neon") in description

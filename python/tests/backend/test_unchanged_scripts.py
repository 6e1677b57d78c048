"""Scripts that never name us give the results of JAX's CPU backend, on four ranks in one process and in two."""

import collections
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import on_ranks

SCRIPTS = Path(__file__).parent / "scripts"
ON_CPU = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}


def reports(done):
    """By name, what each process found."""
    found = collections.defaultdict(list)
    for name, values in map(json.loads, done.stdout.splitlines()):
        found[name].append(values)
    return found


def assert_agrees(found, expected, processes):
    assert list(found) == list(expected) != []
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values * max(processes, 1), rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("script", ["linen.py", "equinox_model.py", "sharding.py"])
def test_a_script_agrees_with_jax(run, script):
    expected = reports(run("python", SCRIPTS / script, variables=ON_CPU))
    for processes in (0, 2):
        done = run("python", SCRIPTS / script, variables=on_ranks(4), processes=processes)
        assert_agrees(reports(done), expected, processes)
        # JAX's own backend gives that warning too.
        assert [line for line in done.stderr.splitlines() if "Involuntary full rematerialization" not in line] == []


def test_orbax_resumes_alone_and_under_mpirun(run, tmp_path):
    expected = [reports(run("python", SCRIPTS / "resume.py", variables=ON_CPU)) for _ in range(3)]
    shutil.rmtree(tmp_path / "saved")
    for processes, wanted in zip((2, 0, 2), expected, strict=True):
        done = run("python", SCRIPTS / "resume.py", variables=on_ranks(4), processes=processes)
        assert_agrees(reports(done), wanted, processes)
    assert sorted(path.name for path in (tmp_path / "saved").iterdir()) == ["8", "9"]


def test_the_nnx_example_trains_as_on_jax(nnx, run):
    def losses(**options):
        printed = run("python", SCRIPTS.parents[3] / "examples/flax_training.py", **options).stdout
        return [float(line.split()[-1]) for line in printed.splitlines()]

    expected = losses(variables=ON_CPU)
    assert expected[-1] < expected[0] / 10
    for processes in (0, 2):
        np.testing.assert_allclose(losses(variables=on_ranks(4), processes=processes), expected, rtol=0.02, atol=2e-3)

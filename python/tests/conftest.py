import math
import os
import platform
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import iree_collectives

jax.config.update("jax_num_cpu_devices", 16)
os.environ.setdefault("IREE_COLLECTIVES_VERIFY", "1")
# A shell's background job ignores Ctrl-C, and so would the scripts that we interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

BIN = Path(sys.executable).parent
REPOSITORY = Path(__file__).parents[2]
IS_X86 = platform.machine() == "x86_64"
# One that any host of this architecture can run the code of, and that a job's processes can be held to.
COMMON_CPU = "x86-64-v3" if IS_X86 else "generic"
LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
# An unbuffered `print` writes a line in pieces, which mpirun may interleave with another process's.
WHOLE_LINES = {"PYTHONUNBUFFERED": ""}


@pytest.fixture
def run(tmp_path):
    """Runs a command from the virtual environment in a temporary folder, alone or under mpirun."""

    def run(command, *arguments, processes=0, succeeds=True, limit=240, variables=()):
        launcher = ["mpirun", "--oversubscribe", "--timeout", str(limit), "-n", str(processes)] if processes else []
        words = [*launcher, BIN / command, *map(str, arguments)]
        environment = os.environ | LOCAL_MPI | WHOLE_LINES | dict(variables)
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=limit + 20)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        assert "time limit for job execution" not in done.stdout + done.stderr, "it hung"
        return done

    return run


@pytest.fixture
def script(run, request):
    """Runs text on two ranks, after the test module's `START`, and gives what it printed."""

    def script(text, **options):
        return run("python", "-c", request.module.START + text, limit=60, variables=on_ranks(2), **options).stdout

    return script


@pytest.fixture
def nnx():
    """Flax can lag behind JAX: 0.12.12's NNX does not import on JAX 0.12.2."""
    pytest.importorskip("flax.nnx", exc_type=ImportError)


def four_ranks():
    """The first call decides how many this process has."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IREE_COLLECTIVES_RANKS", "4")
        return iree_collectives.devices()


def on_ranks(count, **settings):
    """The variables that put a script on the backend."""
    settings = {f"IREE_COLLECTIVES_{name.upper()}": str(value) for name, value in (settings | {"ranks": count}).items()}
    return {"JAX_PLATFORMS": "iree_collectives"} | settings


@pytest.fixture(scope="session", autouse=True)
def own_compile_cache(tmp_path_factory):
    """Every run compiles afresh, and leaves the user's cache alone."""
    os.environ["IREE_COLLECTIVES_CACHE"] = str(tmp_path_factory.mktemp("compiled"))
    # A failed compile keeps its input there.
    tempfile.tempdir = str(tmp_path_factory.mktemp("kept"))


def mesh_of(*shape, names="x"):
    devices = jax.devices()[: math.prod(shape)]
    return jax.sharding.Mesh(np.reshape(devices, shape), tuple(names))


@pytest.fixture
def x64():
    """Also frees what JAX has compiled, which thousands of tests would pile up."""
    with jax.enable_x64():
        yield
    jax.clear_caches()

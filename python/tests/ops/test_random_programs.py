"""Random programs, sharded at random and called twice, agree with unsharded JAX or with NumPy."""

import os
import random

import jax
import numpy as np
import pytest
import random_batches
import random_cases
import random_overlaps
from checks import assert_as_jax
from conftest import COMMON_CPU, on_ranks
from random_cases import KINDS, ordinary, seeds_of
from random_modules import draw_module

import iree_collectives

FIRST, COUNT = int(os.environ.get("FIRST_PROGRAM", 0)), int(os.environ.get("PROGRAMS", 40))
# Each of these meets a fault of IREE or XLA that takes several ops to reach.
HARD = [86, 505, 541, 677, 744, 804, 820, 885, 1020, 1026, 1078, 1473, 1783]
CASES = [(kind, seed) for kind in KINDS for seed in seeds_of(kind, FIRST, COUNT)]
CASES += [(ordinary, seed) for seed in HARD if not FIRST and seed >= COUNT]
ON_THE_BACKEND, IN_A_PROCESS = COUNT // 4 + 1, 64


def flags_for(seed):
    """Half of the programs are for an older CPU, whose vectors and tiles may not be the host's."""
    return [f"--iree-llvmcpu-target-cpu={COMMON_CPU}"] if seed % 2 else []


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_each_function_of_a_module_gives_numpys_integers(seed, monkeypatch):
    monkeypatch.setenv("IREE_COLLECTIVES_TILES", ["auto", "auto", "3"][seed % 3])
    text, arguments, expected = draw_module(seed)
    module = iree_collectives.compile(text, flags=flags_for(seed))
    for name, results in expected.items():
        with module.session(name, ranks=1, timeout=20) as session:
            for found, result in zip(session(*(it[None] for it in arguments)), results, strict=True):
                np.testing.assert_array_equal(found[0], result, name, strict=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_a_compiled_program_agrees_on_resident_arguments(kind, seed, x64):
    case = kind(seed, jax.devices("cpu"))
    with case.mesh_context():
        module = iree_collectives.compile(case.jitted(), *case.placed(), flags=flags_for(seed))
    with module.session(driver=random.Random(seed).choice(["local-sync", "local-task"]), timeout=20) as session:
        residents = [session.put(position, argument) for position, argument in enumerate(case.arguments)]
        for _ in range(2):
            fresh = {position: session.put(position, case.arguments[position]) for position in case.donated}
            case.check(session(*(fresh.get(position, it) for position, it in enumerate(residents))))
        for resident, argument in zip(residents, case.arguments, strict=True):
            np.testing.assert_array_equal(resident.numpy(), argument, strict=True)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("start", range(0, ON_THE_BACKEND, IN_A_PROCESS))
def test_programs_agree_on_the_backend(run, start, workers):
    """These are other programs than those above, and the last line that is printed names the one that failed."""
    count = min(IN_A_PROCESS, ON_THE_BACKEND - start)
    variables = {"IREE_COLLECTIVES_RANKS": "4", "IREE_COLLECTIVES_WORKERS": str(workers)}
    first = FIRST + workers * COUNT + start
    done = run("python", "-Wignore", random_cases.__file__, first, count, variables=variables, limit=240 + 20 * count)
    assert len(done.stdout.splitlines()) == sum(len(seeds_of(kind, first, count)) for kind in KINDS)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT // 8 + 35))
def test_a_batch_gives_jaxs_integers_in_tiles_of_any_size(seed, monkeypatch):
    size = ["1", "3", "16", "auto"][seed % 4]
    monkeypatch.setenv("IREE_COLLECTIVES_TILES", size)
    program, arguments = random_batches.draw_program(seed, "i4", is_large=size == "auto")
    assert_as_jax(program, *arguments)
    jax.clear_caches()


def test_batches_give_the_same_bits_on_any_number_of_workers(run):
    count = COUNT // 40 + 4
    command, limit = ["python", random_batches.__file__, FIRST, count], 240 + 20 * count
    first, *others = (run(*command, variables=on_ranks(1, workers=it), limit=limit).stdout for it in (1, 3, 64))
    assert len(first.splitlines()) == count
    assert others == [first, first]


@pytest.mark.parametrize(("backend", "overlap"), [("shm", "always"), ("mpi", "always"), ("mpi", "auto")])
def test_programs_agree_with_their_collectives_in_flight(run, backend, overlap):
    count, variables = COUNT // 10 + 6, on_ranks(4, backend=backend, overlap=overlap)
    first = FIRST + count * ((backend == "mpi") + (overlap == "auto"))
    done = run("python", random_overlaps.__file__, first, count, variables=variables, limit=240 + 20 * count)
    assert len(done.stdout.splitlines()) == count

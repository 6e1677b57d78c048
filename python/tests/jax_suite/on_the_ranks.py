"""A pytest plugin that runs JAX's own test files on the backend. `make test-jax-suite` loads it."""

import collections
import fnmatch
import os
import random
from pathlib import Path

import pytest

# The most tests from one file.
SAMPLE = int(os.environ.get("SAMPLE") or 10**9)


def known_failures():
    """Each paragraph of the list is a reason, and then patterns for the tests' ids."""
    for paragraph in Path(__file__).with_name("known_failures.txt").read_text().split("\n\n"):
        lines = paragraph.splitlines()
        reason = " ".join(line.removeprefix("# ") for line in lines if line.startswith("#"))
        yield from ((line, reason) for line in lines if not line.startswith("#"))


def pytest_load_initial_conftests():
    """The backend stands in for JAX's CPU, so it takes the tests and the skips of one.

    `test_util` keeps the `sys.stdout` of its import. In this hook, unlike `pytest_configure`, that is the tests' own.
    """
    from jax._src import test_util

    test_util._TEST_DUT._set("cpu")
    if processes := os.environ.get("OMPI_COMM_WORLD_SIZE"):
        from absl import flags
        from jax._src import test_multiprocess

        process = f"--{test_multiprocess.MULTIPROCESS_TEST_WORKER_ID.name}={os.environ['OMPI_COMM_WORLD_RANK']}"
        flags.FLAGS(["pytest", f"--{test_multiprocess.NUM_PROCESSES.name}={processes}", process])


def sampled(items):
    """One case of each test function comes before a second of any."""
    shuffled, counts, turns = random.Random(0).sample(items, len(items)), collections.Counter(), {}
    for item in shuffled:
        function = item.nodeid.rstrip("0123456789")
        turns[item] = counts[function]
        counts[function] += 1
    return sorted(shuffled, key=turns.get)[:SAMPLE]


def pytest_collection_modifyitems(items):
    by_file = collections.defaultdict(list)
    for item in sorted(items, key=lambda item: item.nodeid):
        by_file[item.path].append(item)
    chosen = {item for group in by_file.values() for item in sampled(group)}
    items[:] = [item for item in items if item in chosen]
    for pattern, reason in known_failures():
        for item in items:
            if fnmatch.fnmatchcase(item.nodeid, pattern):
                item.add_marker(pytest.mark.xfail(reason=reason, run=False))

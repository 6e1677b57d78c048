"""What the JAX backend costs besides the computation, beside JAX's CPU backend: a call, and the start of a script."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

DEVICES, ROUNDS, CALLS = 2, 3, 2000
SCRIPT = Path(__file__).parents[1] / "examples/flax_training.py"
# It has a JAX that Flax keeps up with, which the newest may not be.
SCRIPTS_PYTHON = Path(__file__).parents[1] / ".venv/bin/python"


def seconds_to_first_loss(variables: dict[str, str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen([SCRIPTS_PYTHON, "-u", SCRIPT], env=os.environ | variables, stdout=subprocess.PIPE) as script:
        assert script.stdout is not None
        script.stdout.readline()
        seconds = time.perf_counter() - start
        script.stdout.read()
    if script.returncode:
        sys.exit(f"{SCRIPT.name} failed")
    return seconds


def compare_starts() -> None:
    on_cpu, rounds = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(DEVICES)}, []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
            on_ranks = {"JAX_PLATFORMS": "iree_collectives", "IREE_COLLECTIVES_CACHE": ours}
            kept = {"JAX_COMPILATION_CACHE_DIR": theirs, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
            seconds_to_first_loss(on_cpu | kept)
            rounds.append(list(map(seconds_to_first_loss, [on_cpu, on_cpu | kept, on_ranks, on_ranks])))
    medians = [statistics.median(samples) for samples in zip(*rounds, strict=True)]
    print(f"\n{SCRIPT.name} on {DEVICES} devices, to its first loss: seconds, and over JAX's first start")
    names = ["JAX", "JAX, with its cache turned on", "ours, first start", "ours, second start"]
    for name, seconds in zip(names, medians, strict=True):
        print(f"{name:30} {seconds:6.2f} {seconds / medians[0]:6.2f}")


def compare_calls() -> None:
    import jax
    import numpy as np

    import iree_collectives

    jax.config.update("jax_num_cpu_devices", DEVICES)
    increment = jax.jit(lambda x: x + 1)

    def microseconds(devices: list[Any], waits: bool) -> float:
        x = jax.device_put(np.zeros(8, "f4"), jax.NamedSharding(jax.sharding.Mesh(devices, "x"), jax.P("x")))
        increment(x).block_until_ready()

        def calls() -> None:
            y = x
            for _ in range(CALLS):
                y = increment(y).block_until_ready() if waits else increment(y)
            y.block_until_ready()

        return timeit.timeit(calls, number=1) / CALLS * 1e6

    print(f"\n{'A call of x + 1':30} JAX µs ours µs JAX/ours")
    for count in (1, DEVICES):
        for waits in (True, False):
            sides = [jax.devices()[:count], iree_collectives.devices()[:count]]
            rounds = [[microseconds(devices, waits) for devices in sides] for _ in range(3 * ROUNDS)]
            theirs, ours = map(statistics.median, zip(*rounds, strict=True))
            name = f"on {count}, {'waiting for each' if waits else 'in a chain'}"
            print(f"{name:30} {theirs:6.1f} {ours:7.1f} {theirs / ours:8.2f}")


if __name__ == "__main__":
    os.environ["IREE_COLLECTIVES_RANKS"] = str(DEVICES)
    compare_starts()
    compare_calls()

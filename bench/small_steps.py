"""Times `loops.py` through the backend, beside JAX's CPU backend. Each measurement has a process of its own."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit
from typing import Any

import jax
import loops
import numpy as np

CALLS = 9


def measure(name: str, *scale: str) -> dict[str, Any]:
    function, arguments = getattr(loops, name)(*map(int, scale))
    jitted, placed = jax.jit(function), jax.device_put(arguments)
    start = time.perf_counter()
    results = jax.block_until_ready(jitted(*placed))
    return {
        "first": time.perf_counter() - start,
        "steady": statistics.median(
            timeit.repeat(lambda: jax.block_until_ready(jitted(*placed)), number=1, repeat=CALLS)
        ),
        "sum": sum(float(np.abs(it).sum()) for it in jax.tree.leaves(results)),
        "mib": max(resource.getrusage(it).ru_maxrss for it in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024,
    }


def on_both(devices: int, *case: str) -> tuple[dict[str, Any], dict[str, Any]]:
    def on(platform: str) -> Any:
        variables = {"JAX_PLATFORMS": platform, "JAX_NUM_CPU_DEVICES": str(devices), "IREE_COLLECTIVES_CACHE": "off"}
        return json.loads(subprocess.check_output([sys.executable, __file__, *case], env=os.environ | variables))

    theirs, ours = on("cpu"), on("iree_collectives")
    if not np.isclose(ours["sum"], theirs["sum"], rtol=1e-3):
        sys.exit(f"{case[0]} differs from JAX")
    return theirs, ours


def compare_loops(devices: int) -> None:
    print(f"\n{f'Loops, {devices} device(s)':26}   JAX ms  ours ms JAX/ours   first call: JAX s  ours s")
    for loop in loops.LOOPS:
        theirs, ours = on_both(devices, loop.__name__)
        steady = f"{1e3 * theirs['steady']:8.3f} {1e3 * ours['steady']:8.3f} {theirs['steady'] / ours['steady']:8.2f}"
        print(f"{loop.__name__:26} {steady} {theirs['first']:19.2f} {ours['first']:7.2f}", flush=True)


def compare_growth() -> None:
    print(f"\n{'First call, at ten times':26}  JAX s  growth  ours s  growth  ours MiB  growth")
    for family in loops.GROWING:
        (their_small, small), (their_large, large) = (on_both(1, family.__name__, scale) for scale in ("1", "10"))
        pairs = [(their_large, their_small, "first"), (large, small, "first"), (large, small, "mib")]
        print(f"{family.__name__:25}", *(f"{a[it]:7.2f} {a[it] / b[it]:7.1f} " for a, b, it in pairs), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        print(f"\nBeside JAX {jax.__version__}")
        compare_loops(2)
        compare_loops(1)
        compare_growth()

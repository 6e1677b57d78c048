"""Times random ops on one device with every core, beside JAX's CPU backend and SciPy. An argument is the seed."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from random_ops import draw

COUNT, SECONDS, FEWEST_CALLS = 120, 0.05, 4
PEER = "scipy"


def measure(function: Callable[..., Any], arguments: list[Any]) -> tuple[float, float]:
    """The shortest call's seconds, and the result's size."""
    size = float(np.abs(np.asarray(function(*arguments))).sum(dtype="f8"))
    times: list[float] = []
    while len(times) < FEWEST_CALLS or sum(times) < SECONDS:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        times.append(time.perf_counter() - start)
    return min(times), size


def measure_all(side: str, seed: int) -> list[tuple[float, float]]:
    ops = (draw(seed, number)[1] for number in range(COUNT))
    if side == PEER:
        return [measure(op.peer, op.arguments) for op in ops]
    jax.config.update("jax_enable_x64", True)
    return [measure(jax.jit(lambda *given, op=op: op.function(*given)), jax.device_put(op.arguments)) for op in ops]


def measure_apart(side: str, seed: int) -> Any:
    variables = {"JAX_PLATFORMS": "cpu" if side == PEER else side, "JAX_NUM_CPU_DEVICES": "1"}
    command = [sys.executable, __file__, "--measure", side, str(seed)]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def main(seed: int) -> None:
    print(f"\n{COUNT} random ops of seed {seed}, beside JAX {jax.__version__}. Those that lose:")
    ratios: dict[str, list[tuple[float, float]]] = {}
    sides = zip(*(measure_apart(side, seed) for side in ("iree_collectives", "cpu", PEER)), strict=True)
    for number, ((seconds, size), (jaxs, jaxs_size), (peers, peers_size)) in enumerate(sides):
        kind, op = draw(seed, number)
        title = f"{op.name} of {', '.join(f'{it.dtype}{list(it.shape)}' for it in op.arguments)}"
        if not np.allclose(size, [jaxs_size, peers_size], rtol=1e-3):
            sys.exit(f"{title} differs from its peers")
        ratios.setdefault(kind, []).append((jaxs / seconds, peers / seconds))
        if min(jaxs, peers) < seconds:
            print(f"  {jaxs / seconds:5.2f} of JAX, {peers / seconds:5.2f} of SciPy: {title}")
    ratios["all"] = [ratio for each in ratios.values() for ratio in each]
    print(f"{'':16} JAX/ours  least  SciPy/ours  least")
    for kind, each in ratios.items():
        columns = (f"{statistics.geometric_mean(it):9.2f} {min(it):6.2f}" for it in zip(*each, strict=True))
        print(f"{kind:15}", "   ".join(columns))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(measure_all(sys.argv[2], int(sys.argv[3]))))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 0)

"""Times programs on more and more cores, beside JAX's CPU backend: as one device, and as a device for each core."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import loops
import models
import numpy as np
from jax import lax
from models import ROWS, WHOLE, Model, normal

SECONDS, FEWEST_CALLS = 0.4, 5
# The programs' sharded axes divide by this.
MOST_CORES = 16


def with_batch(make: Callable[[], Model], size: int) -> Model:
    step, specs, (weights, batch) = make()
    return step, specs, (weights, normal(size, *batch.shape[1:]))


def chains() -> Model:
    """Independent samplers, which need no collective."""
    sample, _ = loops.hamiltonian_sampler()
    return jax.vmap(sample), (ROWS,), (normal(32, 200, 8),)


def sharded_likelihood() -> Model:
    """One sampler, with an all-reduce for each gradient."""
    sample, _ = loops.hamiltonian_sampler()
    return sample, (ROWS,), (normal(4096, 8, fan_in=20),)


def particles() -> Model:
    def step(_: int, places: jax.Array) -> jax.Array:
        apart = places[:, None] - places
        return places - 1e-3 * jnp.sum(apart * lax.rsqrt(jnp.sum(apart**2, -1, keepdims=True) + 1) ** 3, 1)

    return partial(lax.fori_loop, 0, 4, step), (ROWS,), (normal(2048, 3),)


def spectral_steps() -> Model:
    def step(_: int, field: jax.Array, damping: jax.Array) -> jax.Array:
        return jnp.tanh(jnp.fft.ifft2(jnp.fft.fft2(field) * damping).real)

    def run(fields: jax.Array, damping: jax.Array) -> Any:
        return lax.fori_loop(0, 4, partial(step, damping=damping), fields)

    return run, (ROWS, WHOLE), (normal(16, 256, 256), normal(256, 256))


PROGRAMS: dict[str, Callable[[], Model]] = {
    "transformer_training": partial(with_batch, models.transformer_training, 16),
    "residual_training": partial(with_batch, models.residual_training, 16),
    "lstm_training": partial(with_batch, models.lstm_training, 64),
    **{name: models.MODELS[name] for name in ("decoding_f32", "conjugate_gradients", "diffusion")},
    **{it.__name__: it for it in (chains, sharded_likelihood, particles, spectral_steps)},
}


def measure(model: Model) -> dict[str, float]:
    function, specs, arguments = model
    mesh = jax.sharding.Mesh(jax.devices(), "x")
    with jax.enable_x64(any(leaf.dtype == "f8" for leaf in jax.tree.leaves(arguments))):
        jitted = jax.jit(function)
        placed = jax.device_put(arguments, jax.tree.map(lambda spec: jax.NamedSharding(mesh, spec), specs))
        total = sum(float(np.abs(it).sum(dtype="f8")) for it in jax.tree.leaves(jitted(*placed)))
        times: list[float] = []
        while sum(times) < SECONDS * (FEWEST_CALLS if len(times) < FEWEST_CALLS else 1):
            start = time.perf_counter()
            jax.block_until_ready(jitted(*placed))
            times.append(time.perf_counter() - start)
    return {"ms": 1e3 * statistics.median(times), "total": total}


def measure_apart(platform: str, cores: list[int], devices: int, names: list[str]) -> Any:
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), sys.executable, __file__, "--measure", *names]
    variables = {"JAX_PLATFORMS": platform, "JAX_NUM_CPU_DEVICES": str(devices), "IREE_COLLECTIVES_CACHE": "off"}
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def compare(cores: list[int], devices: int, names: list[str]) -> None:
    print(f"\n{f'{len(cores)} core(s), {devices} device(s)':26}   JAX ms  ours ms JAX/ours")
    both = (measure_apart(platform, cores, devices, names) for platform in ("cpu", "iree_collectives"))
    for name, theirs, ours in zip(names, *both, strict=True):
        if not np.isclose(ours["total"], theirs["total"], rtol=1e-2):
            sys.exit(f"{name} differs from JAX")
        print(f"{name:26} {theirs['ms']:8.2f} {ours['ms']:8.2f} {theirs['ms'] / ours['ms']:8.2f}", flush=True)


def main(names: list[str]) -> None:
    print(f"\nScaling, beside JAX {jax.__version__}")
    cores = sorted(os.sched_getaffinity(0))[:MOST_CORES]
    most = 2 ** (len(cores).bit_length() - 1)
    for count in sorted({1, max(most // 4, 1), most}):
        for devices in sorted({1, count}):
            compare(cores[:count], devices, names)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps([measure(PROGRAMS[name]()) for name in sys.argv[2:]]))
    else:
        main(sys.argv[1:] or list(PROGRAMS))

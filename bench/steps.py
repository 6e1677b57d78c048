"""Sharded steps with one device on each host. `make bench` starts this on each, as `steps.py auto|off|gloo ADDRESS`.

The first prints a line for each step: its name, its milliseconds, the bytes that the host sends, and a digest.
"""

import hashlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

CALLS, LAYERS, WIDTH, ROWS = 4, 12, 512, 256
EACH, WHOLE, IN_EACH_LAYER = jax.P("x"), jax.P(), jax.P(None, "x")

# A function, and the shape and the sharding of each argument. Its result is sharded as the first.
Step = tuple[Callable[..., Any], list[tuple[tuple[int, ...], Any]]]


def mapped(function: Callable[..., Any], *specs: Any) -> Any:
    return jax.shard_map(function, in_specs=specs, out_specs=specs[0], check_vma=False)


def layer(x: Any, w: Any) -> Any:
    return x + jnp.tanh(x @ w / WIDTH)


def unrolled_loss(weights: Any, x: Any) -> Any:
    for w in weights:
        x = layer(x, w)
    return jnp.mean(x**2)


def training(function: Callable[..., Any], spec: Any, hosts: int) -> Step:
    return function, [((LAYERS, WIDTH, WIDTH), spec), ((hosts * ROWS, WIDTH), EACH)]


def data_parallel(hosts: int) -> Step:
    def step(weights: Any, x: Any) -> Any:
        return weights - jnp.stack([lax.psum(it, "x") for it in jax.grad(unrolled_loss)(list(weights), x)])

    return training(mapped(step, WHOLE, EACH), WHOLE, hosts)


def automatic(hosts: int) -> Step:
    return training(lambda weights, x: weights - jnp.stack(jax.grad(unrolled_loss)(list(weights), x)), WHOLE, hosts)


def scanned_fsdp(hosts: int) -> Step:
    def loss(shards: Any, x: Any) -> Any:
        gathering = lambda x, shard: (layer(x, lax.all_gather(shard, "x", tiled=True)), None)  # noqa: E731
        return jnp.mean(lax.scan(gathering, x, shards)[0] ** 2)

    return training(mapped(lambda it, x: it - jax.grad(loss)(it, x), IN_EACH_LAYER, EACH), IN_EACH_LAYER, hosts)


def tensor_parallel(hosts: int) -> Step:
    def step(x: Any, up: Any, down: Any) -> Any:
        return lax.psum_scatter(jnp.tanh(lax.all_gather(x, "x", tiled=True) @ up) @ down, "x", tiled=True)

    return mapped(step, EACH, EACH, EACH), [
        (it, EACH) for it in [(4096, 1024), (hosts * 1024, 512), (hosts * 512, 1024)]
    ]


def stencil(hosts: int) -> Step:
    def relax(_: Any, u: Any) -> Any:
        return 0.4 * u + 0.1 * sum(jnp.roll(u, by, axis) for by in (1, -1) for axis in range(3))

    return (lambda u: lax.fori_loop(0, 12, relax, u)), [((hosts * 64, 320, 320), EACH)]


def spectral(hosts: int) -> Step:
    def step(u: Any) -> Any:
        spectrum = jnp.fft.fft(lax.all_to_all(jnp.fft.fft2(u), "x", 1, 0, tiled=True), axis=0)
        return jnp.fft.ifft2(lax.all_to_all(jnp.fft.ifft(spectrum**2, axis=0), "x", 0, 1, tiled=True)).real

    return mapped(step, EACH), [((hosts * 96, 160, 160), EACH)]


def bytes_sent() -> int:
    return int(Path("/sys/class/net/link0/statistics/tx_bytes").read_text())


def measure(make: Callable[[int], Step]) -> str:
    mesh, random = jax.sharding.Mesh(jax.devices(), "x"), np.random.default_rng(0)
    function, ports = make(mesh.size)
    shardings = [jax.NamedSharding(mesh, spec) for _, spec in ports]
    arguments = [
        jax.make_array_from_callback(shape, sharding, random.standard_normal(shape, "f4").__getitem__)
        for (shape, _), sharding in zip(ports, shardings, strict=True)
    ]
    step, times, before = jax.jit(function, out_shardings=shardings[0]), [], bytes_sent()
    with jax.set_mesh(mesh):
        for _ in range(CALLS):
            start = time.perf_counter()
            result = step(*arguments).block_until_ready()
            times.append(time.perf_counter() - start)
    digest = hashlib.sha256(np.asarray(result.addressable_data(0)).tobytes()).hexdigest()
    return f"step: {make.__name__} {1e3 * min(times[1:])} {(bytes_sent() - before) / CALLS} {digest}"


def main(side: str, address: str) -> None:
    if side == "gloo":
        jax.config.update("jax_platforms", "cpu")
        count, process = (int(os.environ[f"OMPI_COMM_WORLD_{it}"]) for it in ("SIZE", "RANK"))
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            del os.environ[name]
        jax.distributed.initialize(f"{address}:7700", count, process, cluster_detection_method="deactivate")
    else:
        os.environ["IREE_COLLECTIVES_OVERLAP"] = side
        jax.config.update("jax_platforms", "iree_collectives")
    lines = [measure(it) for it in (data_parallel, automatic, scanned_fsdp, tensor_parallel, stencil, spectral)]
    if jax.process_index() == 0:
        print("", *lines, sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

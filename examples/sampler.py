"""Hamiltonian Monte Carlo for a logistic regression whose data is sharded, with an all-reduce in every leapfrog step.

    JAX_PLATFORMS=iree_collectives JAX_NUM_CPU_DEVICES=2 python examples/sampler.py

It is plain JAX. In a process alone, it then runs itself on JAX's own CPU backend, to compare the times.
"""

import argparse
import os
import subprocess
import sys
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, P, lax

ROWS, LEAPS, STEP = 4096, 16, 0.008
TRUTH = np.array([1.0, -2.0, 0.5, 0.0], "f4")

mesh = jax.sharding.Mesh(np.array(jax.devices()), ("data",))


def energy(weights: Array, features: Array, signs: Array) -> Array:
    """The negative log posterior, of this device's rows and everyone else's."""
    misfit = jax.nn.softplus(-signs * (weights @ features)).sum()
    return jnp.asarray(lax.psum(misfit, "data") + weights @ weights / 2)


@jax.jit
@jax.shard_map(mesh=mesh, in_specs=(P(), P(None, "data"), P("data")), out_specs=P())
def sample(keys: Array, features: Array, signs: Array) -> Array:
    potential = partial(energy, features=features, signs=signs)
    force = jax.grad(lambda position: -potential(position))

    def leap(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        position, momentum, push = state
        momentum += STEP / 2 * push
        position += STEP * momentum
        push = force(position)
        return position, momentum + STEP / 2 * push, push

    def draw(position: Array, key: Array) -> tuple[Array, Array]:
        for_momentum, for_choice = jax.random.split(key)
        momentum = jax.random.normal(for_momentum, position.shape)
        proposal, last, _ = lax.fori_loop(0, LEAPS, leap, (position, momentum, force(position)))
        gain = potential(position) - potential(proposal) + (momentum @ momentum - last @ last) / 2
        position = jnp.where(jnp.log(jax.random.uniform(for_choice)) < gain, proposal, position)
        return position, position

    return lax.scan(draw, jnp.zeros_like(TRUTH), keys)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    draws, random = parser.parse_args().draws, np.random.default_rng(0)
    features = random.normal(size=(len(TRUTH), ROWS)).astype("f4")
    signs = np.sign(TRUTH @ features + random.logistic(size=ROWS)).astype("f4")
    arguments = jax.random.split(jax.random.key(0), draws), features, signs

    sample(*arguments).block_until_ready()
    start = time.perf_counter()
    chain = np.asarray(sample(*arguments))
    seconds, kind = time.perf_counter() - start, jax.devices()[0].device_kind
    if jax.process_index() == 0:
        means = " ".join(f"{mean:.1f}" for mean in chain[draws // 10 :].mean(0))
        name = "JAX's CPU backend" if kind == "cpu" else "iree-collectives"
        print(f"{name}: {draws} draws on {mesh.size} devices in {seconds:.2f} s, with the means {means}", flush=True)
    if kind != "cpu" and jax.process_count() == 1:
        variables = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(mesh.size)}
        subprocess.run([sys.executable, *sys.argv], env=variables, check=True)


if __name__ == "__main__":
    main()

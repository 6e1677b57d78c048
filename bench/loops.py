"""Programs of many small steps, as samplers, solvers and simulators are. Each gives a function and its arguments."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax
from jax.experimental.ode import odeint

Loop = tuple[Callable[..., Any], tuple[Any, ...]]


def normal(*shape: int) -> Any:
    return np.random.default_rng(len(shape)).standard_normal(shape, "f4")


def moving_average() -> Loop:
    return (lambda xs: lax.scan(lambda mean, x: (0.99 * mean + 0.01 * x, None), 0.0, xs)[0]), (normal(200_000),)


def adaptive_ode() -> Loop:
    def last_populations(rates: jax.Array) -> Any:
        def slope(y: jax.Array, _: jax.Array) -> jax.Array:
            return y * jnp.stack([rates[0] - y[1], y[0] - rates[1]])

        return odeint(slope, jnp.ones(2), jnp.linspace(0, 10, 50), rtol=1e-6, atol=1e-6)[-1].sum()

    return jax.grad(last_populations), (np.array([1.5, 0.7], "f4"),)


def hamiltonian_sampler() -> Loop:
    def sample(features: jax.Array) -> Any:
        force = jax.grad(lambda w: jax.nn.log_sigmoid(features @ w).sum() - w @ w)

        def leapfrog(_: Any, state: Any) -> Any:
            momentum = state[1] + 0.01 * force(state[0])
            return state[0] + 0.01 * momentum, momentum

        def draw(w: jax.Array, key: jax.Array) -> Any:
            return (lax.fori_loop(0, 10, leapfrog, (w, jax.random.normal(key, w.shape)))[0],) * 2

        return lax.scan(draw, jnp.zeros(8), jax.random.split(jax.random.key(0), 500))[1].mean(0)

    return sample, (normal(200, 8),)


def recursive_least_squares() -> Loop:
    def step(gram: jax.Array, x: jax.Array) -> Any:
        gram = 0.99 * gram + jnp.outer(x, x)
        return gram, x @ jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(gram), True), x)

    return (lambda xs: lax.scan(step, jnp.eye(4), xs)[1]), (normal(5000, 4),)


def diffusion_on_a_graph() -> Loop:
    def spread(heat: jax.Array, sources: jax.Array, targets: jax.Array) -> Any:
        return lax.fori_loop(0, 100, lambda _, it: it.at[targets].add((it[sources] - it[targets]) / 50), heat)

    return spread, (normal(5000), *np.random.default_rng(0).integers(0, 5000, (2, 40_000), "i4"))


def all_reduces() -> Loop:
    def repeat(x: jax.Array) -> Any:
        return lax.fori_loop(0, 10_000, lambda _, it: (it + lax.pmean(it, "x")) / 2, x)

    mesh = jax.sharding.Mesh(jax.devices(), "x")
    return jax.shard_map(repeat, mesh=mesh, in_specs=P("x"), out_specs=P("x")), (normal(4 * mesh.size),)


LOOPS = [moving_average, adaptive_ode, hamiltonian_sampler, recursive_least_squares, diffusion_on_a_graph, all_reduces]


def arguments(scale: int) -> Loop:
    return (lambda *xs: [2 * x + 1 for x in xs]), tuple(normal(100 * scale, 32))


def layers(scale: int) -> Loop:
    def network(w: jax.Array, x: jax.Array) -> jax.Array:
        for _ in range(30 * scale):
            x += jnp.tanh(x @ w) / 100
        return x

    return network, (normal(32, 32), normal(8, 32))


def constant_bytes(scale: int) -> Loop:
    table = normal(2500 * scale, 500)
    return (lambda x: table @ x), (normal(500),)


# Each is compiled at two sizes.
GROWING = [arguments, layers, constant_bytes]

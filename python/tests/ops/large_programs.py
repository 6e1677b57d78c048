"""Programs that many workers can share. As a script, it prints a digest of the results of those that it is given."""

import hashlib
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def orbit(start):
    def step(state):
        return state[0] + 0.01 + 0.1 * jnp.abs(state[1][0]), jnp.sin(state[1][::-1] * 3) + state[1] / 9

    return lax.while_loop(lambda state: state[0] < 9, step, (0.0, start))[1]


def settle(matrix):
    return lax.fori_loop(0, 30, lambda _, v: jnp.tanh(matrix @ v), matrix[0])


def forces(places):
    apart = places[:, None] - places
    return jnp.sum(apart / (1 + jnp.linalg.norm(apart, axis=-1, keepdims=True)) ** 3, 1)


def attention(q, k, v):
    return jax.nn.softmax(q @ k.T / 8) @ v


def relax(u):
    def step(_, u):
        u = u.at[1:-1, 2:-1, 1:].set(0.3 * (u[2:, 2:-1, 1:] + u[1:-1, :-3, 1:] + u[1:-1, 2:-1, :-1]))
        return u.at[:, 1:-1].add(0.1 * (u[:, 2:] - u[:, :-2])).at[2:].multiply(jnp.cos(u[1:-1] - u[:-2]))

    return lax.fori_loop(0, 7, step, u)


def cells_of(places):
    return (20 * places[0]).astype(int), (99 * places[1]).astype(int)


def medley(x, at):
    y = jnp.tanh(x @ x.T)
    return y.sum(), y.sum(0), jax.nn.logsumexp(y, 1), jnp.zeros_like(x).at[at].add(x), jnp.fft.rfft(x), jnp.sort(y)


# Each with its arguments' shapes, and the least gain on 64 workers by estimated cycles.
PROGRAMS = {
    "batch_of_loops": (jax.vmap(orbit), [(8191, 2)], 30),
    "mapped_trips": (lambda many: lax.map(settle, many), [(1000, 24, 24)], 30),
    "pairwise_terms": (forces, [(2003, 3)], 30),
    "pairwise_gradient": (jax.grad(lambda places: (forces(places) ** 2).sum()), [(2003, 3)], 20),
    "attention": (attention, [(2048, 64)] * 3, 20),
    "tall_product": (lambda x: x.T @ x, [(200_003, 48)], 30),
    "row_scatter": (lambda x: jax.ops.segment_sum(x, jnp.arange(len(x)) ** 2 % 30_011, 30_000), [(40_001, 40)], 30),
    "sorted_scatter": (lambda x: jax.ops.segment_sum(x, jnp.arange(len(x)) // 7, 100_000), [(800_003,)], 30),
    "scattered_points": (lambda x: jnp.ones((90, 500)).at[cells_of(x)].add(x[2], mode="drop"), [(3, 900_001)], 30),
    "stencil": (relax, [(70, 150, 131)], 30),
    "square_product": (jnp.matmul, [(700, 700)] * 2, 30),
    "one_transform": (lambda x: jnp.fft.irfftn(jnp.fft.rfftn(x) * 2), [(64, 90, 70)], 30),
    "long_transform": (lambda x: jnp.fft.irfft(jnp.fft.rfft(x) * 2), [(2_000_000,)], 30),
    "one_sort": (lambda x: (jnp.argsort(x), jnp.lexsort([x, x.round()]), lax.top_k(x, 30_000)), [(500_000,)], 30),
    "one_argmax": (lambda x: (jnp.argmax(x.round()), jnp.argmin(x.round(), 0)), [(700_001, 3)], 30),
    "one_scan": (lambda x: (jnp.cumsum(x), lax.cummax(x, reverse=True)), [(1_000_003,)], 30),
    "scan_of_columns": (lambda x: lax.cumsum(x, 0, reverse=True), [(500, 2050)], 30),
    "one_cholesky": (lambda x: jnp.linalg.cholesky(x + 99 * jnp.eye(len(x))), [(1100, 1100)], 5),
    "one_solve": (lambda x, y: jnp.linalg.solve(x + 99 * jnp.eye(len(x)), y), [(1100, 1100), (1100, 300)], 5),
    "one_qr": (lambda x: jnp.linalg.qr(x), [(1500, 700)], 5),
    "medley": (lambda x: medley(x, jnp.arange(700) * 5 % 11), [(700, 300)], 5),
}


def arguments_of(name, dtype="f4"):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, dtype) for shape in PROGRAMS[name][1]]


if __name__ == "__main__":
    for name in sys.argv[1:]:
        results = jax.jit(lambda *given, name=name: PROGRAMS[name][0](*given))(*arguments_of(name))
        print(hashlib.sha256(b"".join(np.asarray(it).tobytes() for it in jax.tree.leaves(results))).hexdigest())

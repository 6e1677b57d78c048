"""Random programs with a batch: `vmap`s and `lax.map`s of loops and branches, pairwise terms, and folds of the batch.

On int32, which wraps, every order of a sum gives JAX's result exactly. As a script, this prints a digest of each
program's results on floats.
"""

import hashlib
import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def whole(x):
    """Some bits of it, as an integer from 0."""
    return jnp.abs(x * 37).astype("i4") % 1009 if x.dtype.kind == "f" else (x >> 3) % 1009


def tame(x):
    return jnp.tanh(x) if x.dtype.kind == "f" else x ^ (x >> 11)


def draw_step(draw, depth):
    """A function of one member's vector and a shared matrix, which gives another vector."""
    by, k = draw.randint(1, 3), draw.randint(2, 5)
    plain = [
        lambda v, m: tame(v * k + 1),
        lambda v, m: v - v.sum() + v.max(),
        lambda v, m: tame(m @ v),
        lambda v, m: tame(v @ m) + m[0],
        lambda v, m: jnp.roll(v, by) - v[::-1],
        lambda v, m: tame(jnp.cumsum(v)),
        lambda v, m: jnp.sort(v) + v,
        lambda v, m: v[whole(v) % len(v)],
        lambda v, m: v + m[whole(v[0]) % len(v)],
        lambda v, m: v.at[whole(v[-1]) % len(v)].set(v[0] + 1),
        lambda v, m: v.at[whole(v) % len(v)].add(m[:, 0]),
        lambda v, m: v + jnp.argmax(v).astype(v.dtype) + jnp.arange(len(v), dtype=v.dtype),
        lambda v, m: tame((jnp.outer(v, v) + m).T.reshape(-1)[:: len(v)]) + v,
        lambda v, m: tame((jnp.outer(v, v) @ m).sum(by % 2)),
        lambda v, m: jnp.concatenate([v[1:] * k, v[:1]]),
        lambda v, m: lax.dynamic_slice(jnp.pad(v, k), [whole(v[0]) % (2 * k)], v.shape),
    ]
    if depth == 0 or draw.random() < 0.55:
        return draw.choice(plain)
    inner, other = draw_steps(draw, depth - 1), draw_steps(draw, depth - 1)

    def own_trips(v, m):
        return lax.while_loop(lambda it: it[0] > 0, lambda it: (it[0] - 1, inner(it[1], m)), (whole(v[0]) % 7, v))[1]

    def until_it_settles(v, m):
        def goes_on(state):
            return (whole(state[1][0]) % 4 > 0) & (state[0] < 9)

        trips, v = lax.while_loop(goes_on, lambda it: (it[0] + 1, inner(it[1], m)), (0, v))
        return v + trips.astype(v.dtype)

    def scanned(v, m):
        last, every = lax.scan(lambda v, row: (inner(v + row, m), v), v, m[:k], reverse=by == 1)
        return last + every[-1] - every[0]

    nested = [
        own_trips,
        until_it_settles,
        scanned,
        lambda v, m: lax.fori_loop(0, 5 + k, lambda trip, v: inner(v + trip.astype(v.dtype), m), v),
        lambda v, m: lax.fori_loop(0, whole(m[0, 0]) % 4, lambda _, v: inner(v, m), v),
        lambda v, m: lax.cond(whole(v[0]) % 2 == 0, inner, other, v, m),
        lambda v, m: lax.cond(whole(m[0, 0]) % 2 == 0, inner, other, v, m),
    ]
    return draw.choice(nested)


def draw_steps(draw, depth):
    steps = [draw_step(draw, depth) for _ in range(draw.randint(1, 3))]

    def run(v, m):
        for step in steps:
            v = step(v, m)
        return v

    return run


def draw_stage(draw):
    """A function of the whole batch and the shared matrix, which gives another batch."""
    member, count = draw_steps(draw, 2), draw.randint(2, 5)

    def pairwise(x, m):
        apart = x[:, None] - x[None, :50]
        weights = tame((apart * apart).sum(-1, keepdims=True))
        return tame((apart * weights).sum(1)) + weights.min(1)

    def until_all_have_settled(x, m):
        """It looks like a batch of loops, but those members that have settled do not stand still."""

        def step(state):
            return state[0] - 1, jax.vmap(member, (0, None))(state[1], m)

        return lax.while_loop(lambda state: (state[0] > 0).any(), step, (whole(x[:, 0]) % count, x))[1]

    def counted(x, m):
        """Its members stand still, but all see the count of trips."""

        def step(state):
            left, x, trips = state
            return jnp.where(left > 0, left - 1, left), jnp.where(left[:, None] > 0, tame(x + m[0]), x), trips + 1

        _, x, trips = lax.while_loop(lambda state: (state[0] > 0).any(), step, (whole(x[:, 0]) % 40, x, 0))
        return x + trips.astype(x.dtype)

    stages = [
        jax.vmap(member, (0, None)),
        jax.vmap(member, (0, None)),
        lambda x, m: jax.vmap(member, (1, None), 1)(x.T, m).T,
        lambda x, m: jax.vmap(jax.vmap(member, (0, None)), (0, None))(jnp.stack([x, x + 1]), m).sum(0),
        lambda x, m: lax.map(lambda v: member(v, m), x),
        lambda x, m: lax.map(lambda v: member(v, m), x, batch_size=count),
        lambda x, m: lax.scan(lambda _, v: (None, member(v, m)), None, x, reverse=True)[1],
        lambda x, m: lax.scan(lambda last, v: (v, member(v + last, m)), x[0], x)[1],
        pairwise,
        until_all_have_settled,
        counted,
        lambda x, m: tame(x - x.sum(0) + x.min()),
        lambda x, m: tame(x @ tame(x.T @ tame(x @ m))),
        lambda x, m: x + jnp.ones_like(x).at[whole(x[:, 0]) % count].add(tame(x)),
        lambda x, m: x[whole(x[:, -1]) % len(x)] + jnp.roll(x, count, 0),
        lambda x, m: x + jnp.arange(x.size, dtype=x.dtype).reshape(x.shape) % 7,
    ]
    return draw.choice(stages)


def draw_program(seed, dtype, is_large=False):
    """Gives a function and its arguments. A large one is cut into tiles by their cost."""
    draw = random.Random(seed)
    members = draw.choice([1031, 2048, 3000] if is_large else [2, 5, 6, 17, 33, 48])
    width = draw.choice([2, 3, 17, 48, 70] if is_large else [1, 2, 3, 6, 17, 33])
    stages, kept = [draw_stage(draw) for _ in range(draw.randint(1, 3))], draw.random() < 0.3

    def program(x, m):
        every = [x]
        for stage in stages:
            every.append(stage(every[-1], m))
        return every[1 if kept else -1 :], every[-1].sum(0)

    values = np.random.default_rng(seed)
    scale = 1 if dtype == "f4" else 1000
    return program, [(scale * values.normal(size=(rows, width))).astype(dtype) for rows in (members, width)]


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        program, arguments = draw_program(seed, "f4", is_large=True)
        results = jax.tree.leaves(jax.jit(program)(*arguments))
        print(seed, hashlib.sha256(b"".join(np.asarray(it).tobytes() for it in results)).hexdigest(), flush=True)

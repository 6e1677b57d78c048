"""Random sharded programs whose collectives have work to run beside. As a script, it checks some against JAX's CPU.

Every value is a small whole number, so the results must be equal.
"""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

RANKS, LAYERS = 4, 3


def small(x):
    return x % 5 - 2


def passed(x, by):
    return lax.ppermute(x, "x", [(rank, (rank + by) % RANKS) for rank in range(RANKS)])


def stencil(draw):
    axes, reach = draw.choice([[0], [1], [0, 1]]), draw.randint(1, 3)
    has_stages, has_sum = draw.random() < 0.5, draw.random() < 0.3

    def step(u, _):
        wide = u
        for axis in axes:
            low, high = (lax.slice_in_dim(wide, *ends, axis=axis) for ends in [(-reach, None), (0, reach)])
            wide = jnp.concatenate([passed(low, 1), wide, passed(high, -1)], axis)
        if has_stages:
            wide = small(wide * wide + jnp.flip(wide, 1 - axes[0]))
        for axis in axes:
            parts = [lax.slice_in_dim(wide, at, at + u.shape[axis], axis=axis) for at in range(2 * reach + 1)]
            wide = sum(weight * part for weight, part in enumerate(parts, 1))
        return small(wide + jnp.roll(u, 1, 1) + (lax.psum(u.sum(), "x") if has_sum else 0))

    return step


def gradients(draw):
    order = draw.sample(range(LAYERS), LAYERS)

    def step(x, w):
        terms = [x := small(x @ w[layer]) for layer in range(LAYERS)]
        totals = [lax.psum(small(terms[layer].T @ x), "x") for layer in order]
        return small(sum(x @ small(total) for total in totals))

    return step


def tensor_parallel(draw):
    axis, transposes = draw.randint(0, 1), draw.random() < 0.3

    def step(x, w):
        whole = lax.all_gather(x, "x", axis=axis, tiled=True)
        if axis == 0:
            hidden = (w[0].T @ whole.T).T if transposes else whole @ w[0]
            return small(lax.psum_scatter(small(hidden) @ w[1], "x", tiled=True))
        hidden = small(whole @ jnp.concatenate([w[0]] * RANKS))
        return small(
            lax.psum_scatter(hidden @ jnp.concatenate([w[1], -w[2]] * 2, 1), "x", scatter_dimension=1, tiled=True)
        )

    return step


def transposition(draw):
    kernels = [lambda x, axis: jnp.cumsum(x, axis), lambda x, axis: jnp.sort(x, axis), lambda x, _: -x]
    first, second = draw.choice(kernels), draw.choice(kernels)

    def step(x, _):
        turned = lax.all_to_all(small(first(x, 1)), "x", 1, 0, tiled=True)
        return small(lax.all_to_all(second(turned, 0), "x", 0, 1, tiled=True))

    return step


def layers(draw):
    reverse, adds_up, stacks, is_needed_at_once = (draw.random() < chance for chance in (0.5, 0.5, 0.8, 0.2))

    def step(x, w):
        def layer(state, shard):
            x, total = state
            x = small(x @ lax.all_gather(shard, "x", tiled=True))
            part = lax.psum_scatter(small(x.T @ x), "x", tiled=True)
            x = small(x + part[0]) if is_needed_at_once else x
            return (x, small(2 * total + part) if adds_up else total), (shard - part if stacks else shard)

        shards = small(w[:, : len(w[0]) // RANKS] + lax.axis_index("x"))
        (x, total), stacked = lax.scan(layer, (x, shards[0]), shards, reverse=reverse)
        return small(x + total.sum(0) + (stacked * jnp.arange(1, LAYERS + 1)[:, None, None]).sum((0, 1)))

    return step


def draw_step(draw, depth):
    step = draw.choice([stencil, stencil, gradients, tensor_parallel, transposition, layers])(draw)
    if depth == 0:
        return step
    inner, trips = draw_step(draw, depth - 1), draw.randint(2, 3)
    return draw.choice(
        [
            lambda x, w: step(inner(x, w), w),
            lambda x, w: small(step(x, w) + inner(-x, w)),
            lambda x, w: lax.fori_loop(0, trips, lambda _, x: step(inner(x, w), w), x),
            lambda x, w: lax.cond(w[0, 0, 0] > 0, step, inner, inner(x, w), w),
        ]
    )


def check(seed):
    draw, numbers = random.Random(seed), np.random.default_rng(seed)
    rows, columns = draw.choice([12, 40, 96]), draw.choice([20, 72, 128])
    step = draw_step(draw, draw.randint(0, 2))
    arguments = [
        numbers.integers(-2, 3, it).astype("f4") for it in [(RANKS * rows, columns), (LAYERS, columns, columns)]
    ]

    def on(platform):
        mesh, specs = jax.sharding.Mesh(jax.devices(platform), "x"), (jax.P("x"), jax.P())
        return jax.jit(jax.shard_map(step, mesh=mesh, in_specs=specs, out_specs=specs[0], check_vma=False))(*arguments)

    np.testing.assert_array_equal(on("iree_collectives"), on("cpu"), strict=True)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "iree_collectives,cpu")
    jax.config.update("jax_num_cpu_devices", RANKS)
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        print(seed, flush=True)
        check(seed)

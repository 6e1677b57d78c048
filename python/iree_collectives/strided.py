"""Collectives over strided groups of a mesh axis, for use inside `jax.shard_map`.

They follow PopXL's replica groupings. Each takes the axis's name, and a `Grouping` of its devices.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
from jax import lax

Reduction = Literal["sum", "mean"]
_Linear = Callable[[jax.Array], jax.Array]


@dataclass(frozen=True)
class Grouping:
    """Groups of `size` ranks that are `stride` apart. By default they are as large as the stride allows."""

    stride: int = 1
    size: int | None = None

    def groups(self, ranks: int) -> list[list[int]]:
        """The groups among `ranks`, which `stride * size` must divide."""
        stride, size = self.stride, ranks // max(self.stride, 1) if self.size is None else self.size
        if stride < 1 or size < 1 or ranks % (stride * size):
            raise ValueError(f"stride {stride} times size {size} does not divide the rank count, {ranks}")
        firsts = (block + offset for block in range(0, ranks, stride * size) for offset in range(stride))
        return [list(range(first, first + stride * size, stride)) for first in firsts]


EVERYONE = Grouping()


def all_reduce(x: jax.Array, axis: str, grouping: Grouping = EVERYONE, reduction: Reduction = "sum") -> jax.Array:
    """Reduces within each group. The gradient is reduced in the same way."""
    reduce = _reducer(axis, grouping, reduction)
    return _with_gradient(reduce, reduce, _varying(x, axis))


def all_reduce_identical_inputs(
    x: jax.Array, axis: str, grouping: Grouping = EVERYONE, reduction: Reduction = "sum"
) -> jax.Array:
    """The identity, for a value that the group already shares. Only its gradient is reduced."""
    return _with_gradient(_identity, _reducer(axis, grouping, reduction), _varying(x, axis))


def all_reduce_identical_grad_inputs(
    x: jax.Array, axis: str, grouping: Grouping = EVERYONE, reduction: Reduction = "sum"
) -> jax.Array:
    """Reduces within each group. The gradient, which the group already shares, passes unchanged."""
    return _with_gradient(_reducer(axis, grouping, reduction), _identity, _varying(x, axis))


def reduce_scatter(x: jax.Array, axis: str, grouping: Grouping = EVERYONE, reduction: Reduction = "sum") -> jax.Array:
    """Flattens `x`, and gives each member `ceil(x.size / size)` elements of the reduction, padded with zeros."""
    groups = grouping.groups(lax.axis_size(axis))
    size, finish = len(groups[0]), _finisher(reduction, len(groups[0]))
    padded = jnp.pad(_varying(x, axis).ravel(), (0, -x.size % size))
    return finish(padded if size == 1 else lax.psum_scatter(padded, axis, axis_index_groups=groups, tiled=True))


def all_gather(
    x: jax.Array, axis: str, grouping: Grouping = EVERYONE, shape: tuple[int, ...] | None = None
) -> jax.Array:
    """Joins the members' flattened arrays. With `shape`, drops `reduce_scatter`'s padding and restores that shape."""
    groups, flat = grouping.groups(lax.axis_size(axis)), _varying(x, axis).ravel()
    size = len(groups[0])
    gathered = flat if size == 1 else lax.all_gather(flat, axis, axis_index_groups=groups, tiled=True)
    if shape is None:
        return gathered
    if -(-math.prod(shape) // size) != x.size:
        raise ValueError(f"{size} shards of {x.size} elements do not come from shape {shape}")
    return gathered[: math.prod(shape)].reshape(shape)


def _identity(x: jax.Array) -> jax.Array:
    return x


def _varying(x: jax.Array, axis: str) -> jax.Array:
    """Groups differ from each other, which `check_vma` has to be told."""
    x = jnp.asarray(x)
    return x if axis in jax.typeof(x).manual_axis_type.varying else lax.pcast(x, axis, to="varying")


def _finisher(reduction: Reduction, size: int) -> _Linear:
    if reduction not in ("sum", "mean"):
        raise ValueError(f"unknown reduction {reduction!r}; choose 'sum' or 'mean'")
    return _identity if reduction == "sum" else lambda total: total / size


def _reducer(axis: str, grouping: Grouping, reduction: Reduction) -> _Linear:
    groups = grouping.groups(lax.axis_size(axis))
    finish = _finisher(reduction, len(groups[0]))

    def total(x: jax.Array) -> jax.Array:
        if len(groups[0]) == 1:
            return x
        if len(groups) == 1:
            return _varying(lax.psum(x, axis), axis)
        if axis in jax.typeof(x).manual_axis_type.varying:
            # Under `check_vma`, JAX has no psum over groups. This moves the same bytes, and gives the same bits.
            return all_gather(reduce_scatter(x, axis, grouping), axis, grouping, x.shape)
        summed: jax.Array = lax.psum(x, axis, axis_index_groups=groups)
        return summed

    return lambda x: finish(total(x))


def _with_gradient(forward: _Linear, backward: _Linear, x: jax.Array) -> jax.Array:
    function = jax.custom_vjp(forward)
    function.defvjp(lambda x: (forward(x), None), lambda _, gradient: (backward(gradient),))
    return function(x)

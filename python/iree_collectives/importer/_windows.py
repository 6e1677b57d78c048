"""Keeps whole the axes along which XLA's partitioner cannot be trusted to slide a window.

It is right where a shard needs only a halo from its neighbours. With negative padding, a dilated array, or a window
that is longer than a shard, it may abort or take other elements, and so may the gradient of any pooling. It
also pads with the initial value, which the unsharded op does not fold in again.
"""

import re
from typing import Any

import numpy as np

from ._constraints import Constraints
from ._jaxlib import Ops, definition

_IDEMPOTENT = ("stablehlo.minimum", "stablehlo.maximum", "stablehlo.and", "stablehlo.or")
_KEEP_THEIR_VALUE = ("stablehlo.broadcast_in_dim", "stablehlo.convert", "stablehlo.optimization_barrier")
_CONSTANTS = ("stablehlo.constant", "sdy.constant")
_ZERO = re.compile(r"dense<[-0.e+,()]+>")


def keep_hard_windows_whole(ops: Ops, constraints: Constraints, partitions: int) -> None:
    for op in ops.named("stablehlo.reduce_window"):
        lengths, names = op.operands[0].type.shape, ("base_dilations", "window_dilations")
        window = list(op.attributes["window_dimensions"])
        axes = _hard_axes(op, lengths, window, names, partitions)
        if not _can_pad_with_initial_value(op):
            axes = sorted({*axes, *_sliding_axes(op, window)})
        if axes:
            for position in range(len(op.results)):
                constraints.keep_operand_whole(op, position, axes)
            constraints.keep_results_whole(op, axes)
    for op in ops.named("stablehlo.select_and_scatter"):
        if axes := _sliding_axes(op, list(op.attributes["window_dimensions"])):
            for position in (0, 1):
                constraints.keep_operand_whole(op, position, axes)
            constraints.keep_results_whole(op, axes)
    for op in ops.named("stablehlo.convolution"):
        image, kernel, result = spatial_axes(op)
        lengths, window = ([op.operands[at].type.shape[it] for it in axes] for at, axes in enumerate((image, kernel)))
        if hard := _hard_axes(op, lengths, window, ("lhs_dilation", "rhs_dilation"), partitions):
            constraints.keep_operand_whole(op, 0, [image[it] for it in hard])
            constraints.keep_operand_whole(op, 1, [kernel[it] for it in hard])
            constraints.keep_results_whole(op, [result[it] for it in hard])


def spatial_axes(convolution: Any) -> list[list[int]]:
    """Of the image, the kernel and the result."""
    layouts = [it.split("]")[0].split(", ") for it in str(convolution.attributes["dimension_numbers"]).split("[")[1:]]
    return [[layout.index(str(number)) for number in range(len(layout) - 2)] for layout in layouts]


def _can_pad_with_initial_value(window: Any) -> bool:
    if not _padding(window, window.operands[0].type.rank).any():
        return True
    ops, start = [op.operation.name for op in window.regions[0].blocks[0].operations], window.operands[-1]
    while (source := definition(start)) and source.name in _KEEP_THEIR_VALUE:
        start = source.operands[start.result_number]
    if ops == ["stablehlo.add", "stablehlo.return"]:
        # jaxlib cannot read the attribute of a complex constant.
        return bool(source and source.name in _CONSTANTS and _ZERO.search(source.get_asm(use_local_scope=True)))
    return len(ops) == 2 and ops[0] in _IDEMPOTENT


def _hard_axes(op: Any, lengths: list[int], window: list[int], dilations: tuple[str, str], parts: int) -> list[int]:
    """Nothing says yet how an axis is cut, so this takes the worst: into all the `parts`."""
    of_array, of_window = (_numbers(op, name, len(window)) for name in dilations)
    strides, padding = _numbers(op, "window_strides", len(window)), _padding(op, len(window))
    extents = (np.array(window, int) - 1) * of_window + 1
    is_easy = (of_array == 1) & (np.maximum(extents, strides) * parts <= lengths)
    is_easy &= ((padding >= 0) & (padding < extents[:, None])).all(axis=1)
    sliding = {*_sliding_axes(op, window), *np.flatnonzero(of_array != 1).tolist()}
    return [axis for axis in sorted(sliding) if not is_easy[axis]]


def _sliding_axes(op: Any, window: list[int]) -> list[int]:
    strides, padding = _numbers(op, "window_strides", len(window)), _padding(op, len(window))
    return [axis for axis, length in enumerate(window) if length != 1 or strides[axis] != 1 or padding[axis].any()]


def _numbers(op: Any, name: str, count: int) -> Any:
    return np.array(list(op.attributes[name]) if name in op.attributes else [1] * count, int)


def _padding(op: Any, count: int) -> Any:
    return np.array(op.attributes["padding"]) if count and "padding" in op.attributes else np.zeros((count, 2), int)

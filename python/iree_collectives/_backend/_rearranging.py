"""Evaluates with NumPy the eager ops that only move elements. They are half of a notebook's, and need no compile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..importer._entry import entry_of
from ..importer._jaxlib import body_of

# An op's name, the numbers of the values that it takes, its result's shape, and its attributes' numbers.
Step = tuple[str, list[int], list[int], list[list[int]]]
# The steps, and the numbers of the values that are returned. The arguments come first, and then each step's result.
Plan = tuple[list[Step], list[int]]


def _broadcast(shape: Sequence[int], axes: Sequence[int], array: Any) -> Any:
    lengths = dict(zip(axes, array.shape, strict=True))
    in_order = array.transpose(sorted(range(len(axes)), key=axes.__getitem__))
    return np.broadcast_to(in_order.reshape([lengths.get(axis, 1) for axis in range(len(shape))]), shape)


def _dynamic_slice(shape: Sequence[int], array: Any, *starts: Any) -> Any:
    firsts = (min(max(int(it), 0), whole - part) for it, whole, part in zip(starts, array.shape, shape, strict=True))
    return array[(*(slice(first, first + part) for first, part in zip(firsts, shape, strict=True)), ...)]


# Each with the attributes that it takes, between the result's shape and the operands.
_OPS: dict[str, tuple[Sequence[str], Callable[..., Any]]] = {
    "stablehlo.broadcast_in_dim": (["broadcast_dimensions"], _broadcast),
    "stablehlo.convert": ([], lambda _, array: array),
    "stablehlo.dynamic_slice": ([], _dynamic_slice),
    "stablehlo.reshape": ([], lambda shape, array: array.reshape(shape)),
    "stablehlo.slice": (
        ["start_indices", "limit_indices", "strides"],
        lambda _, starts, limits, strides, array: array[(*map(slice, starts, limits, strides), ...)],
    ),
    "stablehlo.transpose": (["permutation"], lambda _, order, array: array.transpose(order)),
}


def plan_of(module: Any) -> Plan | None:
    """`None` if it does anything else."""
    body, steps = body_of(entry_of(module)), []
    numbers = {value: number for number, value in enumerate(body.arguments)}
    *ops, returned = (view.operation for view in body.operations)
    for op in ops:
        if op.name not in _OPS or op.result.type.element_type != op.operands[0].type.element_type:
            return None
        attributes = [list(op.attributes[name]) for name in _OPS[op.name][0]]
        steps.append((op.name, [numbers[it] for it in op.operands], list(op.result.type.shape), attributes))
        numbers[op.result] = len(numbers)
    return steps, [numbers[it] for it in returned.operands]


def evaluate(plan: Plan, arguments: Sequence[Any]) -> list[Any]:
    steps, returned = plan
    values = list(arguments)
    for name, operands, shape, attributes in steps:
        values.append(_OPS[name][1](shape, *attributes, *(values[number] for number in operands)))
    return [values[number] for number in returned]

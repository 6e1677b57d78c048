"""Rewrites what XLA's partitioner would get wrong. This has to come before it, so it cannot be the plugin's."""

import functools
import json
import math
import re
from typing import Any

import numpy as np

from ._jaxlib import Ops, definition, ir, mesh_of, stablehlo

_BARRIER = "stablehlo.optimization_barrier"
_NEVER_UNREDUCED = {
    f"stablehlo.{it}" for it in ("scatter", "gather", "convolution", "reduce_window", "select_and_scatter")
}


def avoid_partitioner_faults(ops: Ops) -> None:
    for op in ops.named("stablehlo.dynamic_update_slice"):
        _clamp_starts(op)
    for op in _left_to_the_partitioner(ops, "stablehlo.fft"):
        _transform_by_inverse(op)
    for op in ops.named("stablehlo.pad"):
        constraint, whole = _unreduced_constraint_on(op), _crop_after(op)
        # A value that is not marked as `unreduced` is taken for the whole sum.
        if constraint is None:
            _pair_with_fill(whole)
        elif whole is not op:
            _constrain_like(constraint, whole.result)
    for op in ops.named("stablehlo.reduce_window", "stablehlo.select_and_scatter"):
        _pair_with_fill(op)
    for op in ops.named("stablehlo.gather", "stablehlo.scatter"):
        _widen_indices(op)
    for op in ops.named("stablehlo.slice"):
        _tighten(op)
    for op in ops.named("sdy.sharding_constraint"):
        _reduce_first(op)


def _left_to_the_partitioner(ops: Ops, name: str) -> list[Any]:
    """The ops of that name, less those that only a `shard_map` over all axes reaches."""
    if not ops.named(name):
        return []
    axes = {json.dumps(axis) for mesh in ops.named("sdy.mesh") for axis, _ in mesh_of(mesh)[0]}

    def is_reached(op: Any) -> bool:
        while op.name != "func.func":
            if op.name == "sdy.manual_computation" and all(it in str(op.attributes["manual_axes"]) for it in axes):
                return False
            op = op.parent
        return is_called(op.attributes["sym_name"].value)

    @functools.cache
    def is_called(function: str) -> bool:
        calls = [it for it in ops.named("func.call") if it.attributes["callee"].value == function]
        return not calls or any(map(is_reached, calls))

    return list(filter(is_reached, ops.named(name)))


def _unreduced_constraint_on(op: Any) -> Any:
    constraints = (use.owner for use in op.result.uses if use.owner.name == "sdy.sharding_constraint")
    return next((it for it in constraints if "unreduced=" in str(it.attributes["sharding"])), None)


def _constrain_like(model: Any, value: Any) -> None:
    """`value` has one use."""
    [use] = value.uses
    user, position = use.owner, use.operand_number
    with ir.InsertionPoint(user):
        constraint = model.operation.clone()
    constraint.operands[0] = value
    constraint.result.set_type(value.type)
    user.operands[position] = constraint.result


def _reduce_first(constraint: Any) -> None:
    """It can leave a product or a sum `unreduced`, but may add up the wrong parts of other ops that combine shards."""
    if (source := definition(constraint.operands[0])) and source.name in _NEVER_UNREDUCED:
        reduced, count = re.subn(r", unreduced=\w*\{.*?\}", "", str(constraint.attributes["sharding"]))
        if count:
            with ir.InsertionPoint(constraint):
                first = constraint.clone()
            first.attributes["sharding"] = ir.Attribute.parse(reduced)
            constraint.operands[0] = first.result


def _tighten(op: Any) -> None:
    """Where a slice's last stride reaches past its limit, shards may take the wrong elements."""
    if op.result.type.has_static_shape:
        starts, strides = (np.array(list(op.attributes[it]), int) for it in ("start_indices", "strides"))
        lengths = np.array(op.result.type.shape, int)
        strides = np.where(lengths > 1, strides, 1)
        op.attributes["strides"] = ir.DenseI64ArrayAttr.get(strides.tolist())
        op.attributes["limit_indices"] = ir.DenseI64ArrayAttr.get((starts + (lengths - 1) * strides + 1).tolist())


def _widen_indices(op: Any) -> None:
    """It aborts on indices of fewer than 32 bits."""
    position = len(op.results)
    indices = op.operands[position]
    if indices.type.element_type.width < 32:
        wide = ir.RankedTensorType.get(indices.type.shape, ir.IntegerType.get_signless(32))
        with ir.InsertionPoint(op), op.location:
            op.operands[position] = stablehlo("convert", wide, indices)


def _crop_after(pad: Any) -> Any:
    """It aborts on interior padding with a negative start. Gives the `pad` that is left."""
    low, interior = (np.array(list(pad.attributes[it]), int) for it in ("edge_padding_low", "interior_padding"))
    cropped, result = np.where(interior > 0, np.maximum(-low, 0), 0), pad.result.type
    if not (cropped.any() and result.has_static_shape):
        return pad
    numbers = {"start_indices": cropped, "limit_indices": cropped + result.shape, "strides": np.ones_like(low)}
    bounds: dict[str, Any] = {name: ir.DenseI64ArrayAttr.get(values.tolist()) for name, values in numbers.items()}
    with ir.InsertionPoint(pad), pad.location:
        whole = pad.operation.clone()
        whole.attributes["edge_padding_low"] = ir.DenseI64ArrayAttr.get((low + cropped).tolist())
        whole.result.set_type(ir.RankedTensorType.get(numbers["limit_indices"].tolist(), result.element_type))
        crop = ir.Operation.create("stablehlo.slice", [result], [whole.result], bounds)
    pad.result.replace_all_uses_with(crop.result)
    return whole


def _pair_with_fill(op: Any) -> None:
    """It remembers how it has padded an array but not with what, so a second padding gets the first one's value.

    A barrier on the array and its fill makes it another array. `remove_pairings` takes that out again.
    """
    count, first_fill = len(op.results), len(op.operands) - len(op.results)
    for index in range(count):
        pair = [op.operands[index], op.operands[first_fill + index]]
        with ir.InsertionPoint(op), op.location:
            barrier = ir.Operation.create(_BARRIER, [it.type for it in pair], pair)
        op.operands[index], op.operands[first_fill + index] = barrier.results


def remove_pairings(ops: Ops) -> None:
    """A program's own barrier of this form goes too, which changes no result."""
    for op in ops.named(_BARRIER):
        if len(op.operands) == 2 and getattr(op.operands[1].type, "rank", None) == 0:
            for result, operand in zip(op.results, op.operands, strict=True):
                result.replace_all_uses_with(operand)
            op.erase()


def _transform_by_inverse(op: Any) -> None:
    """Its way to spread a forward FFT of three axes or more aborts on some lengths, and breaks on complex128."""
    whole, lengths = op.result.type, list(op.attributes["fft_length"])
    if "fft_type FFT" not in str(op.attributes["fft_type"]) or whole.rank < 3 or not whole.has_static_shape:
        return
    part = ir.RankedTensorType.get(whole.shape, whole.element_type.element_type)

    def swapped(value: Any, scale: int) -> Any:
        number = ir.DenseElementsAttr.get_splat(part, ir.FloatAttr.get(part.element_type, scale))
        factor = stablehlo("constant", part, value=number)
        return stablehlo(
            "complex",
            whole,
            *(stablehlo("multiply", part, stablehlo(it, part, value), factor) for it in ("imag", "real")),
        )

    with ir.InsertionPoint(op), op.location:
        kind = ir.Attribute.parse("#stablehlo<fft_type IFFT>")
        inverse = stablehlo(
            "fft", whole, swapped(op.operands[0], 1), fft_type=kind, fft_length=op.attributes["fft_length"]
        )
        op.result.replace_all_uses_with(swapped(inverse, math.prod(lengths)))


def _clamp_starts(op: Any) -> None:
    """Each shard checks whether the update falls in it before the start is clamped, so none may take it."""
    array, update, *starts = op.operands
    if not (array.type.has_static_shape and update.type.has_static_shape):
        return
    for axis, start in enumerate(starts):
        element = start.type.element_type
        last = min(
            array.type.shape[axis] - update.type.shape[axis], 2 ** (element.width - (not element.is_unsigned)) - 1
        )
        with ir.InsertionPoint(op), op.location:
            op.operands[2 + axis] = _clamped(start, last)


def _clamped(start: Any, last: int) -> Any:
    def constant(number: int) -> Any:
        value = ir.DenseElementsAttr.get_splat(start.type, ir.IntegerAttr.get(start.type.element_type, number))
        return stablehlo("constant", start.type, value=value)

    # The partitioner moves less data where it can see that a start is constant.
    if last == 0:
        return constant(0)
    if (source := definition(start)) and source.name == "stablehlo.constant":
        return constant(int(np.clip(np.array(source.attributes["value"]), 0, last)))
    return stablehlo("clamp", start.type, constant(0), start, constant(last))

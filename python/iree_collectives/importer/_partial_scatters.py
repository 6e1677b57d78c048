"""Partitions a scatter whose sum is left `unreduced`, such as a histogram or a lookup's gradient.

XLA gets that right only where the updates happen to be cut along just the unreduced axes. So they are cut that way
here, and each rank adds up its own, as in a `shard_map`.
"""

import json
import math
import re
from typing import Any

from .. import _jax_internals
from ._jaxlib import Ops, body_of, definition, ir, mesh_of

_MANUAL = "sdy.manual_computation"
# The mesh and the axes of a sum of whole arrays.
_PARTS = re.compile(r"#sdy\.sharding<@(\w+), \[(?:\{\}(?:, )?)*\], unreduced=\{(.*?)\}>")
_ZERO = re.compile(r"dense<\(?(0(\.0+e\+00)?,?)+\)?>")
_KEEP_ZEROS = ("sdy.sharding_constraint", "stablehlo.broadcast_in_dim")


def scatter_in_parts(ops: Ops) -> None:
    """It leaves the scatters that it cannot take. Those that it takes stay the same ops, on one rank's operands."""
    # A function may be called from a `shard_map`, where some of the axes are taken.
    if ops.named(_MANUAL):
        return
    meshes = {op.attributes["sym_name"].value: dict(mesh_of(op)[0]) for op in ops.named("sdy.mesh")}
    for scatter in ops.named("stablehlo.scatter"):
        users = [use.owner for use in scatter.results[0].uses]
        if len(users) != 1 or users[0].name != "sdy.sharding_constraint":
            continue
        parts = _PARTS.fullmatch(str(users[0].attributes["sharding"]))
        if parts and _adds_rows_to_zeros(scatter):
            mesh, axes = meshes[parts[1]], re.findall('"(.*?)"', parts[2])
            count = math.prod(mesh[axis] for axis in axes)
            if scatter.operands[1].type.shape[0] % count == 0:
                _move_to_ranks(scatter, parts, list(mesh), count)


def _adds_rows_to_zeros(scatter: Any) -> bool:
    """A row is an entry of the first axis of both the indices and the updates."""
    if [it.name for it in body_of(scatter).operations] != ["stablehlo.add", "stablehlo.return"]:
        return False
    numbers = _jax_internals.ScatterNumbers(scatter.attributes["scatter_dimension_numbers"])
    has_rows = numbers.index_vector_dim > 0 and 0 not in numbers.update_window_dims and not numbers.input_batching_dims
    return has_rows and all(it.type.has_static_shape for it in scatter.operands) and _is_zero(scatter.operands[0])


def _is_zero(value: Any) -> bool:
    maker = definition(value)
    if maker and maker.name in _KEEP_ZEROS:
        return _is_zero(maker.operands[0])
    return bool(maker and maker.name == "stablehlo.constant" and _ZERO.match(str(maker.attributes["value"])))


def _move_to_ranks(scatter: Any, parts: re.Match[str], all_axes: list[str], count: int) -> None:
    zeros, *rows = scatter.operands
    cuts = [["{}"] * zeros.type.rank, *([f"{{{parts[2]}}}"] + ["{}"] * (it.type.rank - 1) for it in rows)]
    operands = ", ".join(f"<@{parts[1]}, [{', '.join(it)}]>" for it in cuts)
    texts = {
        "in_shardings": f"#sdy.sharding_per_value<[{operands}]>",
        "out_shardings": f"#sdy.sharding_per_value<[{parts[0].removeprefix('#sdy.sharding')}]>",
        "manual_axes": f"#sdy<manual_axes{{{', '.join(map(json.dumps, all_axes))}}}>",
    }
    attributes = {name: ir.Attribute.parse(text) for name, text in texts.items()}
    shares = [
        ir.RankedTensorType.get([it.type.shape[0] // count, *it.type.shape[1:]], it.type.element_type) for it in rows
    ]
    with ir.InsertionPoint(scatter), scatter.location:
        manual = ir.Operation.create(_MANUAL, [zeros.type], [zeros, *rows], attributes, regions=1)
        body = manual.regions[0].blocks.append(zeros.type, *shares)
        scatter.result.replace_all_uses_with(manual.result)
        body.append(scatter)
        for position, argument in enumerate(body.arguments):
            scatter.operands[position] = argument
        with ir.InsertionPoint(body):
            ir.Operation.create("sdy.return", [], [scatter.result])

"""Shardings that XLA's partitioner mishandles. They show only once XLA has propagated the user's own."""

from typing import Any

from ._jaxlib import Ops, ir
from ._shardings import parse_shardings, tile_counts

AT_RISK = ("stablehlo.convolution", "stablehlo.scatter")
_SHARDING = "mhlo.sharding"


def replicate_risky_operands(ops: Ops) -> bool:
    """Every op has a sharding. Says whether the module has been changed, and must be partitioned again."""
    risky = [(op, position) for op in ops.named(*AT_RISK) for position in _risky_positions(op)]
    for op, position in risky:
        operand = op.operands[position]
        texts = {"call_target_name": "Sharding", _SHARDING: "{replicated}"}
        attributes: dict[str, Any] = {name: ir.StringAttr.get(text) for name, text in texts.items()}
        with ir.InsertionPoint(op), op.location:
            whole = ir.Operation.create("stablehlo.custom_call", [operand.type], [operand], attributes)
        op.operands[position] = whole.result
    for op in ops.named("stablehlo.while"):
        # The way back to HLO drops what a loop only passes on, and not its sharding. XLA finds the rest again.
        if risky and _SHARDING in op.attributes:
            del op.attributes[_SHARDING]
    return bool(risky)


def _risky_positions(op: Any) -> list[int]:
    tiles = [_tiles(operand) for operand in op.operands]
    if op.name == "stablehlo.scatter":
        # It scatters the padding of indices or updates that do not divide evenly.
        listed = range(len(op.results), len(op.operands))
        lengths = [pair for at in listed for pair in zip(op.operands[at].type.shape, tiles[at], strict=True)]
        return list(listed) if any(length % count for length, count in lengths) else []
    # Where an image is cut along a spatial axis and its kernel is cut too, it may sum some products twice.
    axes = str(op.attributes["dimension_numbers"]).split("[")[1].split("]")[0].split(", ")
    is_cut_spatially = any(axis.isdigit() and count > 1 for axis, count in zip(axes, tiles[0], strict=True))
    return [1] if is_cut_spatially and max(tiles[1]) > 1 else []


def _tiles(value: Any) -> list[int]:
    """How many parts each axis is cut into."""
    attributes: Any
    if isinstance(value, ir.OpResult):
        attributes, index = value.owner.attributes, value.result_number
    elif "arg_attrs" in value.owner.owner.attributes:
        attributes, index = value.owner.owner.attributes["arg_attrs"][value.arg_number], 0
    else:
        # A loop's argument is sharded as its result.
        attributes, index = value.owner.owner.attributes, value.arg_number
    shardings = parse_shardings(attributes[_SHARDING].value) if _SHARDING in attributes else []
    return tile_counts(shardings[index], value.type.rank) if index < len(shardings) else [1] * value.type.rank

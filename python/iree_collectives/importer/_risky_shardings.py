"""Shardings that XLA's partitioner mishandles. They show only once XLA has propagated the user's own."""

from typing import Any

from ._constraints import Constraints
from ._jaxlib import Ops, ir
from ._shardings import parse_shardings, tile_counts
from ._windows import spatial_axes

_AT_RISK = ("stablehlo.convolution", "stablehlo.scatter")
_SHARDING = "mhlo.sharding"
# XLA keeps these on an op through its passes.
_TAGS, _NUMBER = "mhlo.frontend_attributes", "collectives_number"


class Risks:
    """Numbers the ops that are at risk, so as to know them again in what XLA has propagated."""

    def __init__(self, ops: Ops) -> None:
        self.ops = ops.named(*_AT_RISK)
        self._mended: set[tuple[int, int]] = set()
        for number, op in enumerate(self.ops):
            tags = {it.name: it.attr for it in op.attributes[_TAGS]} if _TAGS in op.attributes else {}
            op.attributes[_TAGS] = ir.DictAttr.get(tags | {_NUMBER: ir.StringAttr.get(str(number))})

    def mend(self, propagated: Ops, constraints: Constraints) -> bool:
        """Keeps risky operands whole in the original. Says whether there were any, so it must be partitioned again."""
        tagged = [
            op for op in propagated.named(*_AT_RISK) if _TAGS in op.attributes and _NUMBER in op.attributes[_TAGS]
        ]
        risky = {(int(op.attributes[_TAGS][_NUMBER].value), at) for op in tagged for at in _risky_positions(op)}
        risky -= self._mended
        for number, position in sorted(risky):
            op = self.ops[number]
            constraints.keep_operand_whole(op, position, range(op.operands[position].type.rank))
        self._mended |= risky
        return bool(risky)


def _risky_positions(op: Any) -> list[int]:
    tiles = [_tiles(operand) for operand in op.operands]
    if op.name == "stablehlo.scatter":
        # It scatters the padding of indices or updates that do not divide evenly.
        listed = range(len(op.results), len(op.operands))
        lengths = [pair for at in listed for pair in zip(op.operands[at].type.shape, tiles[at], strict=True)]
        return list(listed) if any(length % count for length, count in lengths) else []
    # Where an image is cut along a spatial axis and its kernel is cut too, it may sum some products twice.
    is_cut_spatially = any(tiles[0][axis] > 1 for axis in spatial_axes(op)[0])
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

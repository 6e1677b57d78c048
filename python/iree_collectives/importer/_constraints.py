"""Forbids the partitioner to cut chosen axes of a value, and leaves the others to it."""

from collections.abc import Collection
from typing import Any

from ._jaxlib import Ops, body_of, ir

_MESH = "collectives_no_axes"


class Constraints:
    """Spelled for Shardy, or for its forerunner GSPMD, whichever the module is for."""

    def __init__(self, module: Any, ops: Ops) -> None:
        targets = ops.call_targets()
        self.uses_shardy = any(name.startswith(("sdy.", "xla.sdy.")) for name in [*ops.by_name, *targets])
        # GSPMD has no regions to say which values are one rank's, and those must have no constraint.
        self.are_possible = self.uses_shardy or "SPMDFullToShardShape" not in targets
        self._module, self._has_mesh = module, False

    def keep_operand_whole(self, op: Any, position: int, axes: Collection[int]) -> None:
        with ir.InsertionPoint(op), op.location:
            op.operands[position] = self._constrained(op.operands[position], axes).result

    def keep_results_whole(self, op: Any, axes: Collection[int]) -> None:
        for result in op.results:
            with ir.InsertionPoint.after(op), op.location:
                constraint = self._constrained(result, axes)
            result.replace_all_uses_except(constraint.result, constraint)

    def _constrained(self, value: Any, axes: Collection[int]) -> Any:
        every = range(value.type.rank)
        if not self.uses_shardy:
            others = ",".join(str(axis) for axis in every if axis not in axes)
            texts = {"call_target_name": "Sharding", "mhlo.sharding": "{replicated}"}
            texts |= {"backend_config": f"unspecified_dims=[{others}]"} if others else {}
            attributes = {name: ir.StringAttr.get(text) for name, text in texts.items()}
            return ir.Operation.create("stablehlo.custom_call", [value.type], [value], attributes).operation
        if not self._has_mesh:
            with ir.InsertionPoint.at_block_begin(body_of(self._module)):
                mesh = {"sym_name": ir.StringAttr.get(_MESH), "mesh": ir.Attribute.parse("#sdy.mesh<[]>")}
                ir.Operation.create("sdy.mesh", attributes=mesh)
            self._has_mesh = True
        listed = ", ".join("{}" if axis in axes else "{?}" for axis in every)
        sharding = ir.Attribute.parse(f"#sdy.sharding<@{_MESH}, [{listed}]>")
        return ir.Operation.create("sdy.sharding_constraint", [value.type], [value], {"sharding": sharding}).operation

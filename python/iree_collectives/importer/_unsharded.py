"""Programs in which nothing is cut into parts. Every rank runs the whole of one, so it needs no partitioner."""

import re
from typing import Any

from ._entry import port_attributes, port_types
from ._jaxlib import Ops, call_target, ir
from ._shardings import OF_ARGUMENTS, OF_RESULTS

PORT_SHARDINGS = ("mhlo.sharding", "sdy.sharding")

_CONSTRAINTS = ("sdy.sharding_constraint", "sdy.reshard")
_FOR_THE_PARTITIONER = ("SPMD", "xla.sdy.", "CustomSPMDPartitioning", "InspectSharding")
_BETWEEN_RANKS = re.compile(r"stablehlo\.(all_|collective_|reduce_scatter|(replica|partition)_id|send|recv|\w+feed)")
# Shardy's with no axis named, or XLA's.
_WHOLE = re.compile(r'#sdy\.sharding<@(?!maximal)\w+, \[[{}?, ]*\]>|"\{replicated\}"')


def has_shardings(module: Any, ops: Ops) -> bool:
    return (
        bool(_annotations(module, ops))
        or any(name.startswith("sdy.") and name != "sdy.mesh" for name in ops.by_name)
        or any(target.startswith(_FOR_THE_PARTITIONER) for target in ops.call_targets())
    )


def is_manual(ops: Ops) -> bool:
    """Whether any of an unpartitioned module is written for one rank, or is for the partitioner to interpret."""
    others = ops.by_name.keys() - {"sdy.mesh", *_CONSTRAINTS}
    return any(name.startswith("sdy.") or _BETWEEN_RANKS.match(name) for name in others) or any(
        target.startswith(_FOR_THE_PARTITIONER) for target in ops.call_targets()
    )


def is_unsharded(module: Any, ops: Ops, partitions: int) -> bool:
    if is_manual(ops):
        return False
    # A callback, say, must run on one rank alone. So must `rng`, which gives each rank other numbers.
    calls = ops.named("stablehlo.custom_call")
    has_effects = any("has_side_effect" in op.attributes and op.attributes["has_side_effect"].value for op in calls)
    has_effects |= bool(ops.named("stablehlo.rng"))
    placed = [op.attributes[key] for op in calls for key in PORT_SHARDINGS if key in op.attributes]
    annotations = {*_annotations(module, ops), *placed}
    return partitions == 1 or (not has_effects and all(_WHOLE.fullmatch(str(it)) for it in annotations))


def remove_constraints(ops: Ops) -> None:
    for op in ops.named(*_CONSTRAINTS) + _sharding_calls(ops):
        op.result.replace_all_uses_with(op.operands[0])
        op.erase()


def note_as_replicated(module: Any) -> None:
    """As the partitioner would."""
    whole, (arguments, results) = "{replicated}", port_types(module)
    module.attributes[OF_ARGUMENTS] = ir.ArrayAttr.get([ir.StringAttr.get(whole)] * len(arguments))
    all_results = "{" + ", ".join([whole] * len(results)) + "}" if len(results) > 1 else whole
    module.attributes[OF_RESULTS] = ir.StringAttr.get(all_results)


def _sharding_calls(ops: Ops) -> list[Any]:
    return [op for op in ops.named("stablehlo.custom_call") if call_target(op) == "Sharding"]


def _annotations(module: Any, ops: Ops) -> list[Any]:
    holders = [port for ports in port_attributes(module) for port in ports]
    holders += [op.attributes for op in _sharding_calls(ops)]
    given = [holder[key] for holder in holders for key in PORT_SHARDINGS if key in holder]
    return given + [op.attributes["sharding"] for op in ops.named(*_CONSTRAINTS)]

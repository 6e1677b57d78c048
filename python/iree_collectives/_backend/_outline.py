"""A module with the same ports and no work in it. jaxlib prints, parses and converts a program several times over."""

from typing import Any

from ..importer._entry import entry_of, port_types
from ..importer._jaxlib import body_of, ir


def outline_of(module: Any) -> Any:
    """Gives an `ir.Module`."""
    outline, (arguments, results) = ir.Module.create(), port_types(module)
    for name in module.attributes:
        outline.operation.attributes[name] = module.attributes[name]
    entry = entry_of(module)
    with ir.InsertionPoint(outline.body):
        for op in body_of(module).operations:
            if op.operation.name == "sdy.mesh":
                op.operation.clone()
        function = ir.Operation.create(
            "func.func", attributes={it: entry.attributes[it] for it in entry.attributes}, regions=1
        )
    body = function.regions[0].blocks.append(*arguments)
    with ir.InsertionPoint(body):
        work = {"call_target_name": ir.StringAttr.get("iree_collectives")}
        call = ir.Operation.create("stablehlo.custom_call", results, list(body.arguments), work)
        ir.Operation.create("func.return", [], list(call.results))
    return outline

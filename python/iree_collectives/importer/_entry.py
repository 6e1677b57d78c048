"""A module's `main`, and its ports: the arguments and the results."""

from typing import Any

from .._native import Error
from ._jaxlib import body_of, ir


def entry_of(module: Any) -> Any:
    for op in body_of(module).operations:
        if op.operation.name == "func.func" and op.attributes["sym_name"].value == "main":
            return op.operation
    raise Error("it has no function called main")


def port_types(module: Any) -> tuple[list[Any], list[Any]]:
    signature = ir.FunctionType(entry_of(module).attributes["function_type"].value)
    return list(signature.inputs), list(signature.results)


def port_attributes(module: Any) -> tuple[list[Any], list[Any]]:
    """A dictionary for each argument, and for each result."""
    attributes = entry_of(module).attributes
    arguments, results = (
        list(attributes[name]) if name in attributes else [ir.DictAttr.get({})] * len(types)
        for name, types in zip(("arg_attrs", "res_attrs"), port_types(module), strict=True)
    )
    return arguments, results

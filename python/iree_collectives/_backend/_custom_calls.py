"""The parts of a `stablehlo.custom_call`, as JAX writes it or as XLA's partitioner leaves it."""

from collections.abc import Iterable
from typing import Any

from .. import _jax_internals
from ..importer._jaxlib import integer, ir
from ._ports import port_of


def settings_of(call: Any) -> Any:
    """A dictionary, if the call is of the typed interface."""
    return next(
        (call.attributes[it] for it in ("mhlo.backend_config", "backend_config") if it in call.attributes), None
    )


def aliases_of(call: Any) -> list[tuple[int, int]]:
    """Each is an operand and the result that has its memory."""
    listed = call.attributes["output_operand_aliases"] if "output_operand_aliases" in call.attributes else []
    return [(it.operand_index, (it.output_tuple_indices or [0])[0]) for it in map(_jax_internals.AliasAttr, listed)]


def operand_types(call: Any) -> list[Any]:
    return [operand.type for operand in call.operands]


def result_types(call: Any) -> list[Any]:
    """XLA gives several results, or none, as one tuple."""
    types = list(call.results.types)
    is_packed = len(types) == 1 and isinstance(types[0], ir.TupleType)
    return [types[0].get_type(index) for index in range(types[0].num_types)] if is_packed else types


def results_of(call: Any) -> list[Any]:
    if (types := result_types(call)) == list(call.results.types):
        return list(call.results)
    return [
        ir.Operation.create("stablehlo.get_tuple_element", [it], [call.result], {"index": integer(index)}).result
        for index, it in enumerate(types)
    ]


def replace(call: Any, arrays: Iterable[Any]) -> None:
    """`arrays` stand for the results that are not tokens. The plugin keeps effects in order without those."""
    given, types = iter(arrays), result_types(call)
    with ir.InsertionPoint(call), call.location:
        results = [next(given) if port_of(it) else new_token() for it in types]
        if types != list(call.results.types):
            results = [ir.Operation.create("stablehlo.tuple", [call.result.type], results).result]
    for old, new in zip(call.results, results, strict=True):
        old.replace_all_uses_with(new)
    call.erase()


def new_token() -> Any:
    return ir.Operation.create("stablehlo.after_all", [ir.Type.parse("!stablehlo.token")]).result

"""Binds a program's `jax.ffi` calls to the functions that libraries have registered for the CPU.

Native code calls a handler directly. One that needs more than jaxlib will give us is called through XLA's runtime.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from .. import _jax_internals
from .._dtypes import dtype_of
from .._native import Error
from ..importer import _jaxlib
from ..importer._jaxlib import Ops, call_target, ir
from . import _callbacks, _custom_calls, _lapack, _sub_byte, _xla_runtime
from ._ports import Port, port_of

_ARRAYS = {
    ir.DenseI8ArrayAttr: "i8",
    ir.DenseI16ArrayAttr: "i16",
    ir.DenseI32ArrayAttr: "i32",
    ir.DenseI64ArrayAttr: "i64",
    ir.DenseF32ArrayAttr: "f32",
    ir.DenseF64ArrayAttr: "f64",
}
# JAX's own calls for which the compiler has vector code.
_COMPILED = {"cpu_lgamma_ffi", "cpu_digamma_ffi"}

# A string; a dictionary; or an element type, whether it is an array, and the bytes.
Attribute = bytes | dict[str, "Attribute"] | tuple[str, bool, bytes]
# The target, the operands, the results, the pairs of those that are one buffer, and the attributes.
Call = tuple[str, list[Port], list[Port], list[tuple[int, int]], Attribute]


def targets_of(ops: Ops) -> dict[str, bool]:
    """Those that are registered, each with whether it can be called directly."""
    names = sorted(
        name
        for name in ops.call_targets() - _callbacks.TARGETS - _COMPILED
        if _lapack.CHOOSES.match(name) or not name.startswith(_lapack.PREFIX)
    )
    registered = _jax_internals.registered_targets("Host") if names else {}
    return {name: _is_stateless(name, registered[name]) for name in names if name in registered}


def _is_stateless(name: str, stages: Any) -> bool:
    """jaxlib hides the stage that makes a state, but XLA accepts a name again only with all the same stages."""
    if not isinstance(stages, dict):
        return False
    try:
        _jax_internals.register_target(name, stages, "Host", api_version=1)
    except jax.errors.JaxRuntimeError:
        return False
    return True


def lower(ops: Ops, targets: dict[str, bool]) -> tuple[list[Call], list[tuple[Any, bytes]]]:
    """Numbers the direct calls for the compiler. Leaves the others, and gives XLA's executable for each."""
    direct: list[Call] = []
    through_xla = []
    for call in [
        it for it in ops.named("stablehlo.custom_call") if call_target(it) in targets and not _lapack.goes_to_kernel(it)
    ]:
        # XLA packs such arrays.
        is_packed = any(
            map(_sub_byte.is_sub_byte, [*_custom_calls.operand_types(call), *_custom_calls.result_types(call)])
        )
        if targets[call_target(call)] and not is_packed:
            direct.append(_mark(call, len(direct)))
        else:
            through_xla.append((call, _compile_alone(call)))
    return direct, through_xla


def bind(calls: Sequence[Call]) -> list[tuple[Any, ...]]:
    """Puts each handler in the place of its name."""
    registered = _jax_internals.registered_targets("Host") if calls else {}
    if missing := next((name for name, *_ in calls if not isinstance(registered.get(name), dict)), None):
        raise Error(f"the program calls {missing}, which is not registered for the CPU; import its library first")
    return [(registered[name]["execute"], *rest) for name, *rest in calls]


def _mark(call: Any, number: int) -> Call:
    name, settings, types = call_target(call), _custom_calls.settings_of(call), _custom_calls.result_types(call)
    ports = [port_of(it) for it in _custom_calls.operand_types(call)], [port_of(it) for it in types]
    aliases = _custom_calls.aliases_of(call)
    # The module has no tokens.
    places = [list(itertools.accumulate(map(bool, side), initial=0)) for side in ports]
    pairs = [
        side[position] for pair in aliases if ports[0][pair[0]] for side, position in zip(places, pair, strict=True)
    ]
    has_effects = None in ports[0] or (
        "has_side_effect" in call.attributes and call.attributes["has_side_effect"].value
    )
    attributes = {
        "call_target_name": ir.StringAttr.get(name),
        "has_side_effect": ir.BoolAttr.get(has_effects),
        "collectives.foreign_call": _jaxlib.integer(number),
        "collectives.aliases": ir.DenseI64ArrayAttr.get(pairs),
    }
    with ir.InsertionPoint(call), call.location:
        orders = _axis_orders(call, "operand_layouts", ports[0]), _axis_orders(call, "result_layouts", ports[1])
        operands = list(map(_transpose, itertools.compress(call.operands, ports[0]), orders[0]))
        stored = list(map(_transposed_type, itertools.compress(types, ports[1]), orders[1]))
        results = ir.Operation.create("stablehlo.custom_call", stored, operands, attributes).results
        results = [_transpose(it, np.argsort(order).tolist()) for it, order in zip(results, orders[1], strict=True)]
    described = (name, *ports, aliases, _attribute(settings) if isinstance(settings, ir.DictAttr) else {})
    _custom_calls.replace(call, results)
    return described


def _axis_orders(call: Any, name: str, ports: Sequence[Port]) -> list[list[int]]:
    """For each array, its axes as they are in memory, from the outermost."""
    if name not in call.attributes:
        return [list(range(len(port[1]))) for port in ports if port]
    return [list(ir.DenseIntElementsAttr(it))[::-1] for it in itertools.compress(call.attributes[name], ports)]


def _transposed_type(of_type: Any, order: Sequence[int]) -> Any:
    return ir.RankedTensorType.get([of_type.shape[axis] for axis in order], of_type.element_type)


def _transpose(value: Any, order: list[int]) -> Any:
    if order == sorted(order):
        return value
    attributes = {"permutation": ir.DenseI64ArrayAttr.get(order)}
    return ir.Operation.create("stablehlo.transpose", [_transposed_type(value.type, order)], [value], attributes).result


def _attribute(given: Any) -> Attribute:
    if isinstance(given, ir.StringAttr):
        return bytes(given.value_bytes)
    if isinstance(given, ir.DictAttr):
        return {it.name: _attribute(it.attr) for it in given}
    if isinstance(given, ir.BoolAttr):
        return "i1", False, bytes([given.value])
    if isinstance(given, ir.IntegerAttr | ir.FloatAttr):
        element, is_array, numbers = str(given.type), False, given.value
    elif isinstance(given, ir.DenseElementsAttr):
        element, is_array, numbers = str(given.type.element_type), True, np.asarray(given)
    elif type(given) in _ARRAYS:
        element, is_array, numbers = _ARRAYS[type(given)], True, list(given)
    else:
        raise Error(f"a foreign call cannot take the attribute {given}")
    element = element.replace("si", "i")
    return element, is_array, np.asarray(numbers).astype(dtype_of(element)).tobytes()


def _compile_alone(call: Any) -> bytes:
    module, arrays = ir.Module.create(), list(filter(port_of, _custom_calls.operand_types(call)))
    signature = ir.FunctionType.get(arrays, list(filter(port_of, _custom_calls.result_types(call))))
    attributes = {"sym_name": ir.StringAttr.get("main"), "function_type": ir.TypeAttr.get(signature)}
    with ir.InsertionPoint(module.body):
        body = ir.Operation.create("func.func", attributes=attributes, regions=1).regions[0].blocks.append(*arrays)
    with ir.InsertionPoint(body):
        arguments = iter(body.arguments)
        operands = [
            next(arguments) if port_of(it) else _custom_calls.new_token() for it in _custom_calls.operand_types(call)
        ]
        kept = {it: call.attributes[it] for it in call.attributes if "sharding" not in it}
        alone = ir.Operation.create(call.name, list(call.results.types), operands, kept).operation
        ir.Operation.create("func.return", [], [it for it in _custom_calls.results_of(alone) if port_of(it.type)])
    return _xla_runtime.compile(_jaxlib.bytecode(module.operation))

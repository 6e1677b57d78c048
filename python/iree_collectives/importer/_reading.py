"""Finds the module in any form of a program, and notes what its arguments and results are called."""

import codecs
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax

from .. import _jax_internals
from .._native import Error
from . import _jaxlib, _names
from ._entry import entry_of, port_attributes, port_types
from ._jaxlib import ir

_REFLECTION = "iree.reflection"


class Read(NamedTuple):
    module: Any
    # For its `iree.reflection`.
    reflection: dict[str, str]
    # Whether it is known to be of whole arrays, even if it has no shardings.
    is_global: bool


def read_program(source: bytes) -> Read:
    """StableHLO text or bytecode, or a serialized `jax.export.Exported`."""
    if source.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        source = source.decode("utf-16", errors="replace").encode()
    # An `Exported` is a flatbuffer, which starts with a small offset, and holds MLIR bytecode.
    if source[2:4] == b"\0\0" and b"ML\xefR" in source:
        try:
            exported = jax.export.deserialize(bytearray(source))
        except Exception as error:
            raise Error(f"it is not a jax.export artifact that can be read: {error}") from None
        return read_exported(exported)
    module = _jaxlib.parse(source.removeprefix(codecs.BOM_UTF8))
    return Read(module, _names.reflection(*_port_names(module)), is_global=False)


def read_exported(
    exported: jax.export.Exported, reflection: Mapping[str, str] | None = None, argument_names: Sequence[str] = ()
) -> Read:
    if not all(isinstance(length, int) for value in exported.in_avals for length in value.shape):
        raise Error("it has symbolic shapes; export it with fixed ones")
    module = _jaxlib.parse(exported.mlir_module_serialized)
    arguments, results = _port_names(module)
    names = _names.reflection(argument_names or _names.with_unused(exported, arguments), results)
    _restore_unused_arguments(module, exported)
    return Read(module, names | dict(reflection or {}), is_global=True)


def add_reflection(module: Any, reflection: Mapping[str, str]) -> None:
    """Entries that the module has already are kept."""
    attributes = module.attributes
    if reflection:
        entries: dict[str, Any] = {key: ir.StringAttr.get(value) for key, value in reflection.items()}
        entries |= {it.name: it.attr for it in attributes[_REFLECTION]} if _REFLECTION in attributes else {}
        attributes[_REFLECTION] = ir.DictAttr.get(entries)


def _port_names(module: Any) -> tuple[list[str], list[str]]:
    arguments = [argument for block in list(entry_of(module).regions[0].blocks)[:1] for argument in block.arguments]
    return list(map(_names.of_argument, arguments)), list(map(_names.of_result, port_attributes(module)[1]))


def _restore_unused_arguments(module: Any, exported: jax.export.Exported) -> None:
    """`jit` drops the arguments that it does not use, but callers pass them all."""
    function, kept = entry_of(module), dict(zip(exported.module_kept_var_idx, itertools.count()))
    block, count = _jaxlib.body_of(function), len(exported.in_avals)
    if len(block.arguments) != len(kept):
        raise Error("it has ordered effects or several platforms; export a pure function for the CPU alone")
    if len(kept) == count:
        return
    old, attributes = list(block.arguments), port_attributes(module)[0]
    for index, value in enumerate(exported.in_avals):
        new = block.add_argument(old[kept[index]].type if index in kept else _type_of(value), function.location)
        if index in kept:
            old[kept[index]].replace_all_uses_with(new)
    for _ in old:
        block.erase_argument(0)
    signature = ir.FunctionType.get(block.arguments.types, port_types(module)[1])
    function.attributes["function_type"] = ir.TypeAttr.get(signature)
    ports = [attributes[kept[index]] if index in kept else ir.DictAttr.get({}) for index in range(count)]
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(ports)


def _type_of(value: Any) -> Any:
    """The tensor type of an abstract array, or of a key's data."""
    plain = _jax_internals.physical_aval(value)
    return ir.RankedTensorType.get(plain.shape, _jax_internals.dtype_to_ir_type(plain.dtype))

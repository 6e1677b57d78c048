"""Rewrites what XLA leaves in a per-rank program into what IREE reads."""

import re
from collections.abc import Iterator
from typing import Any

from .._native import Error
from . import _jaxlib
from ._jaxlib import ir

# XLA has these as ops of its own, and IREE only in CHLO.
_CHLO_OPS = {name: name for name in ("acos", "acosh", "asin", "asinh", "atanh", "cosh", "erf", "sinh")} | {
    "topk": "top_k"
}
_FOREIGN_ATTRIBUTES = ("mhlo.", "sdy.", "jax.", "xla_shape", "result_layout")


def walk(op: Any) -> Iterator[Any]:
    """Every op inside `op`, in order. An op without regions may be erased when it is reached."""
    for region in op.regions:
        for block in region.blocks:
            for inner in [view.operation for view in block.operations]:
                has_regions = len(inner.regions) > 0
                yield inner
                if has_regions:
                    yield from walk(inner)


def clean(module: Any) -> None:
    _jaxlib.remove_dead_functions(module)
    meshes = {op.attributes["sym_name"].value: op for op in walk(module.operation) if op.name == "sdy.mesh"}
    for op in walk(module.operation):
        if "replica_groups" in op.attributes:
            _inline_mesh(op, meshes)
        _drop_foreign_attributes(op)
        if op.name == "stablehlo.custom_call":
            _lower_xla_op(op, op.attributes["call_target_name"].value)
        elif op.name.startswith(("mhlo.", "sdy.")) and op.name != "sdy.mesh":
            _lower_xla_op(op, op.name)
    for mesh in meshes.values():
        mesh.erase()
    _drop_foreign_attributes(module.operation)


def _drop_foreign_attributes(op: Any) -> None:
    keeps = ("mhlo.attributes",) if op.name == "stablehlo.custom_call" else ()
    for name in list(op.attributes):
        if name.startswith(_FOREIGN_ATTRIBUTES) and name not in keeps:
            del op.attributes[name]


def _inline_mesh(op: Any, meshes: dict[str, Any]) -> None:
    """Groups may name an `sdy.mesh`, and IREE has no such dialect."""
    groups = str(op.attributes["replica_groups"])
    if (named := re.search(r"mesh = @([\w.$]+)", groups)) and named[1] in meshes:
        axes, ids = _jaxlib.mesh_of(meshes[named[1]])
        listed = ", ".join(f'#stablehlo.mesh_axis<name = "{name}", size = {size}>' for name, size in axes)
        order = f", device_ids = dense<{ids}> : tensor<{len(ids)}xi64>" if ids else ""
        inline = f"mesh = #stablehlo.mesh<axes = [{listed}]{order}>"
        op.attributes["replica_groups"] = ir.Attribute.parse(groups.replace(named[0], inline))


def _lower_xla_op(op: Any, name: str) -> None:
    """`name` is the op's, or for a custom call its target's."""
    attributes = op.attributes["mhlo.attributes"] if "mhlo.attributes" in op.attributes else op.attributes
    is_smallest = "largest" in attributes and not attributes["largest"].value
    if name == "mhlo.copy":
        results = list(op.operands)
    elif (chlo := _CHLO_OPS.get(name.removeprefix("mhlo."))) and not is_smallest:
        with ir.InsertionPoint(op), op.location:
            kept = {"k": attributes["k"]} if "k" in attributes else {}
            types = [result.type for result in op.results]
            results = list(ir.Operation.create(f"chlo.{chlo}", types, list(op.operands), kept).results)
    else:
        reason = "a LAPACK routine, such as jax.numpy.linalg uses" if name.startswith("lapack_") else "XLA's own"
        source = re.search(r'"([^"]+)":(\d+)', str(op.location))
        place = f" at {source[1]}:{source[2]}" if source else ""
        raise Error(
            f"it calls {name}{place}, which is {reason}, and IREE cannot run it; write that step in plain JAX ops"
        )
    for old, new in zip(op.results, results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()

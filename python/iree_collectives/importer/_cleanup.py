"""Respells a per-rank program so that IREE can parse it, and records in it what the plugin reads."""

import itertools
import json
import re
from typing import Any

from .._native import Error
from . import _jaxlib
from ._entry import entry_of, port_types
from ._jaxlib import Ops, integer, ir
from ._split import DONATIONS, Split

# The compiler plugin reads these.
FORMAT_ATTRIBUTE, FORMAT_VERSION = "collectives.import_version", 1
SHARDING_ATTRIBUTE = "collectives.sharding"

_FOREIGN_ATTRIBUTES = (
    *("mhlo.", "sdy.", "jax.", "xla_shape", "operand_layouts", "result_layout"),
    # IREE cannot parse most of what a function's ports have.
    *("arg_attrs", "res_attrs"),
)
_KEPT_ON_CALLS = ("mhlo.attributes", "mhlo.backend_config")


def finish(split: Split) -> Any:
    """Gives the module. Of `split.ops`, Shardy's and XLA's own are gone afterwards."""
    _respell(split.ops)
    _record_ports(split)
    for name, count in (
        ("mhlo.num_replicas", split.replicas),
        ("mhlo.num_partitions", split.partitions),
        (FORMAT_ATTRIBUTE, FORMAT_VERSION),
    ):
        if count:
            split.module.attributes[name] = integer(count)
    return split.module


def _respell(ops: Ops) -> None:
    meshes = {op.attributes["sym_name"].value: op for op in ops.named("sdy.mesh")}
    for op in ops.all:
        for name in list(op.attributes):
            if name == "replica_groups":
                _inline_mesh(op, meshes)
            elif name.startswith(_FOREIGN_ATTRIBUTES) and not (
                name in _KEPT_ON_CALLS and op.name == "stablehlo.custom_call"
            ):
                del op.attributes[name]
    for op in ops.named("stablehlo.scatter"):
        # JAX promises XLA's rule for a window that is partly out of bounds, which is not the spec's.
        op.attributes["collectives.drops_whole_windows"] = ir.UnitAttr.get()
    foreign = {name for name in ops.by_name if name.startswith(("mhlo.", "sdy.")) and name != "sdy.mesh"}
    # An op goes before the one that holds it.
    for op in [op for op in reversed(ops.all) if op.name in foreign] if foreign else []:
        _to_custom_call(op)
    for mesh in meshes.values():
        mesh.erase()


def _record_ports(split: Split) -> None:
    """Their shardings and donations."""
    inputs, results = port_types(split.module)
    for sharding, shard, whole in zip(split.shardings, inputs + results, split.global_types or [], strict=False):
        if (
            sharding
            and [length * tiles for length, tiles in zip(shard.shape, sharding["tiles"], strict=True)] != whole.shape
        ):
            raise Error(f"its {whole} does not divide evenly into {sharding['tiles']} shards; pad it")
    entries = [{SHARDING_ATTRIBUTE: ir.StringAttr.get(json.dumps(it))} if it else {} for it in split.shardings]
    for port in itertools.compress(entries, split.donated):
        port[DONATIONS[0]] = ir.BoolAttr.get(True)
    ports, attributes = [ir.DictAttr.get(port) for port in entries], entry_of(split.module).attributes
    attributes["arg_attrs"] = ir.ArrayAttr.get(ports[: len(inputs)])
    attributes["res_attrs"] = ir.ArrayAttr.get(ports[len(inputs) :])


def _inline_mesh(op: Any, meshes: dict[str, Any]) -> None:
    """Groups may name an `sdy.mesh`, and IREE has no such dialect."""
    groups = str(op.attributes["replica_groups"])
    if (named := re.search(r"mesh = @([\w.$]+)", groups)) and named[1] in meshes:
        axes, ids = _jaxlib.mesh_of(meshes[named[1]])
        listed = ", ".join(f'#stablehlo.mesh_axis<name = "{name}", size = {size}>' for name, size in axes)
        order = f", device_ids = dense<{ids}> : tensor<{len(ids)}xi64>" if ids else ""
        inline = f"mesh = #stablehlo.mesh<axes = [{listed}]{order}>"
        op.attributes["replica_groups"] = ir.Attribute.parse(groups.replace(named[0], inline))


def _to_custom_call(op: Any) -> None:
    """IREE cannot parse XLA's own ops. The plugin takes them as `jax.export` writes them."""
    parameters = {name: op.attributes[name] for name in op.attributes}
    parameters |= {name: ir.UnitAttr.get() for name, value in parameters.items() if str(value).startswith("#mhlo")}
    attributes = {"call_target_name": ir.StringAttr.get(op.name), "mhlo.attributes": ir.DictAttr.get(parameters)}
    with ir.InsertionPoint(op), op.location:
        types = [result.type for result in op.results]
        call = ir.Operation.create("stablehlo.custom_call", types, list(op.operands), attributes)
    for old, new in zip(op.results, call.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()

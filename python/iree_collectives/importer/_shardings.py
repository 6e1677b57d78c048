"""Reads XLA's shardings, and says how each argument and result of a per-rank program lies on the ranks."""

import math
from typing import Any

import jax
import numpy as np

from .._jax_internals import REPLICATED, HloSharding
from .._native import Error
from . import _jaxlib
from ._entry import port_attributes, port_types
from ._jaxlib import Ops, ir

# Where XLA's partitioner notes the shardings of the arguments and of the results.
OF_ARGUMENTS, OF_RESULTS = "mhlo.spmd_parameters_shardings", "mhlo.spmd_output_sharding"

# As the plugin's manifest has it. None where a port is not a plain part of a global array.
Sharding = dict[str, Any] | None


def is_partitioned(module: Any) -> bool:
    return OF_ARGUMENTS in module.attributes or OF_RESULTS in module.attributes


def parse_shardings(text: str) -> list[Any]:
    """An `xla::HloSharding`, or each of a tuple's."""
    try:
        sharding = HloSharding.from_string(text)
    except jax.errors.JaxRuntimeError:
        raise Error(f"it has a sharding that cannot be read: {text}") from None
    return list(map(HloSharding.v3_to_v2_sharding, sharding.tuple_elements() or [sharding]))


def tile_counts(sharding: Any, dimensions: int) -> list[int]:
    counts = list(sharding.tile_assignment_dimensions()) if sharding.is_tiled() else []
    return (counts + [1] * dimensions)[:dimensions]


def devices_named(module: Any, ops: Ops) -> int | None:
    """The partition count of a module that does not state it."""
    ports = [port for ports in port_attributes(module) for port in ports if "mhlo.sharding" in port]
    shardings = [it for port in ports for it in parse_shardings(port["mhlo.sharding"].value)]
    shardings += [it for side in _noted_by_xla(module) for it in side]
    counts = [sharding.num_devices() for sharding in shardings if sharding.is_tiled()]
    meshes = [_jaxlib.mesh_of(op)[0] for op in ops.named("sdy.mesh")]
    most = max([*counts, *(math.prod(size for _, size in axes) for axes in meshes), 1])
    return most if most > 1 else None


def port_shardings(module: Any, replicas: int | None, partitions: int | None) -> list[Sharding]:
    """Of the arguments, then the results."""
    argument_types, result_types = port_types(module)
    types, ranks = argument_types + result_types, (replicas or 1) * (partitions or 1)
    if not all(isinstance(port, ir.RankedTensorType) for port in types):
        return [None] * len(types)
    if ranks == 1:
        return [_tiled([1] * port.rank, [0]) if replicas or partitions else None for port in types]
    if ranks == partitions and is_partitioned(module):
        arguments, results = _noted_by_xla(module)
        # One sharding stands for every element of a tuple.
        given = arguments + (results * len(result_types) if len(results) == 1 else results)
        if len(given) == len(types):
            return [_of_port(it, port.rank, ranks) for it, port in zip(given, types, strict=True)]
    if ranks == replicas and "sym_name" in module.attributes and module.attributes["sym_name"].value[:5] == "pmap_":
        return _of_old_pmap(module, types, ranks)
    return [None] * len(types)


def _tiled(tiles: list[int], tile_of_rank: list[int], stacked: bool = False) -> Sharding:
    return {"tiles": tiles, "tile_of_rank": tile_of_rank, "stacked": stacked}


def _noted_by_xla(module: Any) -> tuple[list[Any], list[Any]]:
    attributes = module.attributes
    arguments = attributes[OF_ARGUMENTS] if OF_ARGUMENTS in attributes else []
    results = [attributes[OF_RESULTS]] if OF_RESULTS in attributes else []

    def parse(texts: Any) -> list[Any]:
        return [sharding for text in texts for sharding in parse_shardings(text.value)]

    return parse(arguments), parse(results)


def _of_port(sharding: Any, dimensions: int, ranks: int) -> Sharding:
    if sharding.is_replicated():
        return _tiled([1] * dimensions, [0] * ranks)
    if not sharding.is_tiled() or any(kind != REPLICATED for kind in sharding.subgroup_types()):
        return None
    tiles, places = tile_counts(sharding, dimensions), np.argsort(sharding.tile_assignment_devices())
    return _tiled(tiles, (places // (len(places) // math.prod(tiles))).tolist())


def _of_old_pmap(module: Any, types: list[Any], ranks: int) -> list[Sharding]:
    is_shared = ["mhlo.is_same_data_across_replicas" in port for ports in port_attributes(module) for port in ports]
    # Its later versions keep the mapped axis in each shard, with length 1.
    stacked = not all(shared or port.shape[:1] == [1] for shared, port in zip(is_shared, types, strict=True))
    return [
        _tiled([1] * port.rank, [0] * ranks)
        if shared
        else _tiled([ranks] + [1] * (port.rank - 1 + stacked), list(range(ranks)), stacked)
        for shared, port in zip(is_shared, types, strict=True)
    ]

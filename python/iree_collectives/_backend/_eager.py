"""Has XLA evaluate JAX's own small ops. It compiles one in milliseconds, where IREE needs a process and a linker.

Where an op needs no collective, each rank evaluates its own part. Otherwise each gathers the arguments, and evaluates
the whole.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..importer import _jaxlib
from ..importer._jaxlib import Ops, ir
from . import _xla_runtime
from ._ports import HostFunction, Port, array_types, on_bytes, port_of, size_of

# On the module of one of JAX's own functions, such as an op outside any `jit`.
EAGER_ATTRIBUTE = "collectives.is_eager"

# Results are copied from XLA. With more in its arrays than this, an op is worth a compile of ours.
_MOST_BYTES = 32 << 20
# Roughly, in nanoseconds: a compile of ours, and what that saves in a call, on each byte, and on each that is sorted.
_COMPILE, _SAVED_IN_A_CALL, _SAVED_ON_A_BYTE, _SAVED_ON_A_SORTED_BYTE = 100e6, 15e3, 0.1, 30
_NEEDS_RANKS = ("all_", "collective_", "reduce_scatter", "ragged_all_to_all", "replica_id", "send", "recv")
_OF_PARTITIONING = ("mhlo.sharding", "sdy.", "mhlo.spmd_", "mhlo.num_partitions", "arg_attrs", "res_attrs")


def is_small(ports: Sequence[Port], copies: int = 1) -> bool:
    return None not in ports and size_of(ports) * copies <= _MOST_BYTES


def calls_worth_a_compile(ops: Ops, ports: Sequence[Port]) -> int:
    """After so many, the time that has been lost would have paid for one."""
    sorted_ports = [port_of(it.type) for op in ops.named("stablehlo.sort") for it in op.operands]
    saved = _SAVED_IN_A_CALL + _SAVED_ON_A_BYTE * size_of(ports) + _SAVED_ON_A_SORTED_BYTE * size_of(sorted_ports)
    return int(_COMPILE / saved)


def needs_ranks(ops: Ops) -> bool:
    return any(name.partition(".")[2].startswith(_NEEDS_RANKS) for name in ops.by_name)


def compile_each(module: Any, partitions: int) -> list[bytes]:
    """An executable for each partition, or one for all if they do the same. This changes the module."""
    ops = Ops(module)
    for op in ops.all:
        for name in list(op.attributes):
            if name.startswith(_OF_PARTITIONING):
                del op.attributes[name]
    for mesh in ops.named("sdy.mesh"):
        mesh.erase()
    identities = ops.named("stablehlo.partition_id")
    executables = []
    for partition in range(partitions if identities else 1):
        identities = [_replace_by_constant(op, partition) for op in identities]
        executables.append(_xla_runtime.compile(_jaxlib.bytecode(module)))
    return executables


def load(executable: bytes, arguments: Sequence[Port]) -> HostFunction:
    return on_bytes(_xla_runtime.load(executable, array_types(arguments)), arguments)


def load_whole(
    executable: bytes, arguments: Sequence[Port], shardings: Sequence[Any], members: int
) -> list[HostFunction]:
    """For each member, a function that evaluates the unpartitioned op, and keeps its own part of the results."""
    tilings, result_tilings = shardings[: len(arguments)], shardings[len(arguments) :]
    types = array_types(arguments)
    wholes = [
        (dtype, np.multiply(shape, it["tiles"]).tolist()) for (dtype, shape), it in zip(types, tilings, strict=True)
    ]
    evaluate, stacked = _xla_runtime.load(executable, wholes), gathered(arguments, shardings)

    def join(position: int, given: Any) -> Any:
        if position not in stacked:
            return given
        whole = np.empty(wholes[position][1], given.dtype)
        for member, part in enumerate(given):
            whole[_part(whole.shape, tilings[position], member)] = part
        return whole

    def call(member: int, arrays: Sequence[Any]) -> list[Any]:
        results = evaluate(list(itertools.starmap(join, enumerate(arrays))))
        return [whole[_part(whole.shape, it, member)] for whole, it in zip(results, result_tilings, strict=True)]

    ports = [port and (port[0], [members] * (at in stacked) + port[1]) for at, port in enumerate(arguments)]
    return [on_bytes(functools.partial(call, member), ports) for member in range(members)]


def gathered(arguments: Sequence[Port], shardings: Sequence[Any]) -> list[int]:
    """The arguments that `load_whole`'s functions take from every member, stacked."""
    return [position for position, it in enumerate(shardings[: len(arguments)]) if math.prod(it["tiles"]) > 1]


def _part(shape: Sequence[int], tiling: Any, member: int) -> tuple[slice, ...]:
    places = np.unravel_index(tiling["tile_of_rank"][member], tiling["tiles"])
    lengths = [length // tiles for length, tiles in zip(shape, tiling["tiles"], strict=True)]
    return tuple(slice(place * length, (place + 1) * length) for place, length in zip(places, lengths, strict=True))


def _replace_by_constant(op: Any, number: int) -> Any:
    value = ir.Attribute.parse(f"dense<{number}> : {op.result.type}")
    with ir.InsertionPoint(op), op.location:
        constant = ir.Operation.create("stablehlo.constant", [op.result.type], [], {"value": value})
    op.result.replace_all_uses_with(constant.result)
    op.erase()
    return constant

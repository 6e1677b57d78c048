"""Makes a program one rank's, by XLA's partitioner where anything is sharded."""

import dataclasses
from typing import Any

from . import _jaxlib, _unsharded
from ._constraints import Constraints
from ._entry import port_attributes, port_types
from ._jaxlib import Ops
from ._partial_scatters import scatter_in_parts
from ._partitioner import OpenPorts, from_dump, partition
from ._partitioner_faults import avoid_partitioner_faults, remove_pairings
from ._risky_shardings import Risks
from ._shardings import Sharding, devices_named, is_partitioned, port_shardings
from ._windows import keep_hard_windows_whole

DONATIONS = ("jax.buffer_donor", "tf.aliasing_output")


@dataclasses.dataclass
class Split:
    """One rank's program, still as XLA spells it."""

    module: Any
    ops: Ops
    replicas: int | None
    partitions: int | None
    # Of the arguments, then the results. There are global types if XLA has partitioned it for us.
    shardings: list[Sharding]
    global_types: list[Any] | None
    donated: list[bool]


def split(module: Any, open_ports: OpenPorts = ((), ()), *, is_global: bool) -> Split:
    """This may change `module`. XLA chooses the shardings of ports that have none, or that `open_ports` marks.

    A module with no shardings at all is taken to be one rank's already, unless it `is_global`.
    """
    _jaxlib.run_pass(module, "symbol-dce")
    replicas, partitions = (
        int(module.attributes[name].value) if name in module.attributes else None
        for name in ("mhlo.num_replicas", "mhlo.num_partitions")
    )
    donated = [any(key in port for key in DONATIONS) for port in port_attributes(module)[0]]
    ops, global_types = Ops(module), None
    if is_partitioned(module):
        partitions = partitions or devices_named(module, ops)
    elif (is_global and (partitions or 1) > 1) or _unsharded.has_shardings(module, ops):
        replicas, partitions = replicas or 1, partitions or devices_named(module, ops) or 1
        if _unsharded.is_unsharded(module, ops, partitions):
            _unsharded.remove_constraints(ops)
            _unsharded.note_as_replicated(module)
        else:
            global_types = [it for side in port_types(module) for it in side]
            module = _partition(module, ops, (replicas, partitions), open_ports)
        ops = Ops(module)
    return Split(module, ops, replicas, partitions, port_shardings(module, replicas, partitions), global_types, donated)


def _partition(module: Any, ops: Ops, grid: tuple[int, int], open_ports: OpenPorts) -> Any:
    open_ports = [
        given or [not any(key in port for key in _unsharded.PORT_SHARDINGS) for port in ports]
        for given, ports in zip(open_ports, port_attributes(module), strict=True)
    ]
    constraints, risks = Constraints(module, ops), Risks(ops)
    scatter_in_parts(ops)
    avoid_partitioner_faults(ops)
    if grid[1] > 1 and constraints.are_possible:
        keep_hard_windows_whole(ops, constraints, grid[1])
    dumps = partition(module, grid, constraints.uses_shardy, open_ports)
    while grid[1] > 1 and risks.ops and risks.mend(Ops(from_dump(dumps.propagated, module)), constraints):
        dumps = partition(module, grid, constraints.uses_shardy, open_ports)
    per_rank = from_dump(dumps.per_rank, module)
    _jaxlib.run_pass(per_rank, "symbol-dce")
    remove_pairings(Ops(per_rank))
    return per_rank

"""Compiles what JAX gives the plugin."""

import collections
import dataclasses
import functools
import itertools
import marshal
import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import _compiler, _native
from ..importer import _jaxlib, _unsharded
from ..importer._cleanup import finish
from ..importer._entry import port_attributes, port_types
from ..importer._jaxlib import Ops, ir
from ..importer._shardings import Sharding
from ..importer._split import Split, split
from . import _callbacks, _eager, _foreign, _lapack, _positions, _rearranging, _sub_byte
from ._outline import outline_of
from ._ports import HostFunction, Port, on_bytes, port_of, size_of
from ._source import Source

# XLA calls Python as it partitions these, through an address that is in the program.
_CANNOT_BE_KEPT = {"CustomSPMDPartitioning", "InspectSharding"}
# A partitioned program of more bytes has large constants, which are not worth showing.
_LONGEST_DESCRIPTION = 4 << 20
# jaxlib converts what it is shown several times. For more ops than this, that is worth it only to see the collectives.
_MOST_OPS_SHOWN = 500
# A larger module is not held twice in case it is serialized. It is then found in the cache, or compiled again.
_LONGEST_SECOND_COPY = 16 << 20
# One of more ops is not among the smallest programs, whatever its arrays.
_MOST_OPS_COUNTED = 1000
# Of their first operand, these read no more than they give.
_READ_A_PART = {"stablehlo.slice", "stablehlo.dynamic_slice", "stablehlo.gather"}


@dataclasses.dataclass
class Compiled:
    """What the cache keeps, which is the same for any devices."""

    name: str
    arguments: list[Port]
    results: list[Port]
    result_memory_kinds: list[str]
    donated: list[int]
    # The partitioned program or its outline, from which JAX learns the shardings.
    description: bytes
    positions: list[str]
    # A hash of the program without its source locations, and of what orders its collectives.
    identity: int = 0
    # Either a module, with its callbacks, its foreign calls and what `_count_elements` gives,
    vmfb: bytes | None = None
    sites: Sequence[_callbacks.Site] = ()
    direct_calls: Sequence[_foreign.Call] = ()
    elements: int | None = None
    # or XLA's executables or a plan for NumPy, and whether every rank has the same arrays,
    executables: Sequence[bytes] = ()
    plan: _rearranging.Plan | None = None
    is_replicated: bool = False
    # or one for the unpartitioned program, with the shardings of the arguments and the results.
    whole: bytes | None = None
    shardings: Sequence[Sharding] = ()
    # After how many calls such a program is made into a module after all.
    calls_on_host: int = 0


@dataclasses.dataclass(kw_only=True)
class Program(Compiled):
    """What the plugin runs."""

    members: list[int]
    replicas: int
    callbacks: list[tuple[HostFunction, str, list[str]]]
    foreign_calls: list[tuple[Any, ...]]
    moves: dict[str, str]
    # In place of the executables, one for each member.
    functions: list[HostFunction]
    gathered: list[int]
    source: Source
    compile_as_module: Callable[[], "Program"]


def make_program(source: Source, callbacks: Sequence[Callable[..., Any]] = (), *, as_module: bool = False) -> Program:
    """The source's module is in the current context, and is left as it is."""
    ops = Ops(source.module)
    positions, which_op_has_which = _positions.positions_of(ops)
    fields = source.compiled or _find_or_compile(source, ops, positions, which_op_has_which, as_module)
    compiled, members = Compiled(**fields), source.members
    functions = [_eager.load(executable, compiled.arguments) for executable in compiled.executables]
    if compiled.plan:
        functions = [on_bytes(functools.partial(_rearranging.evaluate, compiled.plan), compiled.arguments)]
    if compiled.whole:
        functions = _eager.load_whole(compiled.whole, compiled.arguments, compiled.shardings, len(members))
    # JAX keeps an executable for as long as its module lasts, so this must not hold that.
    kept = _jaxlib.parse(compiled.description) if _CANNOT_BE_KEPT & ops.call_targets() else _jaxlib.copy(source.module)
    small = fields if len(compiled.vmfb or b"") <= _LONGEST_SECOND_COPY else None
    source_kept = dataclasses.replace(source, module=kept, has_callbacks=bool(callbacks), compiled=small)
    return Program(
        **fields,
        members=members,
        replicas=source.replicas,
        callbacks=[_callbacks.bind(site, callbacks) for site in compiled.sites],
        foreign_calls=_foreign.bind(compiled.direct_calls),
        moves={} if source.compiled else _positions.moves(compiled.positions, positions),
        functions=functions * len(members) if len(functions) == 1 else functions,
        gathered=_eager.gathered(compiled.arguments, compiled.shardings),
        source=source_kept,
        compile_as_module=functools.partial(_compile_as_module, source_kept),
    )


def _compile_as_module(source: Source) -> Program:
    with _jaxlib.within(source.module.context):
        return make_program(dataclasses.replace(source, compiled=None), as_module=True)


def _find_or_compile(
    source: Source, ops: Ops, positions: list[str], which_op_has_which: bytes, as_module: bool
) -> dict[str, Any]:
    """Gives the fields of a `Compiled`."""
    module, targets, can_be_kept = source.module, _foreign.targets_of(ops), not _CANNOT_BE_KEPT & ops.call_targets()
    name = module.attributes["sym_name"].value if "sym_name" in module.attributes else "a program"
    is_eager = not as_module and _native.leaves_eager_ops() and _eager.EAGER_ATTRIBUTE in module.attributes
    identity = _positions.identity_of(module)

    def compile(targets: dict[str, bool]) -> bytes:
        safe = _lapack.with_svds_guarded(module, ops)
        per_rank = split(_jaxlib.copy(safe), source.open_ports, is_global=True)
        arguments, results = port_types(per_rank.module)
        # Before partitioning, a program may hold addresses, which differ between processes.
        shared = identity if per_rank.global_types is None else _positions.identity_of(per_rank.module)
        compiled = Compiled(
            name=name,
            positions=positions,
            arguments=list(map(port_of, arguments)),
            results=list(map(port_of, results)),
            result_memory_kinds=[_memory_kind(port) for port in port_attributes(module)[1]],
            donated=_usable_donations(per_rank.donated, arguments, results),
            description=_describe(per_rank, is_eager) if can_be_kept else _jaxlib.bytecode(per_rank.module),
            identity=int.from_bytes(_native.digest([shared, _compiler.order_of_collectives()])[:8]),
        )
        if not (is_eager and _leave_to_host(compiled, safe, per_rank)):
            try:
                _make_module(compiled, per_rank, targets)
            except _native.Error:
                if not compiled.direct_calls:
                    raise
                # Only native code can make those.
                return compile(dict.fromkeys(targets, False))
        return marshal.dumps(vars(compiled))

    choices = repr((source.open_ports, is_eager, targets)).encode()
    parts = [b"program", identity, which_op_has_which, choices, _compiler.order_of_collectives()]
    return dict(marshal.loads(_compiler.cached(name, parts if can_be_kept else None, lambda: compile(targets))))


def _make_module(compiled: Compiled, per_rank: Split, foreign_targets: dict[str, bool]) -> None:
    """Completes `compiled`."""
    elements, callbacks = _count_elements(per_rank.ops), _callbacks.find(per_rank.ops)
    compiled.direct_calls, through_xla = _foreign.lower(per_rank.ops, foreign_targets)
    compiled.elements = None if compiled.direct_calls else elements
    compiled.sites = _callbacks.lower_to_streams([*callbacks, *through_xla])
    if compiled.direct_calls or compiled.sites:
        per_rank.ops = Ops(per_rank.module)
    finish(per_rank)
    _sub_byte.store_ports(per_rank.module)
    compiled.vmfb = _compiler.run_compiler(
        _jaxlib.bytecode(per_rank.module), is_last_try=not compiled.direct_calls, for_one_host=_native.is_on_one_host()
    )


def _usable_donations(donated: list[bool], arguments: list[Any], results: list[Any]) -> list[int]:
    """As in XLA, a call consumes an argument only if it has a result of that size to put in its place."""
    unplaced, usable = collections.Counter(map(_size, results) if any(donated) else ()), []
    for position in itertools.compress(itertools.count(), donated):
        if unplaced[size := _size(arguments[position])]:
            unplaced[size] -= 1
            usable.append(position)
    return usable


def _size(of_type: Any) -> int:
    return size_of([port_of(of_type)])


def _memory_kind(port: Any) -> str:
    return str(port["mhlo.memory_kind"].value) if "mhlo.memory_kind" in port else "device"


def _describe(per_rank: Split, is_eager: bool) -> bytes:
    """What the partitioner has made is shown, since `as_text` is how users find their collectives."""
    is_shown = per_rank.global_types is not None or (len(per_rank.ops.all) <= _MOST_OPS_SHOWN and not is_eager)
    # jaxlib cannot convert these to HLO, and would then not know the results' shardings.
    is_shown &= not any(name.startswith("chlo.") for name in per_rank.ops.by_name)
    if is_shown and len(code := _jaxlib.bytecode(per_rank.module)) <= _LONGEST_DESCRIPTION:
        return code
    return _jaxlib.bytecode(outline_of(per_rank.module).operation)


def _leave_to_host(compiled: Compiled, module: Any, per_rank: Split) -> bool:
    """Completes `compiled` if the op is small enough, and safe."""
    partitions = per_rank.partitions or 1
    # A solve magnifies its last bits, and in JAX it gives the same ones with and without `jit`.
    if _lapack.needs_kernels(per_rank.ops):
        return False
    compiled.calls_on_host = _eager.calls_worth_a_compile(per_rank.ops, compiled.arguments + compiled.results)
    if not compiled.calls_on_host:
        return False
    if not _eager.needs_ranks(per_rank.ops):
        if not _eager.is_small(compiled.arguments + compiled.results):
            return False
        compiled.plan = _rearranging.plan_of(per_rank.module)
        compiled.executables = [] if compiled.plan else _eager.compile_each(per_rank.module, partitions)
        is_unsharded = all(it and set(it["tiles"]) <= {1} for it in per_rank.shardings)
        compiled.is_replicated = is_unsharded and len(compiled.executables) <= 1
        return True
    # Collectives that were there before partitioning, as in a `shard_map`, have no meaning on one device.
    whole, ports = _jaxlib.copy(module), list(map(port_of, per_rank.global_types or []))
    ops = Ops(whole)
    if ports and all(per_rank.shardings) and _eager.is_small(ports, partitions) and not _unsharded.is_manual(ops):
        _unsharded.remove_constraints(ops)
        [compiled.whole], compiled.shardings = _eager.compile_each(whole, partitions), per_rank.shardings
    return bool(compiled.whole)


def _count_elements(ops: Ops) -> int | None:
    """In all that is read or written, as a measure of the work. A loop or a dynamic shape may take any time."""
    if ops.named("stablehlo.while") or len(ops.all) > _MOST_OPS_COUNTED:
        return None
    values = {it for op in ops.all for it in [*op.results, *_read_whole(op)]}
    tensors = [it.type for it in values if isinstance(it.type, ir.RankedTensorType)]
    return sum(math.prod(it.shape) for it in tensors) if all(it.has_static_shape for it in tensors) else None


def _read_whole(op: Any) -> list[Any]:
    return list(op.operands)[1:] if op.name in _READ_A_PART else list(op.operands)

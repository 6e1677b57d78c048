"""Makes JAX take the backend for a CPU, and hand us each program before jaxlib has serialized it."""

import atexit
import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax

from .. import _jax_internals, _native
from ..importer import _jaxlib
from ..importer._entry import port_attributes
from ..importer._jaxlib import ir
from . import _cpu_alias, _dlpack, _lapack, _source, _xla_runtime
from ._coordination import Client, Preemptions
from ._eager import EAGER_ATTRIBUTE
from ._outline import outline_of
from ._own_functions import is_all_jaxs_own
from ._program import Program, make_program

PLATFORM = "iree_collectives"

# Those that jaxlib is about to ask the plugin for, by a number that travels in their options.
_compiled: dict[int, Program] = {}
_numbers = itertools.count(1 << 40)


def register() -> None:
    _jax_internals.register_plugin(PLATFORM, _native.pjrt_api(_Compiler()), _client_options)
    _jax_internals.let_interruptions_through()
    _jax_internals.wrap_lowering(_lower)
    _jax_internals.wrap_export(_export)
    _jax_internals.take_over_compiling(PLATFORM, _compile)
    _jax_internals.take_over_early_costs(PLATFORM, _source.costs_of)
    _jax_internals.wrap_dlpack_device(_dlpack.device_of)
    _jax_internals.wrap_dlpack_export(functools.partial(_dlpack.export, _cpu_alias.xlas_cpu))
    _jax_internals.wrap_dlpack_import(functools.partial(_dlpack.adopt, _cpu_alias.xlas_cpu))
    if os.environ.get("IREE_COLLECTIVES_PROFILE"):
        # The user's own frame may be far below a library's.
        jax.config.update("jax_traceback_in_locations_limit", -1)
    chosen = (jax.config.values["jax_platforms"] or "cpu").split(",")
    if chosen == [PLATFORM]:
        _cpu_alias.answer_to_cpu(PLATFORM)
    elif chosen[0] == PLATFORM:
        _jax_internals.import_host_arrays_to(PLATFORM)
    if chosen[0] == PLATFORM:
        _jax_internals.wrap_backend_start(_start_backend)
    # JAX lowers for us with the CPU's client, and gives callbacks their arrays there.
    if PLATFORM in chosen and "cpu" not in chosen:
        _jax_internals.start_along_with(PLATFORM, "cpu")


def _client_options() -> dict[str, int]:
    """Each process has as many ranks as JAX's CPU backend would have devices, unless our own variable is set."""
    flagged = re.findall(r"--xla_force_host_platform_device_count=(\d+)", os.environ.get("XLA_FLAGS", ""))
    counts = [jax.config.values["jax_num_cpu_devices"], *map(int, flagged[-1:])]
    count = next((it for it in counts if it > 0), None)
    return {"ranks_per_process": count} if count else {}


def _start_backend(start: Callable[[str], Any], platform: str) -> Any:
    started = start(platform)
    if platform == "cpu":
        _coordinate()
    return started


def _coordinate() -> None:
    """Once the CPU's client has been made, which would otherwise take this for the real thing and connect."""
    state, ours = _jax_internals.distributed_state, _jax_internals.started_backend(PLATFORM)
    if ours and state.client is None and ours.local_device_count() < ours.device_count():
        state.process_id, state.num_processes = ours.process_index(), ours.device_count() // ours.local_device_count()
        state.client = Client(state.process_id, state.num_processes)
        state.preemption_sync_manager = Preemptions()
        # JAX skips this if a call with effects has failed.
        atexit.register(state.client.shutdown)


def _lower(lower: Callable[..., Any], name: str, jaxpr: Any, *, platforms: Any, backend: Any, **rest: Any) -> Any:
    """JAX picks lowerings, donation and callbacks by the platform's name. The plugin is written for the CPU's."""
    is_for_us = backend is not None and _jax_internals.true_platform(backend) == PLATFORM
    if tuple(platforms) != (PLATFORM,) and not (is_for_us and tuple(platforms) == ("cpu",)):
        return lower(name, jaxpr, platforms=platforms, backend=backend, **rest)
    lowered = lower(name, jaxpr, platforms=("cpu",), backend=_cpu_alias.xlas_cpu(), **rest)
    if not lowered.host_callbacks and is_all_jaxs_own(_jax_internals.open_jaxpr(jaxpr)):
        lowered.module.operation.attributes[EAGER_ATTRIBUTE] = ir.BoolAttr.get(True, lowered.module.context)
    return lowered


def _export(export: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """What `_lower` makes is the CPU's, and runs on either."""
    exported = export(*arguments, **keywords)
    return dataclasses.replace(exported, platforms=("cpu",)) if exported.platforms == (PLATFORM,) else exported


def _compile(client: Any, module: Any, devices: Any, options: Any, callbacks: Sequence[Any]) -> Any:
    """Compiles on the caller's thread, where Ctrl-C arrives. jaxlib then loads the result by way of an outline."""
    _xla_runtime.check_options(options.env_option_overrides)
    with _jaxlib.within(module.context):
        try:
            _refuse_other_layouts(module.operation)
            program = make_program(_source_of(module.operation, options, [it.id for it in devices]), callbacks)
        except _native.Error as error:
            raise jax.errors.JaxRuntimeError(f"ABORTED: {error}") from None
        outline = outline_of(module.operation)
    number = options.profile_version = next(_numbers)
    _compiled[number] = program
    try:
        return _jax_internals.compile_and_load(client, outline, devices, options, [])
    finally:
        del _compiled[number]


def _refuse_other_layouts(module: Any) -> None:
    for port in itertools.chain(*port_attributes(module)):
        layout = port["mhlo.layout_mode"].value if "mhlo.layout_mode" in port else ""
        from_minor = list(map(int, re.findall(r"\d+", layout.partition(":")[0])))
        if from_minor != sorted(from_minor, reverse=True):
            raise _native.Error(
                f"arrays on the ranks are row-major, and cannot have the layout {tuple(from_minor[::-1])}; "
                "use Layout.AUTO, or transpose the array"
            )


def _source_of(module: Any, options: Any, members: list[int]) -> _source.Source:
    build = options.executable_build_options
    open_ports = (build.allow_spmd_sharding_propagation_to_parameters, build.allow_spmd_sharding_propagation_to_output)
    return _source.Source(module, open_ports, members, options.num_replicas)


def _members(options: Any) -> list[int]:
    from .._protos import assigned_devices

    assignment, ranks = options.device_assignment, options.num_replicas * options.num_partitions
    return list(range(ranks)) if assignment is None else assigned_devices(assignment.serialize())


class _Compiler:
    """What the plugin calls."""

    def compile(self, code: bytes, serialized_options: bytes) -> Program:
        """A program that was given straight to the client has yet to be compiled."""
        options = _jax_internals.CompileOptions.ParseFromString(serialized_options)
        if program := _compiled.get(options.profile_version):
            return program
        with _jaxlib.within():
            return make_program(_source_of(_jaxlib.parse(code), options, _members(options)))

    def deserialize(self, serialized: bytes, serialized_options: bytes) -> Program:
        with _jaxlib.within():
            source = _source.deserialize(serialized)
            _lapack.start_for(_jaxlib.Ops(source.module))
            options = _jax_internals.CompileOptions.ParseFromString(serialized_options) if serialized_options else None
            if options and options.device_assignment and len(members := _members(options)) == len(source.members):
                source.members = members
            return make_program(source)

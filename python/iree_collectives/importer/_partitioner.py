"""Runs XLA's partitioner. No API gives it alone, so a CPU compile runs only its passes, and dumps the result."""

import contextlib
import dataclasses
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from .. import _jax_internals
from .._native import Error
from . import _jaxlib
from ._jaxlib import ir

# Whether XLA chooses the sharding of each argument, and of each result.
OpenPorts = Sequence[Sequence[bool]]

_PREFIX = "iree_collectives_partitioned_"
_numbers = itertools.count()


@dataclasses.dataclass
class Dumps:
    """Each is for `from_dump`."""

    # The whole program as the partitioner got it, with a sharding on every op.
    propagated: bytes
    per_rank: bytes


def partition(module: Any, grid: tuple[int, int], uses_shardy: bool, open_ports: OpenPorts) -> Dumps:
    passes = [_jax_internals.PARTITIONER_PASS] if grid[1] > 1 else _jax_internals.SHARDING_REMOVAL_PASSES
    options = _options(grid, uses_shardy, open_ports)
    with tempfile.TemporaryDirectory() as folder:
        _dump_only(options, passes, folder)
        refusal = _compile_until_stopped(module, options)
        before, after = (
            sorted(dump for name in passes for dump in Path(folder).glob(f"*.{side}_{name}.*pb"))
            for side in ("before", "after")
        )
        if not (before and after):
            raise Error(f"XLA cannot partition it: {refusal}")
        return Dumps(before[-1].read_bytes(), after[-1].read_bytes())


def from_dump(dump: bytes, original: Any) -> Any:
    """It takes the name of `original`."""
    # Loading protobuf takes longer than an unsharded program's whole import.
    from .._protos import module_of_dump

    module = _jaxlib.parse(_jax_internals.hlo_to_stablehlo(module_of_dump(dump)))
    has_name = "sym_name" in original.attributes
    module.attributes["sym_name"] = original.attributes["sym_name"] if has_name else ir.StringAttr.get("main")
    return module


def _options(grid: tuple[int, int], uses_shardy: bool, open_ports: OpenPorts) -> Any:
    options = _jax_internals.CompileOptions()
    options.num_replicas, options.num_partitions = grid
    options.device_assignment = _jax_internals.DeviceAssignment.create(np.arange(grid[0] * grid[1]).reshape(grid))
    options.env_option_overrides = [
        # XLA would give groups as axes of a reordered mesh, and the conversion to StableHLO loses that order.
        ("xla_enable_rgv3_materialization", False),
        # It aborts if passes are both enabled and disabled, as the user's `XLA_FLAGS` may have them.
        ("xla_disable_hlo_passes", ""),
    ]
    build = options.executable_build_options
    build.debug_options.xla_enable_hlo_passes_only = ",".join(_jax_internals.PARTITIONING_PASSES)
    build.use_spmd_partitioning, build.use_shardy_partitioner = True, uses_shardy
    build.allow_spmd_sharding_propagation_to_parameters = list(open_ports[0]) or [False]
    build.allow_spmd_sharding_propagation_to_output = list(open_ports[1]) or [False]
    return options


def _dump_only(options: Any, passes: Sequence[str], folder: str) -> None:
    """Each of these overrides the user's `XLA_FLAGS`."""
    debug = options.executable_build_options.debug_options
    debug.xla_dump_to, debug.xla_dump_hlo_pass_re, debug.xla_dump_max_hlo_modules = folder, "|".join(passes), -1
    debug.xla_dump_hlo_module_re = debug.xla_dump_hlo_pipeline_re = ".*"
    debug.xla_enable_dumping = debug.xla_dump_hlo_as_proto = True
    debug.xla_dump_compress_protos = debug.xla_dump_hlo_as_text = False
    debug.xla_dump_hlo_as_dot = debug.xla_dump_hlo_as_html = debug.xla_dump_hlo_as_url = False


def _compile_until_stopped(module: Any, options: Any) -> str:
    """Gives why the compile ended. Once the program is partitioned, that does not matter."""
    # A client of our own, so that the user's device count does not matter and does not change.
    client = _jax_internals.make_cpu_client(num_devices=options.num_replicas * options.num_partitions)
    name, renamed = f"{_PREFIX}{next(_numbers)}_", _jaxlib.copy(module)
    renamed.attributes["sym_name"] = ir.StringAttr.get(name)
    try:
        with _stopping(name):
            client.compile_and_load(_jaxlib.bytecode(renamed), client.devices(), options)
    except jax.errors.JaxRuntimeError as error:
        return str(error)[:2000]
    return "it made no dump"


def _stop_if_ours(serialized: bytes) -> None:
    """It sees other threads' modules too. The name is a module's first field."""
    if _PREFIX.encode() in serialized[:64]:
        raise InterruptedError("it made no dump")


# A thread that is compiling when a hook is cleared lets go of it without the GIL. That must never free it, even where
# such a thread and another have miscounted its references.
_SPARE_REFERENCES = [_stop_if_ours] * 1000


@contextlib.contextmanager
def _stopping(name: str) -> Iterator[None]:
    """Ends the compile of the module of this name before any code is made."""
    for stage in _jax_internals.HLO_HOOK_STAGES:
        _jax_internals.register_hlo_hook(name, stage, _stop_if_ours)
    try:
        yield
    finally:
        for stage in _jax_internals.HLO_HOOK_STAGES:
            _jax_internals.clear_hlo_hook(name, stage)

"""Compiles and runs single ops on a CPU client of our own, which heeds none of JAX's settings."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from .. import _jax_internals


@functools.cache
def _client() -> Any:
    # A call then runs on the thread that makes it.
    return _jax_internals.make_cpu_client(asynchronous=False, num_devices=1)


def _devices_and_options() -> tuple[Any, Any]:
    return _jax_internals.DeviceList(tuple(_client().devices())), _jax_internals.CompileOptions()


def check_options(given: Sequence[tuple[str, Any]]) -> None:
    """XLA judges the names and types of `compiler_options`. Most change only speed, or allow what we need not do."""
    if not given:
        return
    for name, value in given:
        if name == "xla_dump_to" or (name == "xla_cpu_ftz" and not value):
            raise jax.errors.JaxRuntimeError(f"INVALID_ARGUMENT: No such compile option: '{name}', on this backend")
    devices, options = _devices_and_options()
    options.env_option_overrides = given
    _client().compile_and_load("func.func @main() { return }", devices, options)


def costs(code: bytes) -> dict[str, float]:
    """XLA's estimates, such as `flops`, for the ops as they stand."""
    return dict(_jax_internals.analyse_costs(_client(), _jax_internals.to_xla_computation(code).as_hlo_module()))


def compile(code: bytes) -> bytes:
    return bytes(_client().serialize_executable(_client().compile_and_load(code, *_devices_and_options())))


def load(serialized: bytes, types: Sequence[tuple[Any, Sequence[int]]]) -> Callable[[Sequence[Any]], list[Any]]:
    """A function from NumPy arrays of these dtypes and shapes to others."""
    execute = _client().deserialize_executable(serialized, *_devices_and_options()).execute_sharded
    devices, put = _client().devices(), _jax_internals.batched_device_put
    sharding = jax.sharding.make_single_device_sharding(devices[0])
    abstract = [jax.core.ShapedArray(tuple(shape), dtype) for dtype, shape in types]

    def call(arrays: Sequence[Any]) -> list[Any]:
        with jax.transfer_guard_host_to_device("allow"):
            placed = [
                put(of_type, sharding, [array], devices, True, enable_x64=True)
                for of_type, array in zip(abstract, arrays, strict=True)
            ]
        return [np.asarray(shards[0]) for shards in execute(placed).disassemble_into_single_device_arrays()]

    return call

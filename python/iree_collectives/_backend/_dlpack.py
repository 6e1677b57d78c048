"""DLPack for the ranks' arrays, where jaxlib does for a plugin less than for its own CPU backend."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# DLPack's number for the host's memory.
CPU = 1


def device_of(platform: str, original: Callable[[Any], tuple[int, int]], array: Any) -> tuple[int, int]:
    """Wraps `Array.__dlpack_device__`."""
    return (CPU, 0) if _is_on(platform, array) else original(array)


def export(platform: str, original: Callable[..., Any], array: Any, **options: Any) -> Any:
    """Wraps jaxlib's exporter. JAX's CPU backend borrows the array's own bytes, and lends them on."""
    if _is_on(platform, array):
        with jax.transfer_guard("allow"), jax.enable_x64(), jax.ensure_compile_time_eval():
            array = jax.device_put(np.asarray(array), jax.local_devices(backend="cpu")[0], may_alias=True)
    return original(array, **options)


def adopt(
    platform: str, original: Callable[..., Any], capsule: Any, device: Any, stream: Any, copy: bool | None, *rest: Any
) -> Any:
    """Wraps jaxlib's importer, which can copy only for its CPU backend. That decides, and lends the result on."""
    if device.platform != platform:
        return original(capsule, device, stream, copy, *rest)
    on_cpu = original(capsule, jax.local_devices(backend="cpu")[0], stream, copy, *rest)
    adopted = original(on_cpu.__dlpack__(), device, stream, False, *rest)
    # The CPU backend borrows aligned bytes even when it is told to copy.
    return jax.device_put(adopted, may_alias=False) if copy else adopted


def _is_on(platform: str, array: Any) -> bool:
    devices = array.sharding.device_set
    return len(devices) == 1 and next(iter(devices)).platform == platform

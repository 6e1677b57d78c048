"""DLPack for the ranks' arrays. jaxlib exports and copies only for its own backends, so XLA passes the bytes on."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# DLPack's number for the host's memory.
_CPU = 1


def device_of(original: Callable[[Any], tuple[int, int]], array: Any) -> tuple[int, int]:
    """Wraps `Array.__dlpack_device__`."""
    return (_CPU, 0) if _is_on_a_rank(array) else original(array)


def export(xlas_cpu: Callable[[], Any], original: Callable[..., Any], array: Any, **options: Any) -> Any:
    """Wraps jaxlib's exporter. `xlas_cpu` gives XLA's client."""
    if _is_on_a_rank(array):
        array = _in_rows(array, xlas_cpu().local_devices()[0])
    return original(array, **options)


def adopt(xlas_cpu: Callable[[], Any], original: Callable[..., Any], capsule: Any, device: Any, *options: Any) -> Any:
    """Wraps jaxlib's importer."""
    if not _is_rank(device):
        return original(capsule, device, *options)
    stream, copy, *rest = options
    on_cpu = original(capsule, xlas_cpu().local_devices()[0], *options)
    if (axes := list(on_cpu.format.layout.major_to_minor)) != sorted(axes):
        if copy is False:
            raise ValueError("arrays on the ranks are row-major, so this one requires a copy; leave out copy=False")
        return _in_rows(on_cpu, device)
    adopted = original(on_cpu.__dlpack__(), device, stream, False, *rest)
    # XLA borrows aligned bytes even when it is told to copy.
    return jax.device_put(adopted, may_alias=False) if copy else adopted


def _in_rows(array: Any, device: Any) -> Any:
    """It is copied only if it is not row-major already."""
    with jax.transfer_guard("allow"), jax.enable_x64(), jax.ensure_compile_time_eval():
        return jax.device_put(np.asarray(array, order="C"), device, may_alias=True)


def _is_rank(device: Any) -> bool:
    return bool(device.device_kind == "iree-collectives rank")


def _is_on_a_rank(array: Any) -> bool:
    devices = array.sharding.device_set
    return len(devices) == 1 and _is_rank(next(iter(devices)))

"""Makes the ranks *the* CPU, for libraries that choose their path, or refuse to run, by the platform's name."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .. import _jax_internals


class _Thread(threading.local):
    is_in_callback = False


_thread = _Thread()
# XLA's own client, while ours has its name.
_displaced: list[Any] = []


def answer_to_cpu(ours: str) -> None:
    """From now on this platform's client and devices call it "cpu", and JAX finds them by that name too."""

    def start_backend(start: Callable[[str], Any], platform: str) -> Any:
        if platform != "cpu":
            return start(platform)
        _displaced[:] = [start(platform)]
        return _jax_internals.started_backend(ours)

    def get_backend(original: Callable[..., Any], platform: Any = None) -> Any:
        return xlas_cpu() if platform == "cpu" and _thread.is_in_callback else original(platform)

    _jax_internals.rename_platform(ours, "cpu")
    _jax_internals.wrap_backend_start(start_backend)
    _jax_internals.wrap_get_backend(get_backend)


def xlas_cpu() -> Any:
    return _displaced[0] if _displaced else _jax_internals.start_default_backends()["cpu"]


@contextlib.contextmanager
def in_callback() -> Iterator[None]:
    """JAX runs a callback on its "cpu", which must be XLA's then: the ranks are waiting for the answer."""
    was, _thread.is_in_callback = _thread.is_in_callback, True
    try:
        yield
    finally:
        _thread.is_in_callback = was

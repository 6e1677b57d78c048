"""The half of the JAX backend that must call JAX. The other half is the PJRT plugin, in Rust."""

import functools
from typing import Any

from .. import _jax_internals
from . import _jax_hooks


@functools.cache
def register() -> None:
    """Tells JAX of the backend, and starts nothing."""
    _jax_hooks.register()


def devices() -> list[Any]:
    _jax_internals.start_default_backends()
    register()
    return list(_jax_internals.start_backend(_jax_hooks.PLATFORM).devices())

"""JAX's typed PRNG keys, which a module takes and gives as their uint32 data."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np


def is_key(value: Any) -> bool:
    """`value` may be abstract. Without JAX there are no keys."""
    jax, dtype = sys.modules.get("jax"), getattr(value, "dtype", None)
    is_extended = dtype is not None and not isinstance(dtype, np.dtype) and type(dtype).__module__.startswith("jax")
    return jax is not None and is_extended and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def implementations(leaves: Sequence[Any]) -> list[tuple[int, str]]:
    """Each key's index, and the name that `wrap` takes."""
    from ._jax_internals import key_implementation

    return [(index, key_implementation(leaf.dtype)) for index, leaf in enumerate(leaves) if is_key(leaf)]


def unwrap(key: Any, implementation: str | None, name: str) -> Any:
    import jax

    from ._jax_internals import key_implementation

    if implementation not in (None, found := key_implementation(key.dtype)):
        raise TypeError(f"{name} is a key of {found}, expected one of {implementation}")
    return jax.random.key_data(key)


def wrap(data: Any, implementation: str) -> Any:
    import jax

    return jax.random.wrap_key_data(data, impl=implementation)

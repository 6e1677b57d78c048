"""NumPy's side of an element type: its dtype, what converts to it, and an array's bytes."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NAMES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_PREFIXES = {"i": "int", "ui": "uint", "f": "float"}


def dtype_of(element: str) -> np.dtype[Any]:
    name = _NAMES.get(element) or re.sub("^[a-z]+", lambda it: _PREFIXES[it[0]], element).replace("E", "_e").lower()
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    scalar: type[np.generic] = getattr(ml_dtypes, name)
    return np.dtype(scalar)


def converted(value: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """As in JAX, Python numbers take the wanted type, and 64-bit arrays may become 32-bit."""
    array = np.asarray(value)
    if array.dtype == dtype:
        return array
    narrows = array.dtype.kind == dtype.kind and array.dtype.name.endswith("128" if dtype.kind == "c" else "64")
    if not (narrows or isinstance(value, int | float) or array.dtype.newbyteorder() == dtype):
        raise TypeError(f"{name} is {array.dtype}, expected {dtype}")
    result = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise ValueError(f"{name} has values that {dtype} cannot hold")
    return result


def shape_and_bytes(array: NDArray[Any]) -> tuple[tuple[int, ...], NDArray[np.uint8]]:
    """The bytes are a view if the array is contiguous, and otherwise a copy."""
    return array.shape, array.ravel().view(np.uint8)

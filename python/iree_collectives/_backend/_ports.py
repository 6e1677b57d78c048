"""Arrays as the plugin knows them: a type and some bytes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dtypes import dtype_of, shape_and_bytes
from .._native import Error
from ..importer._jaxlib import ir

# MLIR's name for the element type, and the shape. None for a token.
Port = tuple[str, list[int]] | None
# It takes each argument's bytes as a read-only buffer, which is no copy and may be kept.
HostFunction = Callable[[list[Any]], list[Any]]


def port_of(of_type: Any) -> Port:
    if str(of_type) == "!stablehlo.token":
        return None
    if not (isinstance(of_type, ir.RankedTensorType) and of_type.has_static_shape):
        raise Error(f"the backend takes and gives arrays of fixed shapes, and not a {of_type}")
    return str(of_type.element_type), list(of_type.shape)


def array_types(ports: Sequence[Port]) -> list[tuple[np.dtype[Any], list[int]]]:
    return [(dtype_of(port[0]), port[1]) for port in ports if port]


def size_of(ports: Sequence[Port]) -> int:
    return sum(dtype.itemsize * math.prod(shape) for dtype, shape in array_types(ports))


def on_bytes(function: Callable[[Sequence[Any]], Sequence[Any]], ports: Sequence[Port]) -> HostFunction:
    """A function of arrays of the types of `ports`, as the plugin calls it."""
    types = array_types(ports)

    def call(arguments: list[Any]) -> list[Any]:
        arrays = [np.ndarray(shape, dtype, data) for (dtype, shape), data in zip(types, arguments, strict=True)]
        return [shape_and_bytes(np.asarray(result)) for result in function(arrays)]

    return call

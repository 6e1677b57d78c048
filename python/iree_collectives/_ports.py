"""How a global NumPy array is cut into the ranks' tensors."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Shape = tuple[int, ...]
Index = tuple[Any, ...]

_NAMES = {"i1": "bool", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}
_PREFIXES = {"i": "int", "ui": "uint", "f": "float"}


@dataclass(frozen=True)
class Sharding:
    """A global array cut into equal tiles. If it is `stacked`, a tensor lacks its leading axis."""

    tiles: Shape
    tile_of_rank: Shape
    stacked: bool

    @staticmethod
    def by_rank(dimensions: int, ranks: int) -> "Sharding":
        return Sharding((ranks,) + (1,) * dimensions, tuple(range(ranks)), stacked=True)

    def tile_shape(self, shape: Shape) -> Shape:
        return (1,) * self.stacked + tuple(shape)

    def global_shape(self, shape: Shape) -> Shape:
        return tuple(length * tiles for length, tiles in zip(self.tile_shape(shape), self.tiles, strict=True))

    def index(self, shape: Shape, rank: int) -> Index:
        """Selects a rank's tile, as a view even if it has no dimensions."""
        tile, slices = self.tile_of_rank[rank], []
        for length, tiles in zip(reversed(self.tile_shape(shape)), reversed(self.tiles), strict=True):
            tile, place = divmod(tile, tiles)
            slices.append(slice(place * length, (place + 1) * length))
        return (*reversed(slices), ...)


@dataclass(frozen=True)
class Port:
    """An argument, a result or a stream."""

    element: str
    # Of one rank's tensor. None is a dynamic length.
    shape: tuple[int | None, ...]
    sharding: Sharding

    @staticmethod
    def from_description(description: dict[str, Any], ranks: int) -> "Port":
        shape, given = tuple(description["shape"]), description.get("sharding")
        sharding = given and Sharding(tuple(given["tiles"]), tuple(given["tile_of_rank"]), given["stacked"])
        return Port(description["element"], shape, sharding or Sharding.by_rank(len(shape), ranks))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        if self.element == "bf16" or self.element.startswith("f8"):
            import ml_dtypes

            scalar: type[np.generic] = getattr(
                ml_dtypes, _NAMES.get(self.element, f"float8_{self.element[2:].lower()}")
            )
            return np.dtype(scalar)
        return np.dtype(_NAMES.get(self.element) or re.sub("^[a-z]+", lambda it: _PREFIXES[it[0]], self.element))

    def converted(self, value: Any, name: str) -> NDArray[Any]:
        """As in JAX, Python numbers take the port's type, and 64-bit arrays may become 32-bit."""
        array, dtype = np.asarray(value), self.dtype
        if array.dtype == dtype:
            return array
        narrows = array.dtype.kind == dtype.kind and array.dtype.name.endswith("128" if dtype.kind == "c" else "64")
        if not (narrows or isinstance(value, int | float) or array.dtype.newbyteorder() == dtype):
            raise TypeError(f"{name} is {array.dtype}, expected {dtype}")
        converted = array.astype(dtype)
        if dtype.kind in "biu" and not np.array_equal(converted, array):
            raise ValueError(f"{name} has values that {dtype} cannot hold")
        return converted

    def tensor_shape(self, global_shape: Shape, name: str) -> Shape:
        """The shape of one rank's part of a global array."""
        sharding, stacked = self.sharding, self.sharding.stacked
        if len(global_shape) == len(sharding.tiles):
            found = [length // tiles for length, tiles in zip(global_shape, sharding.tiles, strict=True)][stacked:]
            shape = tuple(actual if fixed is None else fixed for fixed, actual in zip(self.shape, found, strict=True))
            if sharding.global_shape(shape) == global_shape:
                return shape
        lengths = sharding.global_shape(tuple(-1 if length is None else length for length in self.shape))
        expected = str(tuple("any" if length < 0 else length for length in lengths)).replace("'", "")
        raise ValueError(f"{name} has shape {global_shape}, expected {expected}" + ", with a row per rank" * stacked)


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view if the array is contiguous, and otherwise a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)

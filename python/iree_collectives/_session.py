"""One function of a module, loaded on the process's ranks."""

import contextlib
import json
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _exit, _keys, _native, _start, _trees  # noqa: F401, since `_start` must see every fork
from ._dtypes import converted, dtype_of, shape_and_bytes
from ._resident import Resident
from ._signature import Place, Signature


class Session:
    """One function of a module, loaded on its ranks. Get one from `Module.session`.

    Arrays are global. Where the module says how one is sharded, each rank gets its shard; otherwise
    it has a leading axis with a row for each rank. Under mpirun every process makes the same calls,
    and gets the same results. A failure on any rank raises `Error` everywhere, and ends the session.

    A process's sessions share their ranks, so one takes another's `Resident`s, and their calls run in turn.
    """

    def __init__(self, native: _native.Session, description: str, signature: Signature | None) -> None:
        described = json.loads(description)
        self._native = native
        self._function: str = described["name"]
        self.ranks: int = native.ranks
        """The number of ranks that the function runs on."""
        self.local_ranks: tuple[int, ...] = tuple(native.local_ranks)
        """Those that this process runs."""
        self._arguments = [dtype_of(element) for element in described["arguments"]]
        self._results = [dtype_of(element) for element in described["results"]]
        self._streams: list[dict[str, Any]] = described["streams"]
        self._signature = signature or Signature.flat(len(self._arguments), len(self._results))
        self._paths = [_trees.leaf_paths(structure) for structure in self._signature.arguments]
        self._places = self._signature.places
        self._names = [
            f"argument {it}{path}" for it, paths in zip(self._places, self._paths, strict=True) for path in paths
        ]

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        """Calls the function on arrays, `Resident`s or pytrees of them, and gives NumPy arrays.

        `out` has the results' structure, and receives them. Other Python threads run meanwhile.
        PRNG keys come back typed if a typed one went in, and otherwise as their data.
        """
        targets = [None] * len(self._results) if out is None else _trees.leaves(out)
        if len(targets) != len(self._results):
            raise ValueError(f"out has {len(targets)} arrays, but there are {len(self._results)} results")
        leaves = self._all_leaves(arguments, keywords)
        results = [result.numpy(target) for result, target in zip(self._call(leaves), targets, strict=True)]
        if self._signature.result_keys and any(map(_keys.is_key, leaves)):
            for index, implementation in self._signature.result_keys:
                results[index] = _keys.wrap(results[index], implementation)
        return self._signature.build_results(results)

    def call_resident(self, /, *arguments: Any, **keywords: Any) -> Any:
        """As a call, but the results stay on the ranks, as `Resident`s."""
        return self._signature.build_results(self._call(self._all_leaves(arguments, keywords)))

    def put(self, position: Place, value: Any) -> Any:
        """Loads `value` onto the ranks, for any number of calls. `position` skips static arguments, or is a keyword."""
        if position not in self._places:
            raise ValueError(f"'{self._function}' has {len(self._paths)} arguments, and none at position {position}")
        position = self._places.index(position)
        self._signature.check_classes(position, value)
        leaves = enumerate(self._leaves(position, value), sum(map(len, self._paths[:position])))
        arrays = [(at, self._native.put(at, self._passed(at, leaf), self._names[at])) for at, leaf in leaves]
        return self._signature.build_argument(position, [Resident(it, self._arguments[at]) for at, it in arrays])

    def feed(self, stream: str | int, transfers: ArrayLike) -> None:
        """Queues data of shape (transfers, ranks, ...) for a stream: a channel handle, or "infeed"."""
        index, dtype = self._stream(stream, "in")
        self._native.feed(index, shape_and_bytes(converted(transfers, dtype, f"stream {stream}")))

    def take(self, stream: str | int) -> NDArray[Any]:
        """What the program has written to a stream since the last `take`, with shape (transfers, ranks, ...)."""
        index, dtype = self._stream(stream, "out")
        return np.ascontiguousarray(Resident(self._native.take(index), dtype).numpy().swapaxes(0, 1))

    @property
    def is_open(self) -> bool:
        """False once the session has been closed, or has failed."""
        return self._native.is_open

    def close(self) -> None:
        """Unloads the function. Under mpirun it waits for the other processes to do the same."""
        self._native.close(waits=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, cause: BaseException | None, __: object) -> None:
        _exit.note(cause)
        # The peers may never come, and neither they nor their failure may hide why we are leaving.
        with contextlib.suppress(*([] if cause is None else [_native.Error])):
            self._native.close(waits=cause is None)

    def _all_leaves(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
        values = self._signature.bind(self._function, arguments, keywords)
        return [leaf for position, value in enumerate(values) for leaf in self._leaves(position, value)]

    def _call(self, leaves: list[Any]) -> list[Resident]:
        results = self._native.call([self._passed(index, leaf) for index, leaf in enumerate(leaves)], self._names)
        return list(map(Resident, results, self._results))

    def _leaves(self, position: int, value: Any) -> list[Any]:
        paths = self._paths[position]
        if paths == [""]:
            return [value]
        if (found := _trees.leaf_paths(_trees.structure_of(value))) != paths:
            raise ValueError(f"argument {self._places[position]} has the leaves {found}, expected {paths}")
        return _trees.leaves(value)

    def _passed(self, index: int, leaf: Any) -> Any:
        """A leaf of the arguments, as the native session takes it."""
        if isinstance(leaf, Resident) and leaf.dtype == self._arguments[index]:
            return leaf._native
        if _keys.is_key(leaf):
            leaf = _keys.unwrap(leaf, dict(self._signature.argument_keys).get(index), self._names[index])
        return shape_and_bytes(converted(leaf, self._arguments[index], self._names[index]))

    def _stream(self, name: str | int, direction: str) -> tuple[int, np.dtype[Any]]:
        known = {it["name"]: index for index, it in enumerate(self._streams) if it["direction"] == direction}
        if str(name) not in known:
            raise ValueError(f"unknown stream {name}; the module's {direction}put streams are {list(known)}")
        return known[str(name)], dtype_of(self._streams[known[str(name)]]["element"])

"""A compiled program."""

import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

from . import _native
from ._files import write_whole
from ._session import Session
from ._signature import REFLECTION_KEY, Signature

# By process, since a forked child may inherit a lock that is held.
_opening: defaultdict[int, threading.Lock] = defaultdict(threading.Lock)


class Module:
    """A compiled program: the contents of a vmfb. It is native code, so it must be trusted."""

    def __init__(self, contents: bytes, name: str = "the module", *, _signature: Signature | None = None) -> None:
        self._contents = contents
        self._native = _native.Module(name, contents)
        stored = self._native.attribute(REFLECTION_KEY)
        self._signature = _signature or (Signature.decode(stored) if stored else None)
        self._session: Session | None = None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a vmfb, for `load` or for `run_rank`."""
        write_whole(Path(path), self._contents)

    def session(
        self,
        function: str = "main",
        *,
        ranks: int | None = None,
        driver: str | None = None,
        backend: str = "auto",
        timeout: float | None = None,
    ) -> Session:
        """Loads a function on the ranks. The options are `run_rank`'s. Under mpirun, every process must call this."""
        native = _native.Session(self._native, function, ranks, driver, backend, timeout)
        return Session(native, self._native.describe(function), self._signature)

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        """Calls `main` as `Session.__call__` does, in a session that the module keeps."""
        with _opening[os.getpid()]:
            if self._session is None or not self._session.is_open:
                self._session = self.session()
        return self._session(*arguments, out=out, **keywords)


def load(path: str | os.PathLike[str], *, results_like: Any = None) -> Module:
    """Reads a vmfb, from `Module.save` or from a compiler.

    A file cannot hold classes. To get results in your own, give `results_like`: any pytree with their structure.
    """
    module = Module(Path(path).read_bytes(), os.fspath(path))
    if results_like is not None:
        if module._signature is None:
            raise ValueError(f"{path} has no pytrees for results_like to match; make it with iree_collectives.compile")
        module._signature = module._signature.with_results_like(results_like)
    return module

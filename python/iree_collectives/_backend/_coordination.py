"""Stands in for the client of `jax.distributed`, through which Orbax and others coordinate their processes.

JAX's own needs a server with an address and a port, and aborts the interpreter when a peer dies. This uses the job.
"""

import atexit
import collections
import contextlib
import itertools
import json
import sys
import threading
import time
from collections.abc import Iterator, Sequence

import jax

from .. import _native

_BARRIERS, _EXITED = "iree_collectives/barriers/", "iree_collectives/exited/"
_PREEMPTION, _ROLL_CALL = "iree_collectives/preemption/", "iree_collectives/roll_call"
_LONGEST_PAUSE = 0.1
_NOTICE_POLL = 0.2
# Such a wait still ends if a process exits or the job fails.
_NO_LIMIT = sys.maxsize


def _ask(verb: str, **fields: object) -> list[tuple[str, str]]:
    try:
        return _native.ask_store(json.dumps({verb: fields}))
    except _native.Error as error:
        raise jax.errors.JaxRuntimeError(f"ABORTED: {error}") from None


def _attempts(timeout_in_ms: int) -> Iterator[None]:
    start = time.monotonic()
    yield
    while (waited := time.monotonic() - start) < timeout_in_ms / 1000:
        time.sleep(min(waited / 4, _LONGEST_PAUSE))
        yield


class Client:
    """The methods, their parameters and how their errors start are those of jaxlib's `DistributedRuntimeClient`."""

    def __init__(self, process: int, processes: int) -> None:
        self._process, self._processes = process, processes
        self._uses: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)

    def key_value_set(self, key: str, value: str, allow_overwrite: bool = False) -> None:
        if _ask("put", key=key, value=value, replaces=allow_overwrite) and not allow_overwrite:
            raise jax.errors.JaxRuntimeError(f"ALREADY_EXISTS: key {key} already exists.")

    def key_value_try_get(self, key: str) -> str:
        if not (found := _ask("get", key=key)):
            raise jax.errors.JaxRuntimeError(f"NOT_FOUND: Config key {key} not found.")
        return found[0][1]

    def blocking_key_value_get(self, key: str, timeout_in_ms: int) -> str:
        for _ in _attempts(timeout_in_ms):
            are_alone = len(self._exited()) == self._processes - 1
            if found := _ask("get", key=key):
                return found[0][1]
            if are_alone:
                raise jax.errors.JaxRuntimeError(f"ABORTED: the other processes have exited without setting {key}")
        raise jax.errors.JaxRuntimeError(f"DEADLINE_EXCEEDED: no process set {key} in {timeout_in_ms / 1000:g} s")

    def key_value_dir_get(self, key: str) -> list[tuple[str, str]]:
        return _ask("list", prefix=key.rstrip("/") + "/")

    def key_value_delete(self, key: str) -> None:
        _ask("remove", key=key)

    def key_value_increment(self, key: str, increment: int) -> int:
        return int(_ask("add", key=key, amount=increment)[0][1])

    def key_value_set_bytes(self, key: str, value: bytes, allow_overwrite: bool = False) -> None:
        self.key_value_set(key, value.decode("latin-1"), allow_overwrite)

    def key_value_try_get_bytes(self, key: str) -> bytes:
        return self.key_value_try_get(key).encode("latin-1")

    def blocking_key_value_get_bytes(self, key: str, timeout_in_ms: int) -> bytes:
        return self.blocking_key_value_get(key, timeout_in_ms).encode("latin-1")

    def key_value_dir_get_bytes(self, key: str) -> list[tuple[str, bytes]]:
        return [(name, value.encode("latin-1")) for name, value in self.key_value_dir_get(key)]

    def wait_at_barrier(self, barrier_id: str, timeout_in_ms: int, process_ids: Sequence[int] | None = None) -> None:
        members = set(process_ids or range(self._processes))
        name = f"{_BARRIERS}{barrier_id}/{hash(frozenset(members))}"
        key = f"{name}/{next(self._uses[name])}"
        # A stranger spoils it for all, since the processes then disagree on who takes part.
        arrived = self.key_value_increment(key, 1 if self._process in members else -self._processes)
        for _ in _attempts(timeout_in_ms):
            # In this order, one that has passed the barrier and then exited has been counted.
            gone = members & self._exited()
            if (arrived := self.key_value_increment(key, 0)) == len(members):
                return
            if arrived < 0:
                raise jax.errors.JaxRuntimeError(
                    f"INVALID_ARGUMENT: A non-participating task called the barrier {barrier_id} of {sorted(members)}"
                )
            if gone:
                raise jax.errors.JaxRuntimeError(f"ABORTED: process {min(gone)} exited before the barrier {barrier_id}")
        raise jax.errors.JaxRuntimeError(
            f"DEADLINE_EXCEEDED: Barrier timed out. {arrived} of {len(members)} processes reached the barrier "
            f"{barrier_id} in {timeout_in_ms / 1000:g} s"
        )

    def get_live_nodes(self, process_ids: Sequence[int]) -> dict[int, int]:
        """Each with its incarnation. A process that dies ends the job, so this gives all of them or raises."""
        self.wait_at_barrier(_ROLL_CALL, _NO_LIMIT, process_ids)
        return dict.fromkeys(process_ids, 0)

    def shutdown(self) -> None:
        """This runs as Python exits. A failure has been raised where it mattered."""
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self.key_value_set(f"{_EXITED}{self._process}", "")

    def _exited(self) -> set[int]:
        return {int(key.removeprefix(_EXITED)) for key, _ in self.key_value_dir_get(_EXITED)}


class Preemptions:
    """Stands in for JAX's manager of preemptions. After SIGTERM to any process, all of them choose one step to stop at.

    A thread in each watches for the notice, and proposes the step after the last that its process has asked about. The
    greatest is chosen. Until the first question, SIGTERM ends a process as usual.
    """

    def __init__(self) -> None:
        # Held from a proposal until the choice, so that no process goes past that.
        self._lock = threading.Lock()
        self._has_ended = threading.Event()
        self._watcher: threading.Thread | None = None
        self._last_step = 0
        self._chosen: int | None = None

    def reached_sync_point(self, step_id: int) -> bool:
        with self._lock:
            self._last_step = step_id
            if self._watcher is None:
                _native.was_asked_to_terminate()
                client = Client(jax.process_index(), jax.process_count())
                self._watcher = threading.Thread(target=self._watch, args=[client], name="preemptions", daemon=True)
                self._watcher.start()
                atexit.register(self.shutdown)
            return step_id == self._chosen

    def shutdown(self) -> None:
        self._has_ended.set()
        if self._watcher is not None:
            self._watcher.join(_NOTICE_POLL)

    def _watch(self, client: Client) -> None:
        # A failure of the job is raised by the next call that needs it.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            while not client.key_value_increment(f"{_PREEMPTION}notices", int(_native.was_asked_to_terminate())):
                if self._has_ended.wait(_NOTICE_POLL):
                    return
            with self._lock:
                client.key_value_set(f"{_PREEMPTION}steps/{jax.process_index()}", str(self._last_step + 1))
                client.wait_at_barrier(_PREEMPTION, _NO_LIMIT)
                self._chosen = max(int(step) for _, step in client.key_value_dir_get(f"{_PREEMPTION}steps"))

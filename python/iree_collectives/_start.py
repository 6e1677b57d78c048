"""What Python knows of how this process was started, for the engine to find the job's other processes."""

import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _exit

# The clients of `jax.distributed` that belong to the processes that this one was forked from.
_inherited: list[Any] = []


@dataclasses.dataclass
class Store:
    """That of `jax.distributed`. `get` waits for a key, for up to a number of milliseconds."""

    process: int
    processes: int
    put: Callable[[str, str], None]
    get: Callable[[str, int], str]


def is_worker() -> bool:
    """Whether `multiprocessing` started this process, which then has its parent's variables but not its place."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return False
    # A spawned child imports the main module before it knows its parent.
    return multiprocessing.parent_process() is not None or hasattr(multiprocessing.current_process(), "_inheriting")


def shared_store() -> Store | None:
    """None unless `jax.distributed.initialize` has joined several processes."""
    state = _exit.distributed_state()
    if state is None or state.coordinator_address is None or state.num_processes == 1:
        return None
    if state.client is None or state.client in _inherited:
        return None
    _exit.go_first()
    return Store(state.process_id, state.num_processes, state.client.key_value_set, state.client.blocking_key_value_get)


os.register_at_fork(after_in_child=lambda: _inherited.append(getattr(_exit.distributed_state(), "client", None)))

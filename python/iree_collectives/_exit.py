"""Tells the job, as far as Python knows it, whether this process is exiting with a failure."""

import atexit
import contextlib
import copy
import sys
import threading
from types import TracebackType
from typing import Any

from . import _native

_status = 0


def note(cause: BaseException | None) -> None:
    """`cause` is what a session was last left by. Python keeps no record of a `SystemExit`."""
    global _status
    if threading.current_thread() is threading.main_thread():
        code = cause.code if isinstance(cause, SystemExit) else None
        _status = code % 256 if isinstance(code, int) else int(code is not None)


def go_first() -> None:
    """Has the job hear of the exit before anything that has registered for it so far."""
    atexit.register(_prepare)


def _prepare() -> None:
    has_raised = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    if _native.prepare_to_exit(_status or int(has_raised), "mpi4py.MPI" in sys.modules):
        _leave_jax_distributed()


def distributed_state() -> Any:
    """This must not import JAX, which a program that only loads modules may lack."""
    return getattr(sys.modules.get("jax._src.distributed"), "global_state", None)


def _leave_jax_distributed() -> None:
    """JAX would wait for minutes for the other processes. Only if Python gets to its end is its exit status known."""
    state = distributed_state()
    taken = copy.copy(state)
    state.client = state.service = state.preemption_sync_manager = None
    _native.call_briefly(taken.shutdown)


def _show_once(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    """Every process raises the job's failure, and their output goes to one place."""
    if not isinstance(error, RuntimeError) or hasattr(sys, "ps1") or _native.claim_failure(str(error)):
        _show(kind, error, traceback)


_show, sys.excepthook = sys.excepthook, _show_once
go_first()

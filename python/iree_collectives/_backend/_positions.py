"""Tells a program from its place in the source, so that an edit elsewhere in a file does not cost a compile."""

import array
from collections.abc import Sequence
from typing import Any

from .. import _native
from ..importer import _jaxlib
from ..importer._jaxlib import Ops, ir


def identity_of(module: Any) -> bytes:
    """A digest of all but the locations."""
    bare = _jaxlib.copy(module)
    _jaxlib.run_pass(bare, "strip-debuginfo")
    return _native.digest([_jaxlib.bytecode(bare)])


def positions_of(ops: Ops) -> tuple[list[str], bytes]:
    """Each `file:line:column` that an op has, and which op has which. If the latter are equal, the lists pair up."""
    numbers: dict[str | None, int] = {None: 0}
    known: dict[Any, int] = {}
    of_ops = array.array("I")
    for op in ops.all:
        location = op.location
        if (number := known.get(key := location.attr)) is None:
            number = known[key] = numbers.setdefault(_innermost(location), len(numbers))
        of_ops.append(number)
    return [position for position in numbers if position], of_ops.tobytes()


def moves(before: Sequence[str], now: Sequence[str]) -> dict[str, str]:
    """A profile has no columns, so each move is there without them too."""
    changed = {old: new for old, new in zip(before, now, strict=True) if old != new}
    return changed | {old.rpartition(":")[0]: new.rpartition(":")[0] for old, new in changed.items()}


def _innermost(location: Any) -> str | None:
    """The position that our messages and profiles give."""
    while isinstance(location, ir.NameLoc):
        location = location.child_loc
    if isinstance(location, ir.FileLineColLoc):
        return f"{location.filename}:{location.start_line}:{location.start_col}"
    if isinstance(location, ir.CallSiteLoc):
        return _innermost(location.callee) or _innermost(location.caller)
    return next(filter(None, map(_innermost, location.locations)), None) if isinstance(location, ir.FusedLoc) else None

"""Tells a program from its place in the source, so that an edit elsewhere in a file does not cost a compile."""

import array
from collections.abc import Iterator, Sequence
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
    known: dict[Any, list[int]] = {}
    of_ops = array.array("I")
    for op in ops.all:
        location = op.location
        if (own := known.get(key := location.attr)) is None:
            own = known[key] = [numbers.setdefault(it, len(numbers)) for it in _shown(location)]
        of_ops.extend(own)
    return [position for position in numbers if position], of_ops.tobytes()


def moves(before: Sequence[str], now: Sequence[str]) -> dict[str, str]:
    """A profile has no columns, so each move is there without them too."""
    changed = {old: new for old, new in zip(before, now, strict=True) if old != new}
    return changed | {old.rpartition(":")[0]: new.rpartition(":")[0] for old, new in changed.items()}


def _shown(location: Any) -> tuple[str | None, str | None]:
    """The positions that our messages and profiles give: the innermost, and the innermost of the user's own."""
    own = (it for it in _from_innermost(location) if "/site-packages/" not in it and "/dist-packages/" not in it)
    return next(_from_innermost(location), None), next(own, None)


def _from_innermost(location: Any) -> Iterator[str]:
    pending = [location]
    while pending:
        location = pending.pop()
        if isinstance(location, ir.NameLoc):
            pending.append(location.child_loc)
        elif isinstance(location, ir.FileLineColLoc):
            yield f"{location.filename}:{location.start_line}:{location.start_col}"
        elif isinstance(location, ir.CallSiteLoc):
            pending += [location.caller, location.callee]
        elif isinstance(location, ir.FusedLoc):
            pending += reversed(location.locations)

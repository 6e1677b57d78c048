"""Takes a program through the importer's stages, to text for people or to bytecode for our compiler."""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from . import _jaxlib
from ._cleanup import FORMAT_ATTRIBUTE, finish
from ._reading import Read, add_reflection, read_exported, read_program
from ._split import split


def import_program(source: bytes) -> str:
    """Imports StableHLO text or bytecode, or a serialized `jax.export.Exported`.

    Raises `iree_collectives.Error` if the program cannot be read or cannot run on IREE.
    """
    with _jaxlib.within():
        return _text(_per_rank(read_program(source)))


def import_exported(exported: jax.export.Exported, reflection: Mapping[str, str] | None = None) -> str:
    """Imports the result of `jax.export.export`. Entries of `reflection` reach the vmfb."""
    with _jaxlib.within():
        return _text(_per_rank(read_exported(exported, reflection)))


def import_as_bytecode(read: Callable[[], Read], *, has_shardings: bool = True) -> bytes:
    with _jaxlib.within():
        return _jaxlib.bytecode(_per_rank(read(), has_shardings=has_shardings))


def _per_rank(read: Read, *, has_shardings: bool = True) -> Any:
    module = read.module
    if FORMAT_ATTRIBUTE not in module.attributes:
        per_rank = split(module, is_global=read.is_global)
        if not has_shardings:
            per_rank.shardings = [None] * len(per_rank.shardings)
        module = finish(per_rank)
    add_reflection(module, read.reflection)
    return module


def _text(module: Any) -> str:
    """Messages name the Python source where XLA kept it, and otherwise the line of this text."""
    has_source = any('.py"' in str(op.location) for op in _jaxlib.Ops(module).all)
    return str(module.get_asm(enable_debug_info=has_source))

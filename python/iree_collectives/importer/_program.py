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


def import_as_bytecode(read: Callable[[], Read]) -> bytes:
    with _jaxlib.within():
        return _jaxlib.bytecode(_per_rank(read()))


def _per_rank(read: Read) -> Any:
    is_imported = FORMAT_ATTRIBUTE in read.module.attributes
    module = read.module if is_imported else finish(split(read.module, is_global=read.is_global))
    add_reflection(module, read.reflection)
    return module


def _text(module: Any) -> str:
    """Messages name the Python source where XLA kept it, and otherwise the line of this text."""
    has_source = any('.py"' in str(op.location) for op in _jaxlib.Ops(module).all)
    return str(module.get_asm(enable_debug_info=has_source))

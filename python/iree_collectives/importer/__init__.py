"""Turns what JAX and XLA produce into per-rank StableHLO that carries its grid and shardings.

The backend, `compile` and the import command all take a module through the same stages: `_reading` finds it in any
of its forms, `_split` makes it one rank's, and `_cleanup` respells that for our compiler.
"""

from .._native import Error

try:
    from ._program import import_exported, import_program
except ModuleNotFoundError as missing:
    raise Error(f"importing needs {missing.name}; pip install 'iree-collectives[jax]'") from None

__all__ = ["import_exported", "import_program"]

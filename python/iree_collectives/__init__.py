"""Runs sharded JAX functions and multi-rank StableHLO on IREE, in threads or under mpirun.

With `JAX_PLATFORMS=iree_collectives` the ranks are JAX's devices, and a program need not import this.
`devices` gives the same ones beside JAX's CPU.

`compile` gives a `Module`, which can be called, saved and loaded. A `Session` keeps arrays on the
ranks between calls. `iree_collectives.strided` has collectives for use inside `shard_map`.
"""

from ._compile import compile
from ._devices import devices
from ._module import Module, load
from ._native import Error, __version__
from ._resident import Resident
from ._session import Session

__all__ = ["Error", "Module", "Resident", "Session", "__version__", "compile", "devices", "load"]

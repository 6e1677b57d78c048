"""MLIR, through jaxlib's bindings. A module is always its `Operation`."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import jax

from .. import _jax_internals
from .._jax_internals import ir
from .._native import Error

__all__ = ["ir"]

# The last in which an op's attributes go by name. Later ones go by position, which StableHLO's releases change.
_BYTECODE_VERSION = 4


class Ops:
    """A module's ops by name, as they were when this was made. One that has been erased must not be touched."""

    def __init__(self, module: Any) -> None:
        # An op does not keep its module alive.
        self._module = module
        self.all: list[Any] = []
        self.by_name: dict[str, list[Any]] = defaultdict(list)
        advance = ir.WalkResult.ADVANCE

        def note(op: Any) -> Any:
            self.all.append(op)
            self.by_name[op.name].append(op)
            return advance

        module.walk(note, ir.WalkOrder.PRE_ORDER)

    def named(self, *names: str) -> list[Any]:
        return [op for name in names for op in self.by_name.get(name, ())]

    def call_targets(self) -> set[str]:
        return set(map(call_target, self.named("stablehlo.custom_call")))


def call_target(op: Any) -> str:
    return str(op.attributes["call_target_name"].value)


def definition(value: Any) -> Any:
    """The op that gives the value, or `None` for a block's argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def integer(number: int) -> Any:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(32), number)


def stablehlo(name: str, result: Any, *operands: Any, **attributes: Any) -> Any:
    """Inserts an op with one result, of this type, and gives that."""
    return ir.Operation.create(f"stablehlo.{name}", [result], list(operands), attributes).result


def body_of(op: Any) -> Any:
    return op.regions[0].blocks[0]


@contextlib.contextmanager
def within(context: Any = None) -> Iterator[None]:
    """Makes a context the current one: by default a new one, with JAX's dialects."""
    if context is None:
        context = _jax_internals.make_ir_context()
        context.allow_unregistered_dialects = True
    with context, ir.Location.unknown():
        yield


def parse(source: bytes) -> Any:
    """Text, bytecode or a portable artifact, in the current context."""
    try:
        module = ir.Module.parse(source)
        if any(op.operation.name.startswith("vhlo.") for op in module.body.operations):
            module = _jax_internals.deserialize_portable_artifact(source, ir.Context.current)
    except (ir.MLIRError, jax.errors.JaxRuntimeError, ValueError) as error:
        raise Error(f"it is not a StableHLO program that JAX {jax.__version__} can read: {str(error)[:2000]}") from None
    return module.operation


def bytecode(module: Any) -> bytes:
    written = io.BytesIO()
    module.write_bytecode(written, _BYTECODE_VERSION)
    return written.getvalue()


def copy(module: Any) -> Any:
    """Constants are shared, and not copied."""
    return module.clone(ip=False).operation


def run_pass(module: Any, name: str) -> None:
    passes = _jax_internals.PassManager.parse(f"builtin.module({name})")
    passes.enable_verifier(False)
    passes.run(module)


def mesh_of(op: Any) -> tuple[list[tuple[str, int]], list[int]]:
    """The axes of an `sdy.mesh`, and its device ids if it lists any."""
    mesh = _jax_internals.MeshAttr(op.attributes["mesh"])
    return [(axis.name, axis.size) for axis in map(_jax_internals.MeshAxisAttr, mesh.axes)], list(mesh.device_ids)

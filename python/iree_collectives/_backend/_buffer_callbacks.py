"""`jax.experimental.buffer_callback`, whose function writes its results. These stand in for jaxlib's types."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np

from ._ports import Port, array_types


class _Buffer(np.ndarray[Any, Any]):
    @property
    def writeable(self) -> bool:
        return self.flags.writeable


class _Context:
    @property
    def stage(self) -> Any:
        from jax.experimental.buffer_callback import ExecutionStage

        return ExecutionStage.EXECUTE

    @property
    def stream(self) -> NoReturn:
        raise jax.errors.JaxRuntimeError("XLA FFI GPU context is not available on a CPU")


def returning_results(
    callback: Callable[..., Any], ports: Sequence[Port], aliases: Sequence[tuple[int, int]]
) -> Callable[..., list[Any]]:
    """`ports` are the results. Each of `aliases` is an operand and the result that has its memory."""
    types = array_types(ports)

    def call(*arrays: Any) -> list[Any]:
        operands, results = list(arrays), [np.zeros(shape, dtype) for dtype, shape in types]
        for operand, result in aliases:
            results[result][...] = operands[operand]
            operands[operand] = results[result].view()
            operands[operand].flags.writeable = False
        callback(_Context(), *(it.view(_Buffer) for it in [*operands, *results]))
        return results

    return call

"""Traces a JAX function for the importer."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from .. import _jax_internals
from .._native import Error

# Messages name the user's line, and not the one of ours that traced their function.
_jax_internals.hide_from_locations(str(Path(__file__).parents[1]) + os.sep)


def export(
    function: Callable[..., Any], examples: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Any, Sequence[str], dict[int | str, Any]]:
    """A `jax.export.Exported`, the names of all the arguments' leaves, and the static arguments."""
    jitted: Any = function if isinstance(function, jax.stages.Wrapped) else jax.jit(function)
    traced = jitted.trace(*examples, **keywords)
    if callback := _first_callback(traced.jaxpr):
        raise Error(
            f"{callback} calls back into Python, which is not supported in a vmfb; "
            "return the values and use them after the call, or use the JAX backend (docs/ops.md)"
        )
    names = _jax_internals.open_jaxpr(traced.jaxpr).debug_info.arg_names or ()
    statics = _static_arguments(jitted, examples, keywords)
    try:
        return jax.export.export(jitted, platforms=["cpu"])(*examples, **keywords), names, statics
    except ValueError as refusal:
        # JAX refuses the calls that its later releases may change. The plugin says which ones cannot run.
        if not (targets := set(re.findall(r"custom_call @\"?([^\"(]+)", str(refusal)))):
            raise
    allowed = [jax.export.DisabledSafetyCheck.custom_call(target) for target in targets]
    return jax.export.export(jitted, platforms=["cpu"], disabled_checks=allowed)(*examples, **keywords), names, statics


def _first_callback(jaxpr: Any) -> str | None:
    """The place, name and types of the first primitive that runs Python."""
    for equation in jaxpr.eqns:
        if (name := equation.primitive.name).endswith("_callback") or name == "debug_print":
            types = ", ".join(it.aval.str_short() for it in equation.invars)
            return f"{_jax_internals.summarize_source(equation.source_info)}: {name} on ({types})"
        for inner in _jax_internals.jaxprs_in_params(equation.params):
            if found := _first_callback(inner):
                return found
    return None


def _static_arguments(jitted: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[int | str, Any]:
    """By position or keyword."""
    positions, names = _jax_internals.static_places(jitted)
    places = {at + len(arguments) if at < 0 else at for at in positions} | set(names)
    given: list[tuple[int | str, Any]] = [*enumerate(arguments), *keywords.items()]
    return {place: value for place, value in given if place in places}

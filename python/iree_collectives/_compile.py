"""Compiles JAX functions and StableHLO into modules."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _keys, _trees
from ._compiler import compile_cached
from ._module import Module
from ._signature import REFLECTION_KEY, Place, Signature

# What JAX and XLA leave in a program that still needs the importer.
_NEEDS_IMPORT = re.compile(rb"sdy[.\0]|mhlo\.sharding|mhlo\.spmd_|module @pmap_|StableHLO_v")
# JAX writes these on some custom calls even if nothing is sharded. They need the importer only to be taken out.
_SHARDING_RULE = re.compile(rb"sdy\.(op_)?sharding_rule")


def compile(
    program: Callable[..., Any] | str | bytes, *examples: Any, flags: Sequence[str] = (), **keywords: Any
) -> Module:
    """Compiles a sharded JAX function, or StableHLO text or bytecode, for this host's CPU.

    A function is traced with `examples` and `keywords`: its arguments, as arrays, `jax.ShapeDtypeStruct`s
    or pytrees of them. Those that its `jax.jit` makes static are compiled in. `flags` go to `iree-compile`.

    Raises `Error` with the compiler's message.
    """
    if callable(program):
        return _compile_function(program, examples, keywords, flags)
    if examples or keywords:
        raise TypeError("only a function takes example arguments")
    source = program.removeprefix("\ufeff").encode() if isinstance(program, str) else program
    return Module(compile_cached("a module", [source], flags, lambda: _imported(source)))


def _imported(source: bytes) -> bytes:
    if not _NEEDS_IMPORT.search(source):
        return source
    from .importer._program import import_as_bytecode
    from .importer._reading import read_program

    has_shardings = bool(_NEEDS_IMPORT.search(_SHARDING_RULE.sub(b"", source)))
    return import_as_bytecode(lambda: read_program(source), has_shardings=has_shardings)


def _compile_function(
    function: Callable[..., Any], examples: Sequence[Any], keywords: Mapping[str, Any], flags: Sequence[str]
) -> Module:
    from .importer._export import export
    from .importer._program import import_as_bytecode
    from .importer._reading import read_exported

    if "out" in keywords:
        raise TypeError("a call's `out` receives its results; pass the function's own `out` by position")
    exported, names, statics = export(function, examples, keywords)
    signature = _signature_of(exported, statics)
    reflection = {REFLECTION_KEY: signature.encode()}
    described = repr((exported.in_avals, exported.module_kept_var_idx, names, reflection))
    contents = compile_cached(
        exported.fun_name,
        [exported.mlir_module_serialized, described.encode()],
        flags,
        lambda: import_as_bytecode(lambda: read_exported(exported, reflection, names)),
    )
    return Module(contents, _signature=signature)


def _signature_of(exported: Any, statics: Mapping[Place, Any]) -> Signature:
    def example(definition: Any) -> Any:
        return definition.unflatten([0] * definition.num_leaves)

    positional, named = exported.in_tree.children()
    arguments = [*positional.children(), *named.children()]
    examples = list(map(example, arguments))
    parts = [{path: (kind, static) for path, kind, static in _trees.classes_in(it)} for it in examples]
    return Signature(
        list(map(_trees.structure_of, examples)),
        _trees.structure_of(example(exported.out_tree)),
        keywords=list(named.node_data()[1]),
        statics=[(place, _trees.spelled(value)) for place, value in statics.items()],
        argument_keys=_keys.implementations(exported.in_avals),
        result_keys=_keys.implementations(exported.out_avals),
        argument_classes=[
            {path: (kind.__qualname__, _trees.spelled(static)) for path, (kind, static) in it.items()} for it in parts
        ],
        static_parts=parts,
        argument_definitions=arguments,
        result_definition=exported.out_tree,
        static_values=statics,
    )

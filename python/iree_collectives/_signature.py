"""The pytrees that a compiled JAX function takes and gives, as its vmfb stores them."""

import json
from dataclasses import dataclass
from typing import Any

from . import _trees
from ._native import Error

REFLECTION_KEY = "collectives.pytrees"
VERSION = 1


@dataclass(frozen=True)
class Signature:
    # One for each positional argument.
    arguments: list[_trees.Structure]
    results: _trees.Structure
    # JAX's own tree definitions, which also know the user's classes. They do not survive saving.
    argument_definitions: list[Any] | None = None
    result_definition: Any = None

    @staticmethod
    def flat(arguments: int, results: int) -> "Signature":
        return Signature([_trees.LEAF] * arguments, _trees.structure_of(0 if results == 1 else (0,) * results))

    def encode(self) -> str:
        return json.dumps({"version": VERSION, "arguments": self.arguments, "results": self.results})

    @staticmethod
    def decode(text: str) -> "Signature":
        stored = json.loads(text)
        if stored["version"] > VERSION:
            raise Error(f"the module stores its pytrees in format {stored['version']}; upgrade iree-collectives")
        return Signature(stored["arguments"], stored["results"])

    def build_argument(self, position: int, values: list[Any]) -> Any:
        if self.argument_definitions:
            return self.argument_definitions[position].unflatten(values)
        return _trees.build(self.arguments[position], iter(values))

    def build_results(self, values: list[Any]) -> Any:
        if self.result_definition is not None:
            return self.result_definition.unflatten(values)
        return _trees.build(self.results, iter(values))

"""The arguments and results of a compiled JAX function, as its vmfb stores them."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import _trees
from ._native import Error
from ._trees import spelled

REFLECTION_KEY = "collectives.pytrees"
VERSION = 3
_STORED = ("arguments", "results", "keywords", "statics", "argument_keys", "result_keys", "argument_classes")

# An argument's position or keyword.
Place = int | str


@dataclass(frozen=True)
class Signature:
    # One for each positional argument that is not static, and then one for each of `keywords`.
    arguments: list[_trees.Structure]
    results: _trees.Structure
    keywords: list[str] = field(default_factory=list)
    # Each with the value that is compiled in, as `spelled` gives it.
    statics: list[tuple[Place, str | None]] = field(default_factory=list)
    # The leaves that are PRNG keys, each as its index and its implementation's name.
    argument_keys: list[tuple[int, str]] = field(default_factory=list)
    result_keys: list[tuple[int, str]] = field(default_factory=list)
    # For each argument, the containers that are not Python's own, by path: the class's name and its static part.
    argument_classes: list[dict[str, tuple[str, str | None]]] = field(default_factory=list)
    # These do not survive saving: JAX's own tree definitions, which know the user's classes, and the static values.
    argument_definitions: list[Any] | None = None
    result_definition: Any = None
    static_values: Mapping[Place, Any] = field(default_factory=dict)
    static_parts: Sequence[Mapping[str, tuple[type, Any]]] = ()

    @staticmethod
    def flat(arguments: int, results: int) -> "Signature":
        return Signature([_trees.LEAF] * arguments, _trees.structure_of(0 if results == 1 else (0,) * results))

    def encode(self) -> str:
        return json.dumps({"version": VERSION} | {name: getattr(self, name) for name in _STORED})

    @staticmethod
    def decode(text: str) -> "Signature":
        stored = json.loads(text)
        if (version := stored.pop("version")) > VERSION:
            raise Error(f"the module stores its pytrees in format {version}; upgrade iree-collectives")
        return Signature(**stored)

    @property
    def places(self) -> list[Place]:
        return [*range(len(self.arguments) - len(self.keywords)), *self.keywords]

    def with_results_like(self, example: Any) -> "Signature":
        import jax

        found, expected = _trees.leaf_paths(_trees.structure_of(example)), _trees.leaf_paths(self.results)
        if found != expected:
            raise ValueError(f"results_like has the leaves {found}, expected {expected}")
        return dataclasses.replace(self, result_definition=jax.tree.structure(example))

    def bind(self, function: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """A value for each of `self.arguments`. Static arguments may be left out: all the positional ones, or none."""
        values = self._without_statics(function, arguments, keywords)
        for position, value in enumerate(values):
            self.check_classes(position, value)
        return values

    def check_classes(self, position: int, value: Any) -> None:
        """What a container has besides its children was compiled in. A plain tuple may stand for any."""
        if not (self.argument_classes and (expected := self.argument_classes[position])):
            return
        for path, kind, static in _trees.classes_in(value):
            if path not in expected:
                continue
            name, text = expected[path]
            if self.static_parts:
                if self.static_parts[position][path] == (kind, static):
                    continue
                text = repr(self.static_parts[position][path][1])
            elif text is not None and (name, text) == (kind.__qualname__, spelled(static)):
                continue
            place = f"argument {self.places[position]}{path}"
            if text is None:
                raise TypeError(f"{place} is a {name}, whose static part was not saved; pass its children as a tuple")
            raise TypeError(
                f"{place} is a {kind.__qualname__} with the static part {static!r}, "
                f"but it was compiled as a {name} with {text}; compile it again"
            )

    def _without_statics(self, function: str, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        if len(arguments) == len(self.arguments) and not (keywords or self.keywords):
            return list(arguments)
        statics, wanted = dict(self.statics), len(self.arguments) - len(self.keywords)
        positional: dict[Place, Any] = dict(enumerate(arguments))
        named: dict[Place, Any] = dict(keywords.items())
        has_statics = len(arguments) == wanted + sum(isinstance(place, int) for place in statics)
        if len(arguments) != wanted and not has_statics:
            raise TypeError(f"'{function}' takes {wanted} arguments, but was given {len(arguments)}")
        for place, text in statics.items():
            given = named if isinstance(place, str) else positional if has_statics else {}
            if place in given:
                self._check_static(place, text, given.pop(place))
        if named.keys() != set(self.keywords):
            raise TypeError(f"'{function}' takes the keywords {self.keywords}, but was given {list(named)}")
        return [*positional.values(), *(named[name] for name in self.keywords)]

    def _check_static(self, place: Place, text: str | None, value: Any) -> None:
        if text is None and place not in self.static_values:
            raise TypeError(f"argument {place} is static, and its value was not saved; leave it out")
        if not (self.static_values[place] == value if place in self.static_values else text == spelled(value)):
            compiled = text or repr(self.static_values[place])
            raise ValueError(f"argument {place} is {value!r}, but it is static, and was compiled as {compiled}")

    def build_argument(self, position: int, values: list[Any]) -> Any:
        if self.argument_definitions:
            return self.argument_definitions[position].unflatten(values)
        return _trees.build(self.arguments[position], iter(values))

    def build_results(self, values: list[Any]) -> Any:
        if self.result_definition is not None:
            return self.result_definition.unflatten(values)
        return _trees.build(self.results, iter(values))

"""Pytrees, and a form of their structure that can be stored and read back without JAX."""

import re
import sys
from collections.abc import Iterator
from typing import Any

# "*" for a leaf, or [kind, keys, children], where only a dict has keys.
Structure = Any
LEAF = "*"

_ADDRESS = re.compile(" at 0x[0-9a-f]+")
# Unlike a lambda's or a closure's, its name says which it is.
_NAMED_FUNCTION = re.compile(rf"(<function [\w.]+){_ADDRESS.pattern}")


def _open(tree: Any) -> tuple[str, list[Any], list[Any]] | None:
    """A node's kind, keys and children, in JAX's order. Any other container counts as a tuple."""
    if tree is None:
        return "none", [], []
    if type(tree) is dict:
        keys = sorted(tree)
        return "dict", [key if isinstance(key, str | int) else repr(key) for key in keys], [tree[key] for key in keys]
    if type(tree) not in (list, tuple) and (jax := sys.modules.get("jax")):
        children = jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)
        if not (len(children) == 1 and children[0] is tree):
            return "tuple", [], children
    if isinstance(tree, list | tuple):
        return "list" if isinstance(tree, list) else "tuple", [], list(tree)
    return None


def classes_in(tree: Any, path: str = "") -> Iterator[tuple[str, type, Any]]:
    """The path, class and static part of each container that a `Structure` cannot tell from a tuple.

    That part is all but its children: a dataclass's static fields, or an `OrderedDict`'s keys.
    """
    if (node := _open(tree)) is None:
        return
    if type(tree) not in (type(None), dict, list, tuple) and (jax := sys.modules.get("jax")):
        described = jax.tree.structure(tree, is_leaf=lambda it: it is not tree).node_data()
        if described is not None:
            yield path, described[0], described[1]
    for key, child in zip(node[1] or range(len(node[2])), node[2], strict=True):
        yield from classes_in(child, f"{path}[{key!r}]")


def spelled(value: Any) -> str | None:
    """Text that stands for a static value in any process, unless it is known only by its address."""
    text = _NAMED_FUNCTION.sub(r"\1", repr(value))
    return None if _ADDRESS.search(text) else text


def leaves(tree: Any) -> list[Any]:
    node = _open(tree)
    return [tree] if node is None else [leaf for child in node[2] for leaf in leaves(child)]


def structure_of(tree: Any) -> Structure:
    node = _open(tree)
    return LEAF if node is None else [node[0], node[1], [structure_of(child) for child in node[2]]]


def leaf_paths(structure: Structure, path: str = "") -> list[str]:
    """Such as `[0]['bias']`. Lists and tuples give the same paths."""
    if structure == LEAF:
        return [path]
    _, keys, children = structure
    named = zip(keys or range(len(children)), children, strict=True)
    return [leaf for key, child in named for leaf in leaf_paths(child, f"{path}[{key!r}]")]


def build(structure: Structure, values: Iterator[Any]) -> Any:
    if structure == LEAF:
        return next(values)
    kind, keys, children = structure
    built = [build(child, values) for child in children]
    if kind == "dict":
        return dict(zip(keys, built, strict=True))
    return {"none": None, "list": built, "tuple": tuple(built)}[kind]

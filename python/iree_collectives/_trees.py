"""Pytrees, and a form of their structure that can be stored and read back without JAX."""

import sys
from collections.abc import Iterator
from typing import Any

# "*" for a leaf, or [kind, keys, children], where only a dict has keys.
Structure = Any
LEAF = "*"


def _open(tree: Any) -> tuple[str, list[Any], list[Any]] | None:
    """A node's kind, keys and children, in JAX's order. Any other container counts as a tuple."""
    if tree is None:
        return "none", [], []
    if type(tree) is dict:
        keys = sorted(tree)
        return "dict", [key if isinstance(key, str | int) else repr(key) for key in keys], [tree[key] for key in keys]
    if isinstance(tree, list | tuple):
        return "list" if isinstance(tree, list) else "tuple", [], list(tree)
    if jax := sys.modules.get("jax"):
        children = jax.tree.leaves(tree, is_leaf=lambda node: node is not tree)
        if not (len(children) == 1 and children[0] is tree):
            return "tuple", [], children
    return None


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

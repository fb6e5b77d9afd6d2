"""Nested containers of arrays.

Tuples, lists, dicts, namedtuples, dataclasses, `None` and registered classes are containers.
Anything else is a leaf. A dict gives its leaves in the order of its sorted keys, and is rebuilt
in its own order. A dataclass is rebuilt without calling `__init__`, and its fields with
`metadata={"static": True}` belong to the structure.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .lazy import cached_property

__all__ = ["flatten", "leaves", "map", "ravel", "register", "unflatten"]

_IsLeaf = Callable[[Any], bool] | None


class _Container(NamedTuple):
    """How to open one type, into children, their keys and the rest, and how to rebuild it."""

    open: Callable[[Any], tuple[Sequence[Any], Sequence[Hashable], Hashable]]
    rebuild: Callable[[Any, list[Any]], Any]  # from its `Structure` and its children
    step: str = "[{!r}]"  # a key, as it appears in a path


@dataclasses.dataclass(frozen=True, repr=False)
class Structure:
    """A tree without its leaves. It is hashable, and equal for trees that nest alike."""

    kind: type | None = None  # `None` for a leaf
    keys: tuple[Hashable, ...] = ()
    metadata: Hashable = None
    children: tuple[Structure, ...] = ()
    order: tuple[Hashable, ...] = dataclasses.field(default=(), compare=False)  # of a dict's keys

    def paths(self, root: str = "") -> list[str]:
        """Where each leaf is, written as Python would reach it."""
        if self.kind is None:
            return [root]
        return [path for child, at in self._branches(root) for path in child.paths(at)]

    def subtrees(self, tree: Any, root: str = "tree") -> list[Any]:
        """What `tree` has in the place of each leaf. Raises `ValueError` where it differs."""
        if self.kind is None:
            return [tree]
        if type(tree) is self.kind:
            children, keys, metadata = _container(self.kind).open(tree)
            if (tuple(keys), metadata) == (self.keys, self.metadata):
                pairs = zip(self._branches(root), children, strict=True)
                return [x for (branch, at), child in pairs for x in branch.subtrees(child, at)]
        raise ValueError(f"{root} should nest as {self}, but nests as {flatten(tree)[1]}")

    def _branches(self, root: str) -> Iterator[tuple[Structure, str]]:
        step = _container(self.kind).step
        for key, child in zip(self.keys, self.children, strict=True):
            yield child, root + step.format(key)

    def _rebuild(self, remaining: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(remaining)
        children = [child._rebuild(remaining) for child in self.children]
        return _container(self.kind).rebuild(self, children)

    @cached_property
    def leaf_count(self) -> int:
        return 1 if self.kind is None else sum(child.leaf_count for child in self.children)

    def __repr__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind in (tuple, list, dict, type(None)):
            return repr(_container(self.kind).rebuild(self, list(self.children)))
        parts = [f"{key}={child}" for key, child in zip(self.keys, self.children, strict=True)]
        rest = f"<{self.metadata!r}>" if self.metadata else ""
        return f"{self.kind.__name__}{rest}({', '.join(parts)})"


_LEAF = Structure()


def _open_dict(mapping: dict[Any, Any]) -> tuple[list[Any], list[Any], Any]:
    try:
        keys = sorted(mapping)
    except TypeError:
        keys = sorted(mapping, key=repr)
    return [mapping[key] for key in keys], keys, getattr(mapping, "default_factory", None)


def _rebuild_dict(node: Structure, children: list[Any]) -> dict[Any, Any]:
    values = dict(zip(node.keys, children, strict=True))
    return {key: values[key] for key in node.order}


def _open_dataclass(instance: Any) -> tuple[list[Any], list[str], Hashable]:
    fields = [field for field in dataclasses.fields(instance) if hasattr(instance, field.name)]
    values = {field.name: getattr(instance, field.name) for field in fields}
    values |= getattr(instance, "__dict__", {})  # what `__post_init__` added
    static = tuple((f.name, values.pop(f.name)) for f in fields if f.metadata.get("static"))
    return list(values.values()), list(values), static


def _rebuild_dataclass(node: Any, children: list[Any]) -> Any:
    # `__init__` may validate or convert, which suits neither tracers nor gradients.
    instance = object.__new__(node.kind)
    for name, value in (*zip(node.keys, children, strict=True), *node.metadata):
        object.__setattr__(instance, name, value)
    return instance


_SEQUENCE = _Container(lambda x: (x, range(len(x)), None), lambda node, items: node.kind(items))
_NAMEDTUPLE = _Container(
    lambda x: (x, x._fields, None), lambda node, items: node.kind._make(items), ".{}"
)
_DATACLASS = _Container(_open_dataclass, _rebuild_dataclass, ".{}")
_registry: dict[type, _Container] = {
    tuple: _SEQUENCE,
    list: _SEQUENCE,
    type(None): _Container(lambda _: ((), (), None), lambda *_: None),
    dict: _Container(_open_dict, _rebuild_dict),
    OrderedDict: _Container(_open_dict, lambda *parts: OrderedDict(_rebuild_dict(*parts))),
    defaultdict: _Container(
        _open_dict, lambda node, items: defaultdict(node.metadata, _rebuild_dict(node, items))
    ),
}


def _container(kind: Any) -> Any:
    """The `_Container` for a type, or `None` for a leaf's."""
    if kind in _registry:
        return _registry[kind]
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _NAMEDTUPLE
    return _DATACLASS if dataclasses.is_dataclass(kind) else None


def register(
    nodetype: type,
    flatten_func: Callable[[Any], tuple[Iterable[Any], Hashable]],
    unflatten_func: Callable[[Any, list[Any]], Any],
) -> None:
    """Make a class a container.

    `flatten_func(node)` gives its children and any hashable rest, and
    `unflatten_func(rest, children)` puts them together again.

    >>> class Spring:
    ...     def __init__(self, stiffness, name):
    ...         self.stiffness, self.name = stiffness, name
    >>> register(Spring, lambda s: ([s.stiffness], s.name), lambda name, xs: Spring(*xs, name))
    >>> leaves([Spring(2.0, "left"), Spring(3.0, "right")])
    [2.0, 3.0]
    """
    if nodetype in _registry:
        raise ValueError(f"{nodetype.__name__} is already registered as a container")

    def open(node: Any) -> tuple[list[Any], range, Hashable]:
        found, metadata = flatten_func(node)
        children = list(found)
        return children, range(len(children)), metadata

    _registry[nodetype] = _Container(open, lambda node, xs: unflatten_func(node.metadata, xs))


def flatten(tree: Any, is_leaf: _IsLeaf = None) -> tuple[list[Any], Structure]:
    """A tree's leaves and its structure. What `is_leaf` accepts is not opened.

    A structure can be compared, hashed, printed and given to `unflatten`.

    >>> flatten({"b": (2, None), "a": 1})
    ([1, 2], {'b': (*, None), 'a': *})
    """
    found: list[Any] = []
    return found, _visit(tree, is_leaf, found)


def _visit(node: Any, is_leaf: _IsLeaf, found: list[Any]) -> Structure:
    container = _container(type(node))
    if container is None or (is_leaf is not None and is_leaf(node)):
        found.append(node)
        return _LEAF
    children, keys, metadata = container.open(node)
    branches = tuple([_visit(child, is_leaf, found) for child in children])
    order = tuple(node) if isinstance(node, dict) else ()
    return Structure(type(node), tuple(keys), metadata, branches, order)


def unflatten(treedef: Structure, leaves: Iterable[Any]) -> Any:
    """Undo `flatten`.

    >>> unflatten(flatten([0, {"a": 0}])[1], [1, 2])
    [1, {'a': 2}]
    """
    leaves = list(leaves)
    if len(leaves) != treedef.leaf_count:
        raise ValueError(f"{treedef} takes {treedef.leaf_count} leaves, not {len(leaves)}")
    return treedef._rebuild(iter(leaves))


def leaves(tree: Any, is_leaf: _IsLeaf = None) -> list[Any]:
    """A tree's leaves.

    >>> leaves([1, (2, {"a": 3}), None])
    [1, 2, 3]
    """
    return flatten(tree, is_leaf)[0]


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: _IsLeaf = None) -> Any:
    """Apply `f` to each leaf, and to what the other trees have in its place.

    >>> map(lambda w, slope: w - 0.5 * slope, {"w": 1.0, "b": 2.0}, {"w": 1.0, "b": -2.0})
    {'w': 0.5, 'b': 3.0}
    """
    found, structure = flatten(tree, is_leaf)
    others = [structure.subtrees(other, f"rest[{k}]") for k, other in enumerate(rest)]
    return unflatten(structure, [f(*row) for row in zip(found, *others, strict=True)])


def ravel(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers of a tree as one vector, and the function that makes a tree of a vector.

    Each leaf gets its shape, dtype and labels back. A Python int counts as a float, as in `grad`.

    >>> vector, unravel = ravel({"w": np.array([1.0, 2.0]), "b": 3.0})
    >>> vector
    array([3., 1., 2.])
    >>> unravel(2 * vector)
    {'w': array([2., 4.]), 'b': np.float64(6.0)}
    """
    found, structure = flatten(tree)
    pieces = [np.ravel(float(leaf) if type(leaf) is int else leaf) for leaf in found]
    for piece, path in zip(pieces, structure.paths("tree"), strict=True):
        if piece.dtype.kind not in "biufc":
            raise TypeError(f"ravel takes numbers and arrays of them, but {path} is neither")
    types = [(np.shape(leaf), piece.dtype) for leaf, piece in zip(found, pieces, strict=True)]
    vector = np.concatenate(pieces) if pieces else np.zeros(0)
    # Multiplying by these gives a Series or a DataFrame its labels back, traced or not.
    ones = {k: leaf.notna() | True for k, leaf in enumerate(found) if hasattr(leaf, "axes")}
    return vector, functools.partial(_unravel, structure, types, ones)


def _unravel(
    structure: Structure,
    types: list[tuple[tuple[int, ...], Any]],
    ones: dict[int, Any],
    vector: Any,
) -> Any:
    expected = (sum(math.prod(shape) for shape, _ in types),)
    if np.shape(vector) != expected:
        raise ValueError(f"this tree needs a vector of shape {expected}, not {np.shape(vector)}")
    vector, found, start = np.ravel(vector), [], 0  # a list will do too
    for shape, dtype in types:
        stop = start + math.prod(shape)
        piece = vector[start:stop].astype(dtype)
        found.append(piece.reshape(shape) if shape else piece[0])
        start = stop
    return unflatten(structure, [ones[k] * x if k in ones else x for k, x in enumerate(found)])

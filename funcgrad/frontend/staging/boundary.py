"""Between users' trees and the flat lists of operands that programs take and give."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ... import tree
from ...ir import (
    ArrayType,
    Operand,
    TracingError,
    current_source,
    current_trace,
    has_derivative,
    type_of,
)
from ...ir.dtypes import is_complex
from ...lazy import importing
from ...primitives import convert
from ..tracer import TracedArray, from_operand, to_operand
from ..tracer.labelled import is_labelled
from ..tracer.sparse import as_traced_sparse, is_sparse


def is_array(leaf: Any) -> bool:
    """Whether a leaf is a number or an array of any kind. Other leaves are static."""
    kind = type(leaf)
    if kind is int:
        return -(2**63) <= leaf < 2**63
    if kind in (float, bool, complex) or isinstance(leaf, TracedArray):
        return True
    return hasattr(kind, "__array__") and not isinstance(leaf, str | bytes)


def to_input(leaf: Any, *, kept: bool = False) -> Operand:
    """An argument as an operand, copied if it is read after the call: `kept`, or by a trace."""
    return to_operand(leaf, snapshot=kept or current_trace() is not None)


def to_result(operand: Operand) -> Any:
    """An operand as the caller gets it: an array that shares memory with nothing."""
    return from_operand(operand, fresh=True)


class Template(NamedTuple):
    """A tree with its arrays taken out."""

    structure: tree.Structure
    statics: dict[int, Any]  # the leaves that stay, by position

    def fill(self, arrays: Iterable[Any]) -> Any:
        remaining, statics = iter(arrays), self.statics
        positions = range(self.structure.leaf_count)
        leaves = [statics[k] if k in statics else next(remaining) for k in positions]
        return tree.unflatten(self.structure, leaves)

    def results(self, operands: Iterable[Operand]) -> Any:
        return self.fill(map(to_result, operands))

    def sliced(self, axes: Iterable[int]) -> Template:
        """The template for one slice of each array, in which tables have lost that axis' labels."""
        remaining, positions = iter(axes), itertools.count()

        def visit(node: tree.Structure) -> tree.Structure:
            if node.kind is None and next(positions) not in self.statics:
                taken.append(next(remaining))
            children = tuple(map(visit, node.children))
            if _is_table(node):
                labels: Any = node.metadata
                return replace(node, metadata=labels.without_axis(taken[-1]))
            return replace(node, children=children)

        taken = [0]
        return Template(visit(self.structure), self.statics)

    @property
    def array_count(self) -> int:
        return self.structure.leaf_count - len(self.statics)

    def array_paths(self, root: str) -> list[str]:
        return [at for k, at in enumerate(self.structure.paths(root)) if k not in self.statics]

    def match(self, given: Any, types: Sequence[ArrayType], root: str) -> list[Operand | None]:
        """Tangents or cotangents for arrays of these types. Integers and bools have none."""
        try:
            subtrees = parts_like(self.structure, given, root)
        except ValueError as error:
            raise TracingError(f"{current_source()}: {error}.") from None
        arrays = [x for k, x in enumerate(subtrees) if k not in self.statics]
        return [
            _as_tangent(array, type, path) if has_derivative(type.dtype) else None
            for array, type, path in zip(arrays, types, self.array_paths(root), strict=True)
        ]


def separate(value: Any) -> tuple[list[Any], Template]:
    """A tree's arrays, and the template that they fill."""
    leaves, structure = tree.flatten(value)
    statics = {k: leaf for k, leaf in enumerate(leaves) if not is_array(leaf)}
    if any(map(is_sparse, statics.values())) or any(map(is_labelled, leaves)):
        return separate(opened(value))
    return [x for k, x in enumerate(leaves) if k not in statics], Template(structure, statics)


def opened(value: Any) -> Any:
    """Each sparse matrix, Series and DataFrame as a container of arrays, with the rest static."""
    if not any(is_sparse(leaf) or is_labelled(leaf) for leaf in tree.leaves(value)):
        return value
    leaves, structure = tree.flatten(value)
    return tree.unflatten(structure, map(_opened_leaf, leaves))


def _opened_leaf(leaf: Any) -> Any:
    if not is_labelled(leaf):
        return as_traced_sparse(leaf) if is_sparse(leaf) else leaf
    with importing:
        from ..pandas import as_table

    return as_table(leaf)


def _is_table(node: tree.Structure) -> bool:
    return hasattr(node.metadata, "without_axis")


def parts_like(structure: tree.Structure, given: Any, root: str) -> list[Any]:
    """What is given for each leaf. A bare array will do for a table, and a table for an array."""
    nodes: list[tree.Structure] = []

    def closed(node: tree.Structure) -> tree.Structure:
        if node.kind is not None and not _is_table(node):
            return replace(node, children=tuple(map(closed, node.children)))
        nodes.append(node)
        return tree.Structure()

    outline, parts = closed(structure), []
    if any(map(is_sparse, tree.leaves(given))):
        given = tree.map(lambda x: as_traced_sparse(x) if is_sparse(x) else x, given)
    rows = zip(nodes, outline.subtrees(given, root), outline.paths(root), strict=True)
    for node, part, path in rows:
        is_bare = node.kind is None or (node.leaf_count == 1 and not is_labelled(part))
        parts += [part] if is_bare else node.subtrees(opened(part), path)
    return parts


def _as_tangent(given: Any, expected: ArrayType, path: str) -> Operand:
    operand = to_input(given) if is_array(given) or isinstance(given, list | tuple) else None
    if operand is None or operand.shape != expected.shape:
        found = repr(given) if operand is None else type_of(operand)
        raise TracingError(
            f"{current_source()}: {path} is {found}, but belongs to a value of type {expected}. "
            f"Give an array of shape {expected.shape}."
        )
    if is_complex(operand.dtype) and not is_complex(expected.dtype):
        raise TracingError(
            f"{current_source()}: {path} is complex, but belongs to a value of type {expected}, "
            "so its imaginary part would be lost. Give its real part, or make the value complex."
        )
    return convert(operand, expected.dtype)

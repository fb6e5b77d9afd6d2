"""Between users' trees and the flat lists of operands that programs take and give."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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
from ...primitives import convert
from ..tracer import TracedArray, from_operand, to_operand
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

    @property
    def array_count(self) -> int:
        return self.structure.leaf_count - len(self.statics)

    def array_paths(self, root: str) -> list[str]:
        return [at for k, at in enumerate(self.structure.paths(root)) if k not in self.statics]

    def match(self, given: Any, types: Sequence[ArrayType], root: str) -> list[Operand | None]:
        """Tangents or cotangents for arrays of these types. Integers and bools have none."""
        try:
            subtrees = self.structure.subtrees(_with_sparse_opened(given), root)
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
    if any(map(is_sparse, statics.values())):
        return separate(_with_sparse_opened(value))
    return [x for k, x in enumerate(leaves) if k not in statics], Template(structure, statics)


def _with_sparse_opened(value: Any) -> Any:
    """Each sparse matrix as a container, whose entries are an array and whose layout is static."""
    if not any(map(is_sparse, tree.leaves(value))):
        return value
    return tree.map(lambda x: as_traced_sparse(x) if is_sparse(x) else x, value)


def _as_tangent(given: Any, expected: ArrayType, path: str) -> Operand:
    operand = to_input(given) if is_array(given) or isinstance(given, list | tuple) else None
    if operand is None or operand.shape != expected.shape:
        found = repr(given) if operand is None else type_of(operand)
        raise TracingError(
            f"{current_source()}: {path} is {found}, but belongs to a value of type {expected}. "
            f"Give an array of shape {expected.shape}."
        )
    return convert(operand, expected.dtype)

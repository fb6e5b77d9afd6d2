"""A call's signature: all that decides which program `jit` and `trace` make of it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Container, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ...ir import Operand, TracingError, current_source, type_of, value_of
from ..rewriter.identity import identical
from ..tracer import is_weak
from ..tracer.error_state import raising_errors
from ..tracer.layout import is_in_c_order
from .boundary import separate, to_input
from .stage import Arguments, Input, Staged, stage
from .state_keeper import StateKeeper
from .transformed import Function


class IsSame(NamedTuple):
    """Whether the argument at a position is that at another, or a certain object."""

    position: int
    other: int | _Itself


Question = int | IsSame
"""What a trace may specialise on. A position asks for the value of that integer or bool."""


class Signature:
    """Arguments, as operands for a program and a hashable `key` for everything else.

    `static` holds the positions and keywords of arguments that are static as a whole.
    """

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], static: Collection[int | str] = ()
    ) -> None:
        self.arguments, self._count = (list(args), dict(kwargs)), len(args)
        named: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        self._names = tuple(named)
        self._static = {name: value for name, value in named.items() if name in static}
        traced = [None if name in static else value for name, value in named.items()]
        leaves, self._template = separate(traced)
        self.operands: list[Operand] = [to_input(leaf) for leaf in leaves]
        self.weak = tuple([is_weak(leaf) for leaf in leaves])
        self._leaves = leaves
        self.key: Hashable = (
            self._names,
            _exact_structure(self._template.structure),
            _exact(tuple(self._template.statics.items())),
            _exact(tuple(self._static.items())),
            tuple([type_of(operand) for operand in self.operands]),
            self.weak,
            tuple(
                [x.ndim < 2 or is_in_c_order(y) for x, y in zip(self.operands, leaves, strict=True)]
            ),
            raising_errors(),
        )

    def value(self, question: Question) -> int:
        """The answer for these arguments. An enclosing `jit` specialises on it too."""
        if isinstance(question, int):
            return value_of(self.operands[question]).item()
        other = question.other
        other = self._leaves[other] if isinstance(other, int) else other.kept_alive
        return identical(self._leaves[question.position], other)

    def stage(
        self, fun: Function, keeper: StateKeeper | None = None, *, with_values: bool = False
    ) -> tuple[Staged, dict[Question, int]]:
        """Trace `fun`. Also gives what it asked of the arguments, in order, with the answers.

        `with_values` lets it know all their values, so that the program holds for this call only.
        """
        asked: dict[Question, int] = {}

        def origin(position: int) -> np.ndarray[Any, Any]:
            asked[position] = self.value(position)
            return np.array(asked[position], self.operands[position].dtype)

        def is_same(position: int, other: Any) -> bool:
            question = IsSame(position, other if type(other) is int else _Itself(id(other), other))
            return bool(asked.setdefault(question, self.value(question)))

        def arrange(tracers: list[Any]) -> Arguments:
            named = dict(zip(self._names, self._template.fill(tracers), strict=True)) | self._static
            return [named.pop(position) for position in range(self._count)], named

        inputs = [
            Input.of(leaf, x, functools.partial(origin, k) if _is_count(x) else None)
            for k, (leaf, x) in enumerate(zip(self._leaves, self.operands, strict=True))
        ]
        if with_values:
            inputs = [
                each._replace(origin=x) for each, x in zip(inputs, self.operands, strict=True)
            ]
        return stage(fun, inputs, arrange, is_same=is_same, keeper=keeper), asked

    @property
    def statics(self) -> dict[str, Any]:
        """The static values, by their paths."""
        return self._by_path()[0]

    def _by_path(self) -> tuple[dict[str, Any], list[str]]:
        """The static values by their paths, and the operands' paths."""
        found = {_label(name): value for name, value in self._static.items()}
        paths = [
            path
            for name, child in zip(self._names, self._template.structure.children, strict=True)
            for path in child.paths(_label(name))
        ]
        statics = self._template.statics
        found |= {paths[position]: leaf for position, leaf in statics.items()}
        return found, [path for position, path in enumerate(paths) if position not in statics]

    def describe(self, specialised: Mapping[Question, int]) -> dict[str, tuple[Hashable, str]]:
        """What each leaf adds to the key, and the same in words, by its path."""
        statics, paths = self._by_path()
        described = {path: (_exact(value), f"{value!r:.80}") for path, value in statics.items()}
        for k, (path, x, weak) in enumerate(zip(paths, self.operands, self.weak, strict=True)):
            kind = f"a Python {type(x.dtype.type().item()).__name__}" if weak else str(type_of(x))
            words = str(specialised.get(k, kind))
            described[path] = (kind, words), words
        return described

    def refuse_unhashable(self) -> None:
        """Raise if a static value cannot be part of a key."""
        for path, value in self.statics.items():
            try:
                hash(_exact(value))
            except TypeError:
                raise TracingError(
                    f"{current_source()}: {path} is static, so it must be hashable, but this "
                    f"{type(value).__name__} is not. Use a tuple or a frozenset, let arrays be "
                    "traced, or make its class a container with funcgrad.tree.register."
                ) from None


def _label(name: int | str) -> str:
    return f"args[{name}]" if isinstance(name, int) else name


def _is_count(operand: Operand) -> bool:
    """Whether it is an integer or bool scalar, on whose value `jit` may specialise."""
    return operand.shape == () and operand.dtype.kind in "biu"


def _exact(value: Any) -> Any:
    """A key that tells apart what `==` does not: 1, 1.0 and True, or 0.0 and -0.0."""
    kind = type(value)
    if isinstance(value, float | complex | np.inexact):
        return kind, repr(value)
    if kind is tuple:
        return kind, *map(_exact, value)
    if isinstance(value, tuple):
        return kind, *map(_exact, value), *_other_attributes(value, ())
    if isinstance(value, frozenset):
        return kind, frozenset(map(_exact, value))
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        names = [field.name for field in dataclasses.fields(kind)]
        declared = (_exact(getattr(value, name)) for name in names)
        return kind, *declared, *_other_attributes(value, names)
    return kind, value


def _other_attributes(value: Any, declared: Container[str]) -> Iterator[Hashable]:
    """Keys for what `__post_init__` or a subclass added.

    All but numbers and strings count by identity, since they may have no hash or refer back.
    """
    state: Any = object.__getstate__(value)  # the `__dict__`, or it and the slots
    for attributes in state if isinstance(state, tuple) else [state]:
        for name, each in (attributes or {}).items():
            if name not in declared:
                is_plain = isinstance(each, int | float | str | np.number)
                yield name, _exact(each) if is_plain else _Itself(id(each), each)


@dataclasses.dataclass(frozen=True)
class _Itself:
    address: int
    kept_alive: Any = dataclasses.field(compare=False)


def _exact_structure(node: tree.Structure) -> Hashable:
    """An exact key for a structure. A dict's order counts, since a function may iterate it."""
    if node.kind is None:
        return None
    details = _exact((node.metadata, node.order)) if node.metadata is not None or node.order else ()
    return node.kind, node.keys, details, *map(_exact_structure, node.children)

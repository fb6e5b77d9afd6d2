"""Integers as sums of multiples of counters, which tells their ranges and where they meet."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir import Equation, Operand, Var
from ..ir.dims import Shape

_LARGEST = 2**60  # past this, int64 might wrap around


@dataclass(eq=False, frozen=True)
class Symbol:
    """A scalar in `range(size)` or, without a size, any integer."""

    size: int | None = None


class Along(NamedTuple):
    """An element's position along an axis of its array."""

    axis: int
    size: int


Atom = Symbol | Along


@dataclass(frozen=True)
class Affine:
    offset: int
    terms: Mapping[Atom, int]

    @staticmethod
    def of(offset: int, atom: Atom | None = None, factor: int = 1) -> Affine:
        is_constant = atom is None or atom.size == 1 or not factor
        return Affine(offset, {} if atom is None or is_constant else {atom: factor})

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = dict(self.terms)
        for atom, factor in other.terms.items():
            terms[atom] = terms.get(atom, 0) + times * factor
        return Affine(self.offset + times * other.offset, {x: n for x, n in terms.items() if n})

    def substituted(self, replacement: Callable[[Atom], Affine | None]) -> Affine:
        total = Affine.of(self.offset)
        for atom, factor in self.terms.items():
            total = total.plus(replacement(atom) or Affine.of(0, atom), factor)
        return total

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest value."""
        reaches = [n * (atom.size - 1) for atom, n in self.terms.items() if atom.size is not None]
        low, high = (self.offset + sum(pick(0, n) for n in reaches) for pick in (min, max))
        is_bounded = len(reaches) == len(self.terms) and -_LARGEST < low <= high < _LARGEST
        return (low, high) if is_bounded or not self.terms else (-math.inf, math.inf)

    def lies_in(self, size: int) -> bool:
        low, high = self.span
        return low >= 0 and high < size


def of_constant(x: Operand) -> Affine | None:
    is_number = not isinstance(x, Var) and x.size > 0 and (x.size == 1 or not any(x.strides))
    return Affine.of(int(x.flat[0])) if is_number and x.dtype in (np.int64, bool) else None  # type: ignore[union-attr]


Forms = Sequence[Any]  # an `Affine` or `None` for each operand

_TRUE_FOR = {  # the signs of x - y for which a comparison holds, or an extreme is x
    "less": {-1},
    "less_equal": {-1, 0},
    "equal": {0},
    "not_equal": {-1, 1},
    "greater_equal": {0, 1},
    "greater": {1},
    "minimum": {-1, 0},
    "maximum": {0, 1},
}
_RULES: dict[str, Callable[..., Affine | int | None]] = {}


def _rule(*names: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        _RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _signs_by_spans(x: Affine, y: Affine) -> set[int]:
    if math.inf in (x.span[1], y.span[1]):
        return {-1, 0, 1}
    low, high = x.plus(y, -1).span
    return {sign for sign, may in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if may}


def transfer(
    equation: Equation, forms: Forms, signs: Callable[[Affine, Affine], set[int]] = _signs_by_spans
) -> Affine | int | None:
    """The result's form, or the position of the operand that it must equal, if either is known.

    `signs` gives those that the difference of two forms may have.
    """
    name = equation.primitive.name
    if name in _TRUE_FOR and None not in forms:
        found = signs(*forms)
        if name in ("minimum", "maximum"):
            return (
                0 if found <= _TRUE_FOR[name] else 1 if found <= _TRUE_FOR[name] ^ {-1, 1} else None
            )
        outcomes = {sign in _TRUE_FOR[name] for sign in found}
        return Affine.of(int(outcomes.pop())) if len(outcomes) == 1 else None
    rule = _RULES.get(name)
    return None if rule is None else rule(equation, *forms)


def _known(rule: Callable[..., Affine | int | None]) -> Callable[..., Affine | int | None]:
    return lambda equation, *forms: None if None in forms else rule(equation, *forms)


def _on_integers(rule: Callable[..., Affine | int | None]) -> Callable[..., Affine | int | None]:
    return _known(lambda x, *forms: rule(*forms) if x.outputs[0].dtype == np.int64 else None)


_RULES["iota"] = lambda equation: Affine.of(0, Along(0, equation.params["size"]))
_RULES["broadcast"] = _RULES["stop_gradient"] = lambda _, x: x
_RULES["add"] = _on_integers(Affine.plus)
_RULES["subtract"] = _on_integers(lambda x, y: x.plus(y, -1))
_RULES["negative"] = _on_integers(lambda x: Affine.of(0).plus(x, -1))
_RULES["convert"] = _on_integers(lambda x: x)
_RULES["select"] = lambda _, x, *others: None if x is None else 2 - x.offset


@_rule("multiply")
@_on_integers
def _multiply(x: Affine, y: Affine) -> Affine | None:
    x, y = (y, x) if y.terms else (x, y)
    return None if y.terms else Affine.of(0).plus(x, y.offset)


def _moved(x: Affine, move: Callable[[Along], Affine]) -> Affine:
    return x.substituted(lambda atom: move(atom) if isinstance(atom, Along) else None)


def _long_axes(shape: Shape) -> dict[int, int]:
    return {axis: n for axis, n in enumerate(shape) if n != 1}


@_rule("reshape")
@_known
def _reshape(equation: Equation, x: Affine) -> Affine | None:
    old, new = _long_axes(equation.operands[0].shape), _long_axes(equation.params["shape"])
    if list(old.values()) != list(new.values()):
        return None if any(isinstance(atom, Along) for atom in x.terms) else x
    axes = dict(zip(old, new, strict=True))
    return _moved(x, lambda atom: Affine.of(0, Along(axes[atom.axis], atom.size)))


@_rule("transpose")
@_known
def _transpose(equation: Equation, x: Affine) -> Affine:
    order = equation.params["axes"]
    return _moved(x, lambda atom: Affine.of(0, Along(order.index(atom.axis), atom.size)))


@_rule("window")
@_known
def _window(equation: Equation, x: Affine) -> Affine:
    return _moved(x, lambda atom: of_range(equation.params["window"][atom.axis], atom.axis))


def of_range(positions: range, axis: int) -> Affine:
    return Affine.of(positions.start, Along(axis, len(positions)), positions.step)


@_rule("bitwise_and", "bitwise_or")
def _connective(equation: Equation, *forms: Affine | None) -> int | None:
    known = next((k for k, x in enumerate(forms) if x is not None), None)
    if known is None or equation.outputs[0].dtype != bool:
        return None
    decides = forms[known] == Affine.of(equation.primitive.name == "bitwise_or")
    return known if decides else 1 - known


@_rule("invert")
@_known
def _invert(equation: Equation, x: Affine) -> Affine | None:
    return Affine.of(1 - x.offset) if equation.outputs[0].dtype == bool else None


def never_meet(x: Affine, y: Affine, step: Symbol) -> bool:
    """Whether two positions differ for any two elements in two different steps."""
    first, second = x.terms.get(step, 0), y.terms.get(step, 0)

    def elsewhere(atom: Atom) -> Affine | None:
        varies = isinstance(atom, Along) or atom is step
        return Affine.of(0, Symbol(atom.size)) if varies else None

    difference = x.plus(y.substituted(elsewhere), -1)
    low, high = difference.span
    if low > 0 or high < 0 or difference.offset % (math.gcd(*difference.terms.values()) or 1):
        return True
    x, y = (z.plus(Affine.of(0, step), -first) for z in (x, y))
    low, high = x.plus(y.substituted(elsewhere), -1).span
    return first == second and -abs(first) < low <= high < abs(first)

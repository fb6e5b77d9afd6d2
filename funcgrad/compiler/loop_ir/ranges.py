"""Proven bounds on int64 expressions, which settle the wraps, checks and clamps of indices.

An expression is written as a sum of multiples of atoms. The index of a counted loop is an atom
whose upper bound is another such sum, so `j in range(i)` shows that `i - j` is positive. Integers
wrap around, but a sum that provably fits in an int64 equals the expression that it came from.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from .expressions import Apply, Constant, Expr

_INT64 = np.dtype(np.int64)
_MOST_STEPS = 2**56  # more than any run can take

Sum = dict[Expr | None, int]
"""The multiple of each atom. That of `None` is the constant term."""


class Interval(NamedTuple):
    least: int
    greatest: int


_ANY = Interval(-(2**63), 2**63 - 1)

_SETTLED_BY_DIFFERENCE = {  # the operands in the order (a, b), and the least b - a that satisfies
    "less": (1, 1),
    "less_equal": (1, 0),
    "greater": (-1, 1),
    "greater_equal": (-1, 0),
}


def _combined(*terms: tuple[int, Sum]) -> Sum:
    total = Counter[Expr | None]()
    for factor, each in terms:
        total.update({atom: factor * multiple for atom, multiple in each.items()})
    return {atom: multiple for atom, multiple in total.items() if multiple}


def _fits(interval: Interval) -> bool:
    return _ANY.least <= interval.least and interval.greatest <= _ANY.greatest


class Ranges:
    def __init__(self) -> None:
        self._lasts: dict[Expr, Sum] = {}  # of each loop's index, outermost first
        self._sums: dict[Expr, Sum] = {}
        self._atoms: dict[Expr, Interval] = {}

    def declare_index(self, index: Expr, count: Expr | None = None) -> None:
        """Record that an expression numbers a loop's steps, from 0 and up to `count` if given."""
        most = _MOST_STEPS if count is None else min(self.bounds(count).greatest, _MOST_STEPS)
        self._atoms[index] = Interval(0, max(most - 1, 0))
        if count is not None:
            self._sums[count] = self._exact(count)  # so that it cancels even if it may have wrapped
            self._lasts[index] = _combined((1, self._sums[count]), (-1, {None: 1}))

    def declare_equal(self, load: Expr, value: Expr) -> None:
        if value.dtype == _INT64 and not value.axes:
            self._sums[load] = self._sum(value)

    def bounds(self, expr: Expr) -> Interval:
        return self._interval(self._exact(expr))

    def compare(self, op: str, x: Expr, y: Expr) -> bool | None:
        """The outcome of an ordering of two int64s, if it is always the same."""
        if op not in _SETTLED_BY_DIFFERENCE or x.dtype != _INT64 or y.dtype != _INT64:
            return None
        sign, needed = _SETTLED_BY_DIFFERENCE[op]
        gap = self._interval(_combined((sign, self._exact(y)), (-sign, self._exact(x))))
        return True if gap.least >= needed else False if gap.greatest < needed else None

    def _exact(self, expr: Expr) -> Sum:
        total = self._sum(expr)
        return total if _fits(self._interval(total)) else {expr: 1}

    def _sum(self, expr: Expr) -> Sum:
        """A sum that equals the expression modulo 2⁶⁴."""
        if expr not in self._sums:
            self._sums[expr] = self._expanded(expr)
        return self._sums[expr]

    def _expanded(self, expr: Expr) -> Sum:
        if isinstance(expr, Constant):
            return {None: int(expr.value)}
        op = expr.op if isinstance(expr, Apply) else None
        if signs := {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}.get(op or ""):
            return _combined(*zip(signs, map(self._sum, expr.operands), strict=True))
        if op == "multiply":
            for factor, other in (expr.operands, expr.operands[::-1]):
                if isinstance(factor, Constant):
                    return _combined((int(factor.value), self._sum(other)))
        return {expr: 1}

    def _interval(self, total: Sum) -> Interval:
        return Interval(-self._greatest(_combined((-1, total))), self._greatest(total))

    def _greatest(self, total: Sum) -> int:
        """An upper bound. From the innermost loop outwards, each index is put at its end."""
        best = self._greatest_apart(total)
        while indices := [index for index in self._lasts if index in total]:
            rest = dict(total)
            multiple = rest.pop(indices[-1])
            total = _combined((1, rest), (max(multiple, 0), self._lasts[indices[-1]]))
            best = min(best, self._greatest_apart(total))
        return best

    def _greatest_apart(self, total: Sum) -> int:
        """An upper bound that lets each atom vary alone."""
        terms = (k if atom is None else k * self._of_atom(atom)[k > 0] for atom, k in total.items())
        return sum(terms)

    def _of_atom(self, atom: Expr) -> Interval:
        if atom not in self._atoms:
            found = self._of_operation(atom) if isinstance(atom, Apply) else _ANY
            self._atoms[atom] = found if _fits(found) else _ANY
        return self._atoms[atom]

    def _of_operation(self, expr: Apply) -> Interval:
        if expr.op == "convert":
            given = expr.operands[0].dtype
            if given.kind in "iu":
                return Interval(int(np.iinfo(given).min), int(np.iinfo(given).max))
            return Interval(0, 1) if given.kind == "b" else _ANY
        if expr.op == "absolute" and (given_range := self.bounds(expr.operands[0])) != _ANY:
            return Interval(0, max(map(abs, given_range)))
        if len(expr.operands) < 2 or any(x.dtype != _INT64 for x in expr.operands[-2:]):
            return _ANY
        (a, b), (c, d) = map(self.bounds, expr.operands[-2:])
        match expr.op:
            case "minimum":
                return Interval(min(a, c), min(b, d))
            case "maximum":
                return Interval(max(a, c), max(b, d))
            case "select":
                (a, b), (c, d) = self._of_choices(*expr.operands)
                return Interval(min(a, c), max(b, d))
            case "multiply":
                return Interval(min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d))
            case "remainder" if c > 0:
                return Interval(0, d - 1)
            case "floor_divide" if c > 0:
                return Interval(min(a // c, a // d), max(b // c, b // d))
        return _ANY

    def _of_choices(self, condition: Expr, x: Expr, y: Expr) -> tuple[Interval, Interval]:
        """Bounds on each where it is chosen. That shows a wrapped index to be in range."""
        first, second = self.bounds(x), self.bounds(y)
        is_order = isinstance(condition, Apply) and condition.op == "less"
        if not is_order or condition.operands[0].dtype != _INT64:
            return first, second
        tested, limit = map(self._exact, condition.operands)
        over = self._greatest(_combined((1, self._exact(x)), (-1, tested), (1, limit)))
        under = self._greatest(_combined((-1, self._exact(y)), (1, tested), (-1, limit)))
        return (
            first._replace(greatest=min(first.greatest, over - 1)),
            second._replace(least=max(second.least, -under)),
        )

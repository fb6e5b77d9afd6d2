"""Addresses as a start and a stride, and the guard under which they are that simple."""

from __future__ import annotations

from typing import NamedTuple

from ...loop_ir.algebra import BOOL, INT64, Algebra, equals
from ...loop_ir.expressions import Affine, Apply, Buffer, Constant, Expr, Load, Lookup, Position

_LARGEST_STRIDE, _MOST_STEPS = 2**22, 2**40  # so that their product cannot wrap around
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


class Linear(NamedTuple):
    """An integer as multiples of what no step changes, an offset, and a stride times the step."""

    terms: tuple[tuple[Expr, int], ...] = ()
    offset: int = 0
    stride: int = 0


class Guard:
    """Conditions to test before a loop. It assumes that the loop takes a step."""

    def __init__(self, algebra: Algebra, count: Expr) -> None:
        self.algebra, self.count = algebra, count
        self.conditions: dict[Expr, None] = {}
        self._ranks: dict[Expr, int] = {}  # an order for terms that is the same in every run

    def require(self, op: str, x: Expr, y: Expr) -> None:
        self.conditions[self.algebra.apply(op, x, y, dtype=BOOL)] = None

    def whole(self) -> Expr:
        whole: Expr = self.algebra.constant(True, BOOL)
        for condition in self.conditions:
            whole = self.algebra.apply("bitwise_and", whole, condition)
        return whole

    def _integer(self, number: int) -> Expr:
        return self.algebra.constant(number, INT64)

    def plus(self, x: Linear, y: Linear, times: int = 1) -> Linear:
        terms = dict(x.terms)
        for atom, factor in y.terms:
            terms[atom] = terms.get(atom, 0) + times * factor
        rank = self._ranks.setdefault
        ordered = sorted(terms.items(), key=lambda term: rank(term[0], len(self._ranks)))
        kept = tuple(term for term in ordered if term[1])
        return Linear(kept, x.offset + times * y.offset, x.stride + times * y.stride)

    def ends(self, x: Linear) -> tuple[Expr, Expr]:
        """The least and the greatest value that it takes."""
        apply, first = self.algebra.apply, self._integer(x.offset)
        for atom, factor in x.terms:
            first = apply("add", first, apply("multiply", self._integer(factor), atom))
        steps = apply("subtract", self.count, self._integer(1))
        last = apply("add", first, apply("multiply", self._integer(x.stride), steps))
        return (first, first) if not x.stride else (first, last) if x.stride > 0 else (last, first)

    def linear(self, expr: Expr) -> Linear | None:
        """The integer without its wraps and clamps, which the guard requires to be idle."""
        before = dict(self.conditions)
        found = self._linear(expr)
        factors = () if found is None else (found.stride, *(n for _, n in found.terms))
        if (
            found is None
            or abs(found.offset) > _MOST_STEPS
            or max(map(abs, factors)) > _LARGEST_STRIDE
        ):
            self.conditions = before
            return None
        return found

    def _linear(self, expr: Expr) -> Linear | None:
        if expr.dtype != INT64:
            return None
        if isinstance(expr, Constant):
            return Linear((), int(expr.value))
        if isinstance(expr, Position):
            return Linear((), expr.at.offset, expr.at.stride(0))
        op, operands = getattr(expr, "op", None), expr.operands
        if op in ("add", "subtract", "negative"):
            x, y = (
                Linear() if op == "negative" else self.linear(operands[0]),
                self.linear(operands[-1]),
            )
            return x and y and self.plus(x, y, 1 if op == "add" else -1)
        for factor, other in (operands, operands[::-1]) if op == "multiply" else ():
            if isinstance(factor, Constant) and (x := self.linear(other)):
                return self.plus(Linear(), x, int(factor.value))
        if not expr.axes:
            return Linear(((expr, 1),))
        if op in ("minimum", "maximum") and not operands[1].axes:
            within = "less_equal" if op == "minimum" else "greater_equal"
            return self.linear(operands[0]) if self._always(within, *operands) else None
        test = operands[0] if op == "select" else None
        if isinstance(test, Apply) and test.op == "less" and equals(test.operands[1], 0):
            return (
                self.linear(operands[2]) if self._always("greater_equal", *test.operands) else None
            )
        return None

    def _always(self, op: str, x: Expr, limit: Expr) -> bool:
        """Require an ordering in every step, if testing one end is enough."""
        if limit.axes or (moving := self.linear(x)) is None:
            return False
        self._bound(op, moving, limit)
        return True

    def _bound(self, op: str, x: Linear, limit: Expr) -> None:
        least, greatest = self.ends(x)
        if x.stride:
            self.require("less", self.count, self._integer(_MOST_STEPS))
            self.require("less_equal", least, greatest)  # or it wraps around on the way
        self.require(op, greatest if op.startswith("less") else least, limit)

    def remaining(self, condition: Expr) -> Expr:
        """What must still be checked in each step, once the guard has taken what it can."""
        op, true = getattr(condition, "op", None), self.algebra.constant(True, BOOL)
        if not condition.axes:
            self.conditions[condition] = None
            return true
        if op == "bitwise_and":
            return self.algebra.apply(op, *map(self.remaining, condition.operands))
        return true if op in _ORDERINGS and self._always(op, *condition.operands) else condition

    def require_inside(self, x: Linear, extent: int) -> None:
        self._bound("greater_equal", x, self._integer(0))
        self._bound("less", x, self._integer(extent))

    def require_apart(self, x: Linear, y: Linear) -> bool:
        """Require that no step has an address that any other step has. False if one must."""
        gap = self.plus(x, y, -1)
        if not gap.terms and not gap.stride:
            if not x.stride or gap.offset % x.stride:
                return bool(gap.offset)
            if abs(gap.offset // x.stride) < 16:
                return False
        (a, b), (c, d) = self.ends(x), self.ends(y)
        sides = [self.algebra.apply("less", *pair, dtype=BOOL) for pair in ((b, c), (d, a))]
        self.conditions[self.algebra.apply("bitwise_or", *sides)] = None
        return True


class Address(NamedTuple):
    buffer: Buffer
    regular: Linear
    lookups: tuple[Lookup, ...]  # the parts that follow no stride

    @property
    def moves(self) -> bool:
        return bool(self.regular.stride or self.lookups)

    def load(self, algebra: Algebra, version: int = 0) -> Load:
        terms, offset, stride = self.regular
        lookups = [*(Lookup(atom, factor, 1) for atom, factor in terms), *self.lookups]
        return algebra.load(self.buffer, Affine.of(offset, [stride]), lookups, version)

"""Makes expressions: shares equal ones, and simplifies where no result can change."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...ir import Primitive, is_real_float
from ...ir.hashing import constant_key
from ..target import is_x86
from .expressions import (
    Affine,
    Apply,
    Box,
    Buffer,
    Constant,
    DType,
    Expr,
    Load,
    Lookup,
    Position,
    Within,
)
from .ranges import Ranges

BOOL, INT64 = np.dtype(bool), np.dtype(np.int64)

_LARGEST_EXPANDED_POWER = 16


def equals(expr: Expr, number: float) -> bool:
    return isinstance(expr, Constant) and bool(expr.value == number)


def _is_absent(expr: Expr) -> bool:
    return isinstance(expr, Constant) and expr.absent


def _is_rounded(expr: Expr) -> bool:
    return isinstance(expr, Apply) and expr.op in ("rint", "trunc", "floor", "ceil")


def as_masked(expr: Expr) -> tuple[Within, Expr] | None:
    """The mask and the value, if `expr` is zero wherever a mask on the indices fails."""
    if isinstance(expr, Apply) and expr.op == "select":
        mask, value, otherwise = expr.operands
        if isinstance(mask, Within) and equals(otherwise, 0):
            return mask, value
    return None


def as_affine(expr: Expr) -> Affine | None:
    """The integer as a sum of loop indices, if it is one and is far from wrapping around."""
    if isinstance(expr, Constant) and expr.dtype == INT64:
        at = Affine(int(expr.value))
    elif isinstance(expr, Position):
        at = expr.at
    else:
        return None
    return at if abs(at.offset) < 2**40 and all(abs(s) < 2**20 for s in at.strides) else None


class Algebra:
    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self.ranges = Ranges()

    def _shared(self, kind: Callable[..., Any], *fields: Any) -> Any:
        key = (kind, *fields)
        expr = self._made.get(key)
        if expr is None:
            expr = self._made[key] = kind(*fields)
        return expr

    def constant(self, number: Any, dtype: DType, *, absent: bool = False) -> Constant:
        value = dtype.type(number)
        key = constant_key(value), absent
        if key not in self._made:
            self._made[key] = Constant(value, absent)
        return self._made[key]

    def absent(self, dtype: DType) -> Constant:
        return self.constant(0, dtype, absent=True)

    def position(self, at: Affine) -> Expr:
        return self._shared(Position, at) if at.strides else self.constant(at.offset, INT64)

    def within(self, at: Affine, count: int, box: Box) -> Expr:
        known = at.lies_in(range(count), box)
        return self._shared(Within, at, count) if known is None else self.constant(known, BOOL)

    def load(
        self, buffer: Buffer, at: Affine, lookups: Sequence[Lookup] = (), version: int | None = None
    ) -> Load:
        version = buffer.version if version is None else version
        return self._shared(Load, buffer, version, at, tuple(lookups))

    def apply(self, op: str, *operands: Expr, dtype: DType | None = None) -> Expr:
        """By default the result has the dtype of the last operand."""
        dtype = operands[-1].dtype if dtype is None else dtype
        simplify = getattr(self, f"_simplify_{op}", None)
        if simplify is not None and (simpler := simplify(dtype, *operands)) is not None:
            return simpler
        if all(isinstance(operand, Constant) for operand in operands):
            return self._evaluate(op, operands, dtype)
        if len(operands) == 2 and (outcome := self.ranges.compare(op, *operands)) is not None:
            return self.constant(outcome, BOOL)
        return self._shared(Apply, op, operands, dtype)

    def _evaluate(self, op: str, operands: Sequence[Any], dtype: DType) -> Expr:
        values = [np.asarray(operand.value) for operand in operands]
        with np.errstate(all="ignore"):
            if op == "convert":
                return self.constant(values[0].astype(dtype), dtype, absent=operands[0].absent)
            try:
                return self.constant(Primitive.registry[op].evaluate(*values), dtype)
            except ValueError:  # such as a negative power of an integer, which a check reports
                return self._shared(Apply, op, tuple(operands), dtype)

    def substitute(
        self, expr: Expr, indices: Sequence[Affine], box: Box, done: dict[Expr, Expr]
    ) -> Expr:
        """Write `indices` for the loop indices. They are in terms of new ones, which fill `box`."""
        if not expr.axes:
            return expr
        if expr not in done:
            done[expr] = self._substitute(expr, indices, box, done)
        return done[expr]

    def _substitute(
        self, expr: Expr, indices: Sequence[Affine], box: Box, done: dict[Expr, Expr]
    ) -> Expr:
        if isinstance(expr, Position):
            return self.position(expr.at.substituted(indices))
        if isinstance(expr, Within):
            return self.within(expr.at.substituted(indices), expr.count, box)
        operands = [self.substitute(operand, indices, box, done) for operand in expr.operands]
        if isinstance(expr, Load):
            lookups = [x._replace(position=p) for x, p in zip(expr.lookups, operands, strict=True)]
            return self.load(expr.buffer, expr.at.substituted(indices), lookups, expr.version)
        assert isinstance(expr, Apply)
        return self.apply(expr.op, *operands, dtype=expr.dtype)

    # Each rule below gives a simpler expression, or None.

    def _simplify_add(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        for this, other in ((x, y), (y, x)):
            if _is_absent(this) or (not is_real_float(dtype) and equals(this, 0)):
                return other
        return self._combine_positions(x, y, 1) or self._under_one_mask("add", x, y)

    def _simplify_subtract(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        if _is_absent(y) or (not is_real_float(dtype) and equals(y, 0)):
            return x
        if _is_absent(x):
            return self.apply("negative", y)
        return self._combine_positions(x, y, -1) or self._under_one_mask("subtract", x, y)

    def _combine_positions(self, x: Expr, y: Expr, sign: int) -> Expr | None:
        first, second = as_affine(x), as_affine(y)
        return None if first is None or second is None else self.position(first.plus(second, sign))

    def _under_one_mask(self, op: str, x: Expr, y: Expr) -> Expr | None:
        first, second = as_masked(x), as_masked(y)
        if first is None or second is None or first[0] is not second[0]:
            return None
        outside = self.apply(op, x.operands[2], y.operands[2])
        return self.apply("select", first[0], self.apply(op, first[1], second[1]), outside)

    def _simplify_negative(self, dtype: DType, x: Expr) -> Expr | None:
        if _is_absent(x):
            return x
        if isinstance(x, Apply) and x.op == "negative":
            return x.operands[0]
        if as_masked(x) is not None:
            mask, *branches = x.operands
            return self.apply("select", mask, *(self.apply("negative", b) for b in branches))
        return None

    def _simplify_multiply(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        return y if equals(x, 1) else x if equals(y, 1) else None

    def _simplify_divide(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        if isinstance(y, Constant) and abs(np.frexp(y.value)[0]) == 0.5:
            is_exact = 2.0**-100 < abs(y.value) < 2.0**100  # the reciprocal of a power of two
            return (
                self.apply("multiply", x, self.constant(1 / y.value, dtype)) if is_exact else None
            )
        return None

    def _simplify_multiply_add(self, dtype: DType, x: Expr, y: Expr, z: Expr) -> Expr | None:
        both_known = isinstance(x, Constant) and isinstance(y, Constant)
        if not is_real_float(dtype) or both_known or _is_absent(z) or equals(x, 1) or equals(y, 1):
            return self.apply("add", self.apply("multiply", x, y), z)
        return None

    def _simplify_scale(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        if equals(x, 0) or equals(y, 0):
            return self.absent(dtype)
        if x is y:
            return self.apply("square", x)
        for this, other in ((x, y), (y, x)):
            if (masked := as_masked(this)) is not None:
                inside = self.apply("scale", masked[1], other)
                return self.apply("select", masked[0], inside, self.absent(dtype))
        if any(isinstance(factor, Constant) and np.isfinite(factor.value) for factor in (x, y)):
            return self.apply("multiply", x, y)
        return None

    def _simplify_minimum(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        ordered = self._in_order(x, y)
        return ordered and ordered[0]

    def _simplify_maximum(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        ordered = self._in_order(x, y)
        return ordered and ordered[1]

    def _in_order(self, x: Expr, y: Expr) -> tuple[Expr, Expr] | None:
        pairs = (x, y), (y, x)
        return next((pair for pair in pairs if self.ranges.compare("less_equal", *pair)), None)

    def _simplify_bitwise_and(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        for this, other in ((x, y), (y, x)):
            if dtype == BOOL and isinstance(this, Constant):
                return other if this.value else this
        return None

    def _simplify_select(self, dtype: DType, condition: Expr, x: Expr, y: Expr) -> Expr | None:
        if isinstance(condition, Constant):
            return x if condition.value else y
        if isinstance(condition, Apply) and condition.op == "isnan" and isinstance(y, Apply):
            order = {"minimum": "less_equal", "maximum": "greater_equal"}.get(y.op)
            if order and y.operands == (x, *condition.operands):  # Python's min and max
                is_better = self.apply(order, y.operands[1], x, dtype=BOOL)
                return self.apply("select", is_better, y.operands[1], x)
        return x if x is y else None

    def _simplify_convert(self, dtype: DType, x: Expr) -> Expr | None:
        whole = x.operands[0] if isinstance(x, Apply) and x.op == "convert" else None
        if x.dtype == INT64 and whole and whole.dtype == dtype and _is_rounded(whole) and is_x86():
            # As in `box * round(d / box)`: AVX2 converts no vectors of int64. On x86, a float that
            # does not fit gives the least integer.
            least = self.constant(-(2.0**63), dtype)
            size = self.apply("absolute", whole)
            fits = self.apply("less", size, self.apply("negative", least), dtype=BOOL)
            unsigned_zero = self.apply("add", whole, self.constant(0, dtype))
            return self.apply("select", fits, unsigned_zero, least)
        return x if x.dtype == dtype else None

    def _simplify_equal(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        difference = self._combine_positions(x, y, -1)
        return self._shared(Within, difference.at, 1) if isinstance(difference, Position) else None

    def _simplify_power(self, dtype: DType, x: Expr, y: Expr) -> Expr | None:
        if not isinstance(y, Constant) or not abs(float(y.value)) <= _LARGEST_EXPANDED_POWER:
            return None
        exponent, one = float(y.value), self.constant(1, dtype)
        if exponent == 0.5:  # as in NumPy, which differs from C's pow at -inf and -0.0
            return self.apply("sqrt", x)
        if (2 * exponent) % 1 or (exponent < 0 and not is_real_float(dtype)):
            return None
        if exponent % 1:  # C's pow takes -inf and -0.0 by their magnitudes here
            is_least = self.apply("equal", x, self.constant(-np.inf, dtype), dtype=BOOL)
            unsigned_zero = self.apply("add", x, self.constant(0, dtype))
            x = self.apply("select", is_least, self.constant(np.inf, dtype), unsigned_zero)
        if exponent == -0.5:
            return self.apply("divide", one, self.apply("sqrt", x))
        if exponent < 0:  # first, since the product may overflow where its reciprocal is not 0
            x = self.apply("divide", one, x)
        product = self.apply("sqrt", x) if exponent % 1 else one
        for bit in reversed(f"{int(abs(exponent)):b}"):
            product = self.apply("multiply", product, x) if bit == "1" else product
            x = self.apply("square", x)
        return product

"""Arithmetic on positions and lengths, done at once where they are known."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from ... import primitives as p
from ...ir import Equation, Operand, Var
from ...ir.hashing import constant_key
from ...primitives.linear import add_p, convert_p, subtract_p
from ..tracer.operands import elementwise, select

Index: TypeAlias = Operand | int
"""An int64 operand, or a Python int if it is a known scalar."""

_DEEPEST = 24  # equations to look back through
_LARGEST_COMPARED = 63  # larger constants with the same bits share their memory


def as_operand(x: Index) -> Operand:
    return np.asarray(x, np.int64) if isinstance(x, int) else x


def compute(ufunc: np.ufunc, x: Index, y: Index) -> Any:
    if isinstance(x, int) and isinstance(y, int):
        return ufunc(x, y).item()
    return elementwise(ufunc, as_operand(x), as_operand(y))


def is_number(x: Index, number: int) -> bool:
    return isinstance(x, int) and x == number


def plus(x: Index, y: Index) -> Index:
    return y if is_number(x, 0) else x if is_number(y, 0) else compute(np.add, x, y)


def minus(x: Index, y: Index) -> Index:
    return plus(x, -y) if isinstance(y, int) else compute(np.subtract, x, y)


def times(x: Index, y: Index) -> Index:
    if is_number(x, 0) or is_number(y, 0):
        return 0
    return y if is_number(x, 1) else x if is_number(y, 1) else compute(np.multiply, x, y)


def choose(condition: Operand | bool, x: Index, y: Index) -> Index:
    if isinstance(condition, bool):
        return x if condition else y
    return select(condition, as_operand(x), as_operand(y))


def either(*conditions: Operand | bool) -> Operand | bool:
    known = [x for x in conditions if isinstance(x, bool)]
    rest = [x for x in conditions if not isinstance(x, bool)]
    if any(known) or not rest:
        return any(known)
    return rest[0] if len(rest) == 1 else elementwise(np.bitwise_or, rest[0], either(*rest[1:]))  # type: ignore[arg-type]


def require(holds: Operand | bool, kind: type[Exception], message: str) -> None:
    """Raise now if the condition is known to fail, and otherwise when the program runs."""
    if holds is False:
        raise kind(message)
    if not isinstance(holds, bool):
        p.check(holds, kind, message)


def _original(x: Operand) -> Operand:
    """A captured variable as the trace that computed it knows it."""
    while isinstance(x, Var) and x.trace is not None:
        origin = x.trace.origins.get(x)
        if not isinstance(origin, Var) or x.trace.captures.get(origin) is not x:
            break
        x = origin
    return x


def _producer(x: Operand) -> Equation | None:
    return x.trace.producer(x) if isinstance(x, Var) and x.trace is not None else None


def same(x: Index, y: Index) -> bool:
    """Whether two values were computed alike from the same inputs, and so must be equal."""
    equal: set[tuple[Var, Var]] = set()

    def compare(x: Operand, y: Operand, depth: int) -> bool:
        x, y = _original(x), _original(y)
        if not (isinstance(x, Var) and isinstance(y, Var)):
            if isinstance(x, Var) or isinstance(y, Var):
                return False
            return constant_key(x, _LARGEST_COMPARED) == constant_key(y, _LARGEST_COMPARED)
        if x is y or (x, y) in equal:
            return True
        first, second = _producer(x), _producer(y)
        if first is None or second is None or not depth or first.primitive.multiple_results:
            return False
        if (first.primitive, first.params) != (second.primitive, second.params):
            return False
        pairs = zip(first.operands, second.operands, strict=False)
        if x.type != y.type or not all(compare(*pair, depth - 1) for pair in pairs):
            return False
        equal.add((x, y))
        return True

    return compare(as_operand(x), as_operand(y), _DEEPEST)


def distance(start: Index, stop: Index) -> int | None:
    """`stop - start`, if it is a constant, as it is between `3 * i` and `3 * (i + 1)`."""
    offset, terms = 0, list[tuple[Var, int]]()
    pending = [(as_operand(stop), 1), (as_operand(start), -1)]
    for _ in range(2 * _DEEPEST):
        if not pending:
            return None if any(factor for _, factor in terms) else offset
        x, factor = pending.pop()
        if not isinstance(x := _original(x), Var):
            offset += factor * int(x)
        elif (parts := _linear_parts(x)) is not None:
            pending += [(part, factor * weight) for part, weight in parts]
        else:
            place = next((k for k, (y, _) in enumerate(terms) if same(x, y)), None)
            terms.append((x, factor + (0 if place is None else terms.pop(place)[1])))
    return None


def _linear_parts(x: Var) -> list[tuple[Operand, int]] | None:
    """The integers that `x` is a sum of multiples of."""
    equation = _producer(x)
    if equation is None or equation.primitive.multiple_results or not equation.operands:
        return None
    primitive, operands = equation.primitive, equation.operands
    if any(y.shape or y.dtype not in (np.int32, np.int64) for y in operands):
        return None
    if primitive is convert_p:
        return [(operands[0], 1)]
    if primitive is add_p or primitive is subtract_p:
        return [(operands[0], 1), (operands[1], 1 if primitive is add_p else -1)]
    if primitive is p.ELEMENTWISE[np.multiply]:
        for this, other in (operands, operands[::-1]):
            if not isinstance(other, Var):
                return [(this, int(other))]
    return None

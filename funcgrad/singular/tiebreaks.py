"""How each primitive breaks a tie by the tangents: as a step along them would, however short."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import Equation, Operand, is_real_float, rebind, type_of
from ..primitives import Term
from ..primitives.elementwise import where
from ..primitives.reductions import identity, unreduced
from ..primitives.sorting import pick
from .findings import anywhere, when
from .sites import are_tied, neighbours


class Broken(NamedTuple):
    value: Operand
    tangent: Operand | None  # `None` where the result is flat between its jumps
    ties: Operand | None = None  # those at which it jumps
    rates: Operand | None = None  # at which the tangents part them


Tiebreak = Callable[[Equation, list[Any], list[Any]], Broken]
"""Takes the operands and their tangents, as terms."""


def tiebreak_of(equation: Equation) -> Tiebreak | None:
    """For an equation that is a singular site."""
    is_real = is_real_float(equation.operands[0].dtype)
    return _TIEBREAKS.get(equation.primitive.name) if is_real else None


def _operands(terms: Sequence[Any]) -> list[Operand]:
    return [x.operand for x in terms]


def _applied(equation: Equation, *terms: Any) -> Any:
    return Term(rebind(equation, _operands(terms))[0])


def _comparison(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    (x, y), (dx, dy) = xs, dxs
    tie = are_tied(x, y)
    holds = _applied(equation, where(tie, dx, x), where(tie, dy, y))
    return Broken(holds.operand, None, tie.operand, (dx - dy).operand)


def _staircase(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    (x,), (dx,), limits = xs, dxs, np.finfo(xs[0].operand.dtype)
    step = np.maximum(abs(x) * limits.eps, limits.tiny)
    below, here, above = (_applied(equation, y) for y in (x - step, x, x + step))
    tie = (below != above) & (x * 2 == np.floor(x * 2))  # every edge is at a multiple of a half
    value = where(tie & (dx > 0), above, where(tie & (dx < 0), below, here))
    return Broken(value.operand, None, tie.operand, dx.operand)


def _wrap(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    """A remainder that leaves zero against the divisor's sign starts again from the divisor."""
    y = xs[1]
    rest, slope = map(Term, equation.rule("jvp")(*map(_operands, (xs, dxs))))
    tie = rest == 0
    value = where(tie & (slope * np.sign(y) < 0), y, rest)
    slope = where(value == rest, slope, slope + dxs[1])
    return Broken(value.operand, slope.operand, tie.operand, slope.operand)


def _cone(is_tied: Callable[..., Any]) -> Tiebreak:
    """At its kink such a function is homogeneous: the slope is its value at the tangents."""

    def tiebreak(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
        value, usual = equation.rule("jvp")(*map(_operands, (xs, dxs)))
        return Broken(value, where(is_tied(*xs), _applied(equation, *dxs), Term(usual)).operand)

    return tiebreak


def _sign_copied(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    (x, y), (dx, dy) = xs, dxs
    side = where((y == 0) & (dy != 0), dy, y)
    value, sign = (_applied(equation, z, side) for z in (x, Term(p.full(type_of(x.operand), 1))))
    slope = where(x == 0, abs(dx), np.sign(x) * dx) * sign
    return Broken(value.operand, slope.operand, ((y == 0) & (x != 0)).operand, dy.operand)


def _extreme(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    (x,), (dx,), axes = xs, dxs, equation.params["axes"]
    shape, dtype = x.operand.shape, x.operand.dtype
    best = _applied(equation, x)
    wins = (x == Term(unreduced(best.operand, shape, axes))) | np.isnan(x)
    slope = _applied(equation, where(wins, dx, identity(equation.params["op"], dtype)))
    return Broken(best.operand, slope.operand)


def _running_extreme(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    (x,), (dx,), op, axis = xs, dxs, equation.params["op"], equation.params["axis"]
    best, length, reach = _applied(equation, x), x.operand.shape[axis], 1
    slope = where((x == best) | np.isnan(x), dx, identity(op, x.operand.dtype))
    while reach < length:  # each element covers twice as many of its predecessors as before
        (before, now), (earlier, later) = (neighbours(y, axis, reach) for y in (best, slope))
        later = where((before == now) | np.isnan(before), getattr(np, op)(earlier, later), later)
        head = p.slice_along(slope.operand, axis, range(reach))
        slope, reach = Term(p.concatenate([head, later.operand], axis)), 2 * reach
    return Broken(best.operand, slope.operand)


def _order(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    x, dx = xs[0].operand, dxs[0].operand

    def ties_in(order: Operand) -> tuple[Any, Any]:
        (first, second), (early, late) = (
            neighbours(Term(pick(y, order)), x.ndim - 1) for y in (x, dx)
        )
        return are_tied(first, second), late - early

    def by_both() -> list[Operand]:
        by_tangent = p.argsort(dx)
        return [pick(by_tangent, p.argsort(pick(x, by_tangent)))]

    by_value = p.argsort(x)
    tie, rise = ties_in(by_value)
    (order,) = when(anywhere((tie & (rise < 0)).operand), by_both, [by_value])
    tie, rise = ties_in(order)
    return Broken(order, None, tie.operand, rise.operand)


def _ordered(equation: Equation, xs: list[Any], dxs: list[Any]) -> Broken:
    order = _order(equation, xs, dxs).value
    for ranks in xs[1:]:
        order = pick(order, np.minimum(np.maximum(ranks, 0), order.shape[-1] - 1).operand)
    return Broken(pick(xs[0].operand, order), pick(dxs[0].operand, order))


_TIEBREAKS: dict[str, Tiebreak] = {
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], _comparison),
    **dict.fromkeys(["equal", "not_equal", "tied"], _comparison),
    **dict.fromkeys(["sign", "signbit", "floor", "ceil", "trunc", "rint", "convert"], _staircase),
    **dict.fromkeys(["maximum", "minimum"], _cone(np.equal)),
    "absolute": _cone(lambda x: x == 0),
    "hypot": _cone(lambda x, y: (x == 0) & (y == 0)),
    "copysign": _sign_copied,
    "remainder": _wrap,
    "reduce": _extreme,
    "accumulate": _running_extreme,
    **dict.fromkeys(["argsort", "argpartition"], _order),
    **dict.fromkeys(["sort", "order_statistics"], _ordered),
}

"""Where each primitive is singular: the places at which the chain rule may not give the limit."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import Equation, Primitive, Var, is_real_float, type_of
from ..ir.flags import Flags
from ..ir.hashing import compact
from ..primitives import Term
from ..primitives.elementwise import attains, where
from ..primitives.linalg.spectral import REPEATED_WITHIN, pairs
from ..primitives.reductions import unreduced
from ..primitives.sorting import pick, run_numbers


class Kind(enum.Enum):
    KINK = enum.auto()
    """The slope is the mean of its sides. At first order, such kinks side by side cancel."""
    BRANCH = enum.auto()
    """The slope is that of one side. Alone it is right, but another tie may pick the other."""
    EQUALITY = enum.auto()
    """What holds only at the point hides what holds all around it."""
    POLE = enum.auto()
    """A slope is not finite, and may meet a zero."""


Test = Callable[..., Any]
"""Gives the mask of singular elements, from the operands and then the results, as terms.

Where several ties may meet in one element it gives their number, since only some of them may last.
"""


class Site(NamedTuple):
    kind: Kind
    test: Test


def may_be_singular(primitive: Primitive) -> bool:
    return primitive.name in _SITES or primitive.name in _CONDITIONAL


def site_of(equation: Equation, live: Flags, *, first_order: bool) -> Site | None:
    """How an equation can be singular, given which of its operands are differentiated."""
    if not equation.operands or not equation.operands[0].size:
        return None
    name = equation.primitive.name
    if name in _CONDITIONAL:
        return _CONDITIONAL[name](equation, live, first_order)
    return _SITES.get(name)


def are_tied(x: Any, y: Any, *_: Any) -> Any:
    return (x == y) & np.isfinite(y)


def _at(*values: complex) -> Test:
    def test(x: Any, *_: Any) -> Any:
        return x == values[0] if len(values) == 1 else (x == values[0]) | (x == values[1])

    return test


def _origin(x: Any, y: Any, *_: Any) -> Any:
    return (x == 0) & (y == 0)


def _power(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    exponent = equation.operands[1]
    if not live[0] or not is_real_float(exponent.dtype):
        return None

    def is_rough(y: Any) -> Any:
        return (y < 0) | ((y != np.floor(y)) & (y < (1 if first_order else np.inf)))

    if isinstance(exponent, Var):
        return Site(Kind.POLE, lambda x, y, _: (x == 0) & is_rough(y))
    return Site(Kind.POLE, _at(0)) if is_rough(compact(exponent)).any() else None


def _divide(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    return Site(Kind.POLE, lambda x, y, _: y == 0) if live[1] else None


def _copysign(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    if not live[1]:
        return Site(Kind.KINK, _at(0))
    return Site(Kind.EQUALITY, lambda x, y, _: (x == 0) | (y == 0))


def _convert(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    kind = equation.params["dtype"].kind
    if kind in "iu" and is_real_float(equation.operands[0].dtype):
        return Site(Kind.BRANCH, _is_cut)
    return Site(Kind.EQUALITY, _at(0)) if kind == "b" else None


def _is_cut(x: Any, _: Any) -> Any:
    """Where rounding towards zero jumps."""
    return (x == np.trunc(x)) & (x != 0)


def _fold(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    if equation.params["op"] not in ("maximum", "minimum"):
        return None

    def has_rival(x: Any, best: Any) -> Any:
        axes, shape = equation.params["axes"], x.operand.shape
        # Counted as the derivative counts them, so that a kernel does it once.
        wins = attains(x, Term(unreduced(best.operand, shape, axes))) | np.isnan(x)
        count = Term(p.reduce(p.convert(wins.operand, x.operand.dtype), "add", axes))
        return where(np.isfinite(best), count - 1, 0)

    def repeats_best(x: Any, best: Any) -> Any:
        axis = equation.params["axis"]
        return are_tied(neighbours(x, axis)[1], neighbours(best, axis)[0])

    return Site(Kind.KINK, has_rival if "axes" in equation.params else repeats_best)


def neighbours(x: Any, axis: int, reach: int = 1) -> list[Any]:
    """The elements that have another `reach` places later, and those others."""
    length = x.operand.shape[axis]
    spans = range(length - reach), range(reach, length)
    return [Term(p.slice_along(x.operand, axis, span)) for span in spans]


def _repeats(x: Any, ordered: Any) -> Any:
    """How many in each row equal a finite one before. A kernel shares the runs with the slopes."""
    shape = x.operand.shape
    runs, last = Term(p.reshape(run_numbers(ordered.operand), shape)), len(shape) - 1
    before, after = neighbours(runs, last)
    steps = p.reduce((after - before).operand, "add", (last,))
    infinite = _rivals(x == np.inf, (last,)) + _rivals(x == -np.inf, (last,))
    return shape[last] - 1 - Term(p.convert(steps, np.int32)) - infinite


def _has_equal_elements(x: Any, order: Any) -> Any:
    return are_tied(*neighbours(Term(pick(x.operand, order.operand)), x.operand.ndim - 1))


def _is_shared(x: Any, _: Any, found: Any) -> Any:
    """Which of the order statistics are the value of several elements."""
    shape = (*found.operand.shape, x.operand.shape[-1])
    each = p.reshape(x.operand, (*shape[:-2], 1, shape[-1]))
    wanted = p.reshape(found.operand, (*shape[:-1], 1))
    return _rivals(
        are_tied(*(Term(p.broadcast(y, shape)) for y in (each, wanted))), (len(shape) - 1,)
    )


def _splits_ties(x: Any, ranks: Any, order: Any) -> Any:
    last = x.operand.ndim - 1
    inside = np.minimum(np.maximum(ranks, 0), x.operand.shape[last] - 1)
    return _is_shared(x, ranks, Term(pick(x.operand, pick(order.operand, inside.operand))))


def _rivals(mask: Any, axes: tuple[int, ...]) -> Any:
    """How many hold besides the first."""
    return np.maximum(Term(p.reduce(p.convert(mask.operand, np.int32), "add", axes)) - 1, 0)


def _spectrum(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    """The vectors' slopes divide by the gaps between the values, and in an SVD by the values.

    The values alone have kinks there, as sorted ones do.
    """
    is_svd, has_vectors = equation.primitive.name == "svd", equation.params["vectors"]

    def is_degenerate(_: Any, *factors: Any) -> Any:
        values = factors[is_svd and has_vectors].operand
        last = values.ndim - 1
        if is_svd:
            end = p.zeros(type_of(values)._replace(shape=(*values.shape[:-1], 1)))
            values = p.concatenate([values, end], last)
        first, second = neighbours(Term(values), last)
        rounding = REPEATED_WITHIN * np.finfo(values.dtype).eps * (abs(first) + abs(second))
        return abs(second - first) <= rounding

    return Site(Kind.POLE if has_vectors else Kind.KINK, is_degenerate)


def _general_spectrum(equation: Equation, live: Flags, first_order: bool) -> Site | None:
    def is_repeated(_: Any, values: Any, *vectors: Any) -> Any:
        first, second, is_same = pairs(values.operand)
        rounding = REPEATED_WITHIN * np.finfo(values.operand.dtype).eps * (abs(first) + abs(second))
        return (abs(second - first) <= rounding) & ~is_same

    return Site(Kind.POLE, is_repeated) if equation.params["vectors"] or not first_order else None


_CONDITIONAL: dict[str, Callable[[Equation, Flags, bool], Site | None]] = {
    "accumulate": _fold,
    "complex_divide": _divide,
    "convert": _convert,
    "copysign": _copysign,
    "divide": _divide,
    "eig": _general_spectrum,
    "eigh": _spectrum,
    "power": _power,
    "reduce": _fold,
    "svd": _spectrum,
}


def _rows(kind: Kind, test: Test, names: str) -> dict[str, Site]:
    return dict.fromkeys(names.split(), Site(kind, test))


_SITES = {
    **_rows(Kind.KINK, _at(0), "absolute i0e i1e"),
    **_rows(Kind.KINK, are_tied, "maximum minimum tied"),
    **_rows(Kind.KINK, _origin, "hypot"),
    **_rows(Kind.KINK, _repeats, "sort"),
    **_rows(Kind.KINK, _is_shared, "order_statistics"),
    **_rows(Kind.BRANCH, _at(0), "sign signbit"),
    **_rows(Kind.BRANCH, are_tied, "less less_equal greater greater_equal floor ceil"),
    **_rows(Kind.BRANCH, _has_equal_elements, "argsort"),
    **_rows(Kind.BRANCH, _splits_ties, "argpartition"),
    **_rows(Kind.BRANCH, _is_cut, "trunc"),
    **_rows(Kind.BRANCH, lambda x, out: abs(x - out) == 0.5, "rint"),
    **_rows(Kind.BRANCH, lambda x, y, out: out == 0, "remainder"),
    **_rows(Kind.BRANCH, lambda x, y, out: (out == 0) & (x != 0), "fmod"),
    **_rows(Kind.BRANCH, lambda x, y, _: x % y == 0, "floor_divide"),
    **_rows(Kind.EQUALITY, are_tied, "equal not_equal"),
    **_rows(Kind.POLE, lambda _, mask, *causes: mask, "undecided"),
    **_rows(Kind.POLE, _at(0), "sqrt cbrt log log2 log10 entr"),
    **_rows(Kind.POLE, _at(0), "complex_sqrt complex_log complex_log2 complex_log10"),
    **_rows(Kind.POLE, _at(0), "complex_power complex_reciprocal"),
    **_rows(Kind.POLE, _at(-1), "log1p complex_log1p"),
    **_rows(Kind.POLE, _at(-1, 1), "complex_arcsin complex_arccos complex_arccosh complex_arctanh"),
    **_rows(Kind.POLE, _at(-1j, 1j), "complex_arcsinh complex_arctan"),
    **_rows(Kind.POLE, _at(1), "arccosh"),
    **_rows(Kind.POLE, _at(-1, 1), "arcsin arccos arctanh erfinv"),
    **_rows(Kind.POLE, _at(0, 1), "logit ndtri"),
    **_rows(Kind.POLE, _origin, "arctan2"),
    **_rows(Kind.POLE, lambda *xs: xs[-1] == -np.inf, "log_determinant"),
    **_rows(Kind.POLE, lambda x, y, _: (x == 0) | (y == 0), "rel_entr"),
    **_rows(Kind.POLE, lambda x, out: np.isinf(out) & (x <= 0), "gamma gammaln psi k0 k1 y0 y1"),
}

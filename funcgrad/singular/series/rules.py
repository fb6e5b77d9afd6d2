"""The primitives that have a rule of their own on series."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import Equation, has_derivative
from ...primitives.contraction import contract_p
from . import arithmetic, functions, spectral
from .arithmetic import CONSTANT, Array, Series, select


class Breaks(enum.IntEnum):
    """Which ties the direction of approach decides. The others stay as they are at the point."""

    NONE = 0
    EQUALITIES = 1
    ALL = 2


Rule = Callable[..., Any]
"""Takes the equation, `Breaks` and the operands, floats as series. `None` declines."""


class NoSeriesError(Exception):
    """The point is one at which a routine has no expansion, as LU has none at a singular matrix."""


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda equation, breaks, *operands: function(*operands)


def _at_limit(equation: Equation, _: Breaks, *operands: Any, **changes: Any) -> Any:
    limits = (x.standard() if isinstance(x, Series) else x for x in operands)
    return equation.primitive.evaluate(*limits, **{**equation.params, **changes})


def _comparison(level: Breaks) -> Rule:
    def compare(equation: Equation, breaks: Breaks, x: Series, y: Series) -> Array:
        sign = functions.side(x, y, breaks=breaks >= level)
        return np.asarray(equation.primitive.evaluate(sign, 0))

    return compare


def _sign(_: Equation, breaks: Breaks, x: Series) -> Array:
    return functions.side(x, x.like(0), breaks=breaks == Breaks.ALL)


def _log_determinant(equation: Equation, breaks: Breaks, *operands: Any) -> None:
    if np.isinf(_at_limit(equation, breaks, *operands)).any():
        raise NoSeriesError


def _is_negative(equation: Equation, breaks: Breaks, x: Series) -> Array:
    sign = _sign(equation, breaks, x)
    return np.where(sign == 0, np.signbit(x.standard()), sign < 0)


def _copysign(equation: Equation, breaks: Breaks, x: Series, y: Series) -> Series:
    size = _maximum(x, -x)
    return select(_is_negative(equation, breaks, y), -size, size)


def _maximum(x: Series, y: Series) -> Series:
    return functions.extreme(arithmetic.stacked([x, y]), (0,))


def _step(equation: Equation, breaks: Breaks, x: Series) -> Any:
    if breaks < Breaks.ALL:
        return np.asarray(_at_limit(equation, breaks, x))
    evaluate = functools.partial(equation.primitive.evaluate, **equation.params)
    return np.asarray(functions.step(evaluate, x))


def _settle(equation: Equation, breaks: Breaks, *operands: Any) -> list[Any] | None:
    """With all ties broken, an inner derivative's chain rule is right."""
    return [*operands[-equation.params["count"] :]] if breaks == Breaks.ALL else None


def _convert(equation: Equation, breaks: Breaks, x: Series) -> Any:
    dtype = equation.params["dtype"]
    if dtype.kind == "b":
        return functions.side(x, x.like(0), breaks=breaks >= Breaks.EQUALITIES) != 0
    return None if has_derivative(dtype) else _step(equation, breaks, x)


def _is_finite(x: Series) -> Array:
    """A pole is large but finite, as it is at any point nearby."""
    return x.term(arithmetic.NONFINITE) == 0


def _power(x: Series, y: Series) -> Series:
    fixed = functions.power(x, y.standard())
    moves = functions.side(y, y.like(y.standard()), breaks=True) != 0
    is_regular = _is_finite(x) & _is_finite(y) & (x.leading()[1] != 0)
    if not (moves & is_regular).any():
        return fixed
    return select(moves & is_regular, functions.exp(y * functions.log(x)), fixed)


def _arctan2(equation: Equation, breaks: Breaks, y: Series, x: Series) -> Series | None:
    """At the origin, the angle is that of the direction."""
    size = _maximum(_maximum(x, -x), _maximum(y, -y))
    is_central = (size.standard() == 0) & (size.leading()[1] != 0)
    if not is_central.any():
        return None
    over = functions.power(select(is_central, size, size.like(1)), -1)
    x, y = x * over, y * over
    turn = x * arithmetic.log_derivative(y) - y * arithmetic.log_derivative(x)
    swept = arithmetic.log_integral(turn * functions.power(x * x + y * y, -1))
    return swept + np.arctan2(y.standard(), x.standard())


def _contract(equation: Equation, _: Breaks, x: Series, y: Series) -> Series:
    spec = equation.params["spec"]
    multiply = functools.partial(equation.primitive.evaluate, spec=spec, absorbing=True)
    return arithmetic.product(x, y, multiply)


def _reduce(equation: Equation, _: Breaks, x: Series) -> Series | None:
    op, axes = equation.params["op"], equation.params["axes"]
    if op == "minimum":
        return -functions.extreme(-x, axes)
    return functions.extreme(x, axes) if op == "maximum" else None


def _accumulate(equation: Equation, _: Breaks, x: Series) -> Series | None:
    op, axis = equation.params["op"], equation.params["axis"]
    if op not in ("maximum", "minimum"):
        return None
    x, positions, reach = -x if op == "minimum" else x, np.arange(x.shape[axis]), 1
    is_limit = bool(np.any(x.is_limit))
    while reach < len(positions):
        earlier = np.take(x.coefficients, np.maximum(positions - reach, 0), axis + 1)
        x = _maximum(x, Series(x.orders, earlier, x.precision, is_limit)).marked(is_limit)
        reach *= 2
    return -x if op == "minimum" else x


def _argsort(equation: Equation, breaks: Breaks, x: Series, *ranks: Array) -> Any:
    return functions.argsort(x) if breaks == Breaks.ALL else _at_limit(equation, breaks, x, *ranks)


def _sorted(x: Series, ranks: Array | None = None) -> Series:
    order = functions.argsort(x)
    if ranks is not None:
        order = np.take_along_axis(order, ranks.clip(0, x.shape[-1] - 1), -1)
    return arithmetic.linear(lambda c: np.take_along_axis(c, order, -1), x)


def _solve(equation: Equation, breaks: Breaks, a: Series, *others: Any) -> Series | None:
    """Iterate x = A(0)⁻¹ (b - (A - A(0)) x), which gains a term each time."""
    params, (*factors, b) = equation.params, others
    if min(a.orders) < CONSTANT:
        return None
    fixed = [x.standard() if isinstance(x, Series) else x for x in (a, *factors)]
    solve = functools.partial(equation.primitive.evaluate, *fixed, **{**params, "absorbing": True})

    def used(c: Array) -> Array:
        if "lower" not in params:
            return c.swapaxes(-1, -2) if params["flipped"] else c
        return np.tril(c, -params["unit"]) if params["lower"] else np.triu(c, +params["unit"])

    batch = tuple(range(3, len(a.shape) + 1))
    spec = (*batch, 0, 1), (*batch, 1, 2), (*batch, 0, 2)
    matmul = functools.partial(contract_p.evaluate, spec=spec, absorbing=True)
    change = arithmetic.linear(used, a.part(lambda order: order > CONSTANT))
    x = b.remainder(min(filter(arithmetic.NONFINITE.__ne__, b.orders), default=CONSTANT))
    for _ in range(a.precision + 1 if change.coefficients.any() else 1):
        x = arithmetic.linear(solve, b - arithmetic.product(change, x, matmul))
    return x


def _eigh(equation: Equation, breaks: Breaks, a: Series) -> Any:
    factors = _at_limit(equation, breaks, a, vectors=True)
    if not spectral.is_degenerate(factors[0], positive=False):
        return None
    if breaks < Breaks.ALL:
        return _at_limit(equation, breaks, a)
    return spectral.split_eigh(a, factors)[: len(equation.outputs)]


def _eig(equation: Equation, breaks: Breaks, a: Series) -> Any:
    factors = _at_limit(equation, breaks, a, vectors=True)
    if not spectral.has_repeats(factors[0]):
        return None
    if breaks < Breaks.ALL:
        return _at_limit(equation, breaks, a)
    return spectral.split_eig(a, factors)[: len(equation.outputs)]


def _svd(equation: Equation, breaks: Breaks, a: Series) -> Any:
    factors = _at_limit(equation, breaks, a, vectors=True)
    if not spectral.is_degenerate(factors[1], positive=True):
        return None
    if breaks < Breaks.ALL:
        return _at_limit(equation, breaks, a)
    factors = spectral.split_svd(a, factors)
    return factors if equation.params["vectors"] else factors[1:2]


RULES: dict[str, Rule] = {
    "accumulate": _accumulate,
    "add": _plain(Series.__add__),
    "arctan2": _arctan2,
    "argpartition": _argsort,
    "argsort": _argsort,
    "contract": _contract,
    "convert": _convert,
    "settle": _settle,
    "copysign": _copysign,
    "divide": _plain(functions.divide),
    "eig": _eig,
    "eigh": _eigh,
    "exp": _plain(functions.exp),
    "expm1": _plain(functions.expm1),
    "isfinite": _plain(_is_finite),
    "isinf": _plain(lambda x: np.isinf(x.term(arithmetic.NONFINITE))),
    "isnan": _plain(lambda x: np.isnan(x.term(arithmetic.NONFINITE))),
    "log": _plain(functions.log),
    "log1p": _plain(functions.log1p),
    "log_determinant": _log_determinant,
    "maximum": _plain(_maximum),
    "multiply": _plain(Series.__mul__),
    "negative": _plain(Series.__neg__),
    "order_statistics": _plain(_sorted),
    "power": _plain(_power),
    "reduce": _reduce,
    "scale": _plain(Series.__mul__),
    "select": _plain(select),
    "sign": _sign,
    "signbit": _is_negative,
    "solve": _solve,
    "sort": _plain(_sorted),
    "sqrt": _plain(lambda x: functions.power(x, 0.5)),
    "square": _plain(lambda x: x * x),
    "standard": _plain(Series.standard),
    "subtract": _plain(Series.__sub__),
    "svd": _svd,
    "triangular_solve": _solve,
    **dict.fromkeys(["equal", "not_equal"], _comparison(Breaks.EQUALITIES)),
    **dict.fromkeys(
        ["tied", "less", "less_equal", "greater", "greater_equal"], _comparison(Breaks.ALL)
    ),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], _step),
}

"""The functions of series whose expansion may be no Taylor series: powers, logs and steps."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .arithmetic import (
    CONSTANT,
    NONFINITE,
    Array,
    Order,
    Series,
    select,
    without_rounding,
)

LOG: Order = (0, -1)  # that of L
EVERY_ORDER: Order = (math.inf, 0)
_FLAT: Order = (1000, 0)  # stands for exp(-1 / ε), which is below every power
_LARGEST_PRODUCT = 8


def _taylor(coefficients: Iterable[Any], small: Series) -> Series:
    """The power series with these coefficients, at an infinitesimal."""
    if not small.coefficients.any():
        return small.like(next(iter(coefficients)))
    total = small.remainder()
    for c in reversed([*itertools.islice(coefficients, small.precision + 1)]):
        total = total * small + c
    return total


def _factored(x: Series) -> Iterator[tuple[Array, Order, Array, Series]]:
    """Write x as c ε^order (1 + small). Gives a mask and those three, for each leading order."""
    first, lead = x.leading()
    is_regular = np.isfinite(lead) & (lead != 0)
    for position in np.unique(first[is_regular]):
        order, mask = x.orders[position], is_regular & (first == position)
        c = np.where(mask, lead, 1)
        later = {each: np.where(mask, term / c, 0) for each, term in x.terms() if each > order}
        yield mask, order, c, x.holding(later).shifted(order, -1) if later else x.like(0)


def power(x: Series, exponent: Any) -> Series:
    """To a constant power, which may be an array."""
    exponent = np.broadcast_to(np.asarray(exponent, x.dtype), x.shape)
    if (exponent == (whole := exponent.flat[0])).all() and whole in range(_LARGEST_PRODUCT + 1):
        return math.prod([x] * int(whole.real), start=x.like(1))

    def binomials() -> Iterator[Array]:
        c = np.ones_like(exponent)
        for k in itertools.count():
            yield c
            c = c * (exponent - k) / (k + 1)

    result = x.like(x.standard() ** exponent)  # it stands where x is zero, infinite or NaN
    for mask, order, c, small in _factored(x):
        scaled = _taylor(binomials(), small) * c**exponent
        for each in np.unique(exponent[mask]) if order != CONSTANT else [None]:
            if each is None:
                result = select(mask, scaled, result)
            elif np.isfinite(each) and not each.imag:
                result = select(
                    mask & (exponent == each), scaled.shifted(order, float(each.real)), result
                )
    if (is_unknown := x.is_unknown(EVERY_ORDER)).any():
        x.need_more(is_unknown)
        result = select(is_unknown & (exponent != 0), x.like(np.nan), result)
    return result


def divide(x: Series, y: Series) -> Series:
    quotient = x * power(y, -1)
    is_undefined = (x.leading()[1] == 0) & (y.leading()[1] == 0)
    return select(is_undefined, x.like(np.nan), quotient)


def log(x: Series) -> Series:
    x.need_more(is_unknown := x.is_unknown(EVERY_ORDER))
    result = x.like(np.where(is_unknown, np.nan, np.log(x.standard())))
    for mask, (p, q), c, small in _factored(x):
        alternating = ((-1) ** (k + 1) / k if k else 0 for k in itertools.count())
        value = _taylor(alternating, small) + np.log(c) + x.like(-p, LOG)
        result = select(mask, x.like(np.nan) if q else value, result)  # log L has no order
    return result


def log1p(x: Series) -> Series:
    def expanded(at: Array, small: Series) -> Series:
        alternating = ((-1) ** (k + 1) / k for k in itertools.count(1))
        return _taylor(itertools.chain([np.log1p(at)], alternating), small * (1 / (1 + at)))

    return _where_regular(np.log1p, x, expanded, lambda x: log(x + 1))


def expm1(x: Series) -> Series:
    def expanded(at: Array, small: Series) -> Series:
        later = (np.exp(at) / math.factorial(k) for k in itertools.count(1))
        return _taylor(itertools.chain([np.expm1(at)], later), small)

    return _where_regular(np.expm1, x, expanded, lambda x: exp(x) - 1)


def _where_regular(
    function: np.ufunc,
    x: Series,
    expanded: Callable[[Array, Series], Series],
    otherwise: Callable[[Series], Series],
) -> Series:
    """The Taylor series where the limits of `x` and of the function are finite."""
    at = x.standard()
    is_regular = np.isfinite(at) & np.isfinite(function(at))
    small = select(is_regular, x.part(lambda order: order > CONSTANT), x.like(0))
    result = expanded(np.where(is_regular, at, 0), small)
    if is_regular.all():
        return result
    return select(is_regular, result, otherwise(select(is_regular, x.like(0), x)))


def exp(x: Series) -> Series:
    x.need_more(np.isnan(x.part(lambda order: NONFINITE < order <= CONSTANT).coefficients))
    small = x.part(lambda order: order > CONSTANT)
    factorials = (1 / math.factorial(k) for k in itertools.count())
    scaled = _taylor(factorials, small) * np.exp(x.term(CONSTANT))
    result, powers = scaled, -x.term(LOG).real
    for each in np.unique(powers[powers != 0]):  # exp(-p L) is ε^p
        moved = x.like(np.nan) if np.isnan(each) else scaled.shifted((float(each), 0))
        result = select(np.isnan(powers) if np.isnan(each) else powers == each, moved, result)
    huge = x.part(lambda order: order < CONSTANT and order != LOG)
    limit = huge.standard().real
    result = select(limit != 0, x.like(np.exp(limit)), result)
    is_flat = (limit < 0) & (x.term(NONFINITE) == 0)
    return select(is_flat, x.remainder(_FLAT), result)


def side(x: Series, y: Series, *, breaks: bool) -> Array:
    """The sign of x - y or, unless it `breaks` ties, of its limit. NaN where either is NaN."""
    gap = x - y
    if not breaks:
        gap = gap.part(lambda order: order <= CONSTANT)
    sign = np.sign(gap.leading()[1])
    if np.isnan(sign).any():
        # Copies of one value have equal infinities, or an equal remainder.
        is_same = np.logical_and.reduce(
            [_alike(x.term(order), y.term(order)) for order in {*x.orders, *y.orders}]
        )
        is_unknown = gap.is_unknown(EVERY_ORDER)
        gap.need_more(is_unknown & ~is_same)
        sign = np.where(is_unknown | (is_same & np.isinf(x.standard())), 0, sign)
    apart = x.computed() - y.computed()
    return np.where(abs(apart) > 0, np.sign(apart), sign)


def _alike(a: Array, b: Array) -> Array:
    return (a == b) | (np.isnan(a) & np.isnan(b))


def extreme(x: Series, axes: tuple[int, ...]) -> Series:
    """The maximum over axes: at each order, of the elements that were ahead at the earlier ones."""
    is_ahead, terms = np.ones(x.shape, bool), {}
    for order, c in x.terms():
        best = np.max(c, axes, keepdims=True, where=is_ahead, initial=-np.inf)
        gap = without_rounding((c - best)[None], abs(c) + abs(best), [order])[0]
        if order == CONSTANT:
            gap = np.where(
                np.broadcast_to(x.is_limit, x.shape).any(axes, keepdims=True), gap, c - best
            )
        is_ahead = is_ahead & ((c == best) | ~(gap < 0))
        terms[order] = best.squeeze(axes)
    return x.holding(terms)


def argsort(x: Series) -> Array:
    keys = np.where(np.isnan(x.coefficients), np.inf, x.coefficients)
    return np.lexsort([*keys[::-1], np.isnan(x.term(NONFINITE))]).astype(np.int64)


def step(function: Callable[[Array], Array], x: Series) -> Array:
    """A piecewise constant function, on the side from which x approaches."""
    limit = x.standard()
    towards = side(x, x.like(limit), breaks=True)
    inside = limit + np.nan_to_num(towards) * np.spacing(abs(limit) + 1)
    return function(np.where(np.isfinite(limit), inside, limit))

"""The derivative of a solution near which the user's formula cancels, and its slope is noise.

The function is smooth there, so its interpolant from points on both sides stands in for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import tree
from ...api.derivatives import stop_gradient
from ...api.loops import while_loop
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure, convert_closure
from ...singular.sites import may_be_singular
from ..gauges import has_quotient
from ..support import EPSILON, Array, is_higher_order, misfits, pick, rarely, unchecked
from .derivative import Refined
from .noise import NEGLIGIBLE, USELESS, Noise, generic_signs

T = TypeVar("T")

_HARMLESS_AT_FIRST_ORDER = 1e-10  # each further order loses more digits to the same noise
_DIFFERENT = 0.01  # slopes, relatively

# Over even steps, rounding errors may themselves lie on a line.
_OFFSETS = np.sqrt([17.0, 10, 5, 1.3, 1, 3, 7.7, 15]) * np.repeat([-1, 1], 4)
_WEIGHTS = np.linalg.inv(np.vander(_OFFSETS))[-1]  # which give the value at zero
_NARROWEST, _WIDE, _WIDEST = 1e-9, 0.02, 100.0  # spacings, relative to the solution or to 1
_EXCELLENT, _SMOOTH, _ROUGH = 1e-12, 1e-7, 1e-6  # what a polynomial misses of the values' range
_WIDER, _ROUNDINGS = 1.5, 8
_LEAST_STREAK = 4  # at fewer widths, rounding errors may lie on a polynomial by chance


def despite_cancelling(
    refined: Callable[[Any, Any], Refined],
    result_at: Callable[[Refined, Any, Any], T],
    functions: Sequence[Closure],
    x: Array,
    data: Any,
    moved: Any,
) -> T:
    """A surrogate: `result_at(refined(data, moved), data, moved)`, for the solution `x`.

    If the slopes are noisy there, interpolants take the place of the `functions` in the data.
    A root at which they stay so does not count as simple.
    """

    def attempt(data: Any, moved: Any) -> tuple[T, Noise]:
        root = refined(data, moved)
        noise = root.noise()
        root = root._replace(is_simple=root.is_simple & (noise.share < USELESS))
        return result_at(root, data, moved), noise

    def interpolated() -> T:
        spacing = stop_gradient(_spacing(quotients, x, is_noisy))
        makers = {f.program: _interpolating(f, spacing) for f in quotients}

        def replaced(leaf: Any) -> Any:
            is_wanted = _is_closure(leaf) and leaf.program in makers
            return makers[leaf.program](leaf) if is_wanted else leaf

        mended, left = attempt(*tree.map(replaced, (data, moved), is_leaf=_is_closure))
        # From afar, a fine ripple looks like noise. But the values follow its slopes.
        differs = abs(left.slope - noise.slope) > _DIFFERENT * abs(noise.slope)
        is_ripple = differs.reshape(*is_noisy.shape, -1).any(axis=-1) & (noise.share < USELESS)
        return pick(is_ripple, result, mended)

    quotients = list(filter(has_quotient, functions))
    if not quotients and not any(map(_may_have_pole, functions)):
        return result_at(refined(data, moved), data, moved)  # nothing magnifies its rounding
    result, noise = attempt(data, moved)
    if not quotients:  # a second attempt doubles the time to trace, and seldom helps the others
        return result
    harmless = np.where(is_higher_order(data), NEGLIGIBLE, _HARMLESS_AT_FIRST_ORDER)
    is_noisy = ~(noise.share <= harmless)
    return rarely(np.any(is_noisy), interpolated, lambda: result)


def _may_have_pole(f: Closure) -> bool:
    return any(
        may_be_singular(each) or each.traits.custom_rule or each.traits.matrixwise
        for each in f.program.primitives
    )


def _is_closure(x: Any) -> bool:
    return type(x) is Closure


def _around(f: Closure, x: Array, spacing: Array) -> Array:
    shape = f.program.input_types[-1].shape
    return vmap(lambda k: unchecked(f)((x + k * spacing).reshape(shape)))(_OFFSETS)


class _Trial(NamedTuple):
    """How the functions' values at the points of one spacing lie, for each problem."""

    width: Array
    roughness: Array  # the share of its range that a polynomial misses, in the worst result
    varying: Array  # the number of results that are not constant
    streak: Array  # of widths in a row, up to this one, at which they were smooth


def _trial(functions: Sequence[Closure], x: Array, unit: Array, last: _Trial) -> _Trial:
    width = _WIDER * last.width
    parts = [_around(f, x, width * unit).reshape(len(_OFFSETS), -1) for f in functions]
    values = np.hstack(parts).reshape(len(_OFFSETS), *width.shape, -1)
    missed = abs(np.tensordot(misfits(_OFFSETS, 5), values, 1)).max(axis=0)
    missed, ranges = missed - _ROUNDINGS * EPSILON * abs(values).max(axis=0), np.ptp(values, 0)
    roughness = np.where(missed <= 0, 0, missed / ranges).max(axis=-1)
    streak = np.where(roughness <= _SMOOTH, last.streak + 1, 0)
    return _Trial(width, np.maximum(roughness, _EXCELLENT), np.sum(ranges > 0, axis=-1), streak)


def _spacing(functions: Sequence[Closure], x: Array, is_wanted: Array) -> Array:
    """That at which the functions are most like polynomials, or zero if they never are.

    There the interpolant's error is below rounding, so it cannot make a multiple root look simple.
    The search widens, and so ends at the first feature that wider points might straddle.
    """
    unit, zeros = np.maximum(abs(x), 1) * generic_signs(x.shape), np.zeros(is_wanted.shape)
    nothing = _Trial(zeros, zeros + _SMOOTH, zeros.astype(np.int64), zeros.astype(np.int64))

    def widen(state: tuple[Array, _Trial, _Trial]) -> tuple[Array, _Trial, _Trial]:
        goes_on, last, best = state
        new = _trial(functions, x, unit, last)
        # A result that rounding had kept constant was not smooth after all.
        best = pick(goes_on & (new.varying > best.varying), nothing, best)
        is_better = (new.roughness <= best.roughness) & (new.streak >= _LEAST_STREAK)
        best = pick(goes_on & is_better, new, best)
        is_found = best.width > 0
        may_improve = is_found & (best.roughness > _EXCELLENT) & (new.width < _WIDEST)
        # Once, a point may only have come close to where the formula cancels.
        is_blocked = is_found & ~(np.fmin(new.roughness, last.roughness) < _ROUGH)
        return goes_on & (may_improve | (new.width < _WIDE)) & ~is_blocked, new, best

    start = is_wanted, nothing._replace(width=zeros + _NARROWEST), nothing
    return while_loop(lambda state: np.any(state[0]), widen, start)[2].width * unit


def _interpolating(f: Closure, spacing: Array) -> Callable[[Closure], Closure]:
    """What makes the interpolant of `f`, for any captured values."""

    def value(f: Closure, spacing: Array, x: Array) -> Array:
        return np.tensordot(_WEIGHTS, _around(f, x, spacing), 1)

    spacing = spacing.reshape(f.program.input_types[-1].shape)
    staged = convert_closure("a solver", value, f, spacing, spacing)
    return lambda f: staged.capturing([*staged.captured, *f.captured, spacing])

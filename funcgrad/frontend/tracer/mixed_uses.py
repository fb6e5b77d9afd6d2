"""The few uses that can tell an int from the float that holds it, or one zero from the other.

Once a zero may have the wrong sign, each function that shows it assumes that it meets no zero.
Divisions are common, so only those outside loops do, and only by what comes from a chosen number.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import Operand, Var, has_derivative, is_real_float
from .mixed_numbers import (
    DIFFERS,
    Choices,
    is_whole,
    require_fractions,
    rule_out,
    without_slope,
    wraps_soon,
)
from .paths import current_path, doubt_zeros
from .python_numbers import is_users_operator
from .state import state
from .values import value_if_visible

_SIGN = (
    "this shows the sign of a zero, which an earlier loop, branch, min or max may have lost. Give "
    "each variable one type, as with np.float64(0) for 0."
)
# The argument whose sign shows. At a pole, the infinity has it.
_POLE_AT = {np.divide: 1, np.floor_divide: 1, np.reciprocal: 0, np.power: 0, np.float_power: 0}
_SIGNED_AT: dict[Any, int] = {np.arctan2: 0, np.copysign: 1, np.signbit: 0, np.angle: 0, **_POLE_AT}
_KEEP_DTYPE = np.reciprocal, np.full_like
_CHOOSING = "select", "maximum", "minimum"
_MOST_ANCESTORS = 200


def _has_choices(x: Any) -> bool:
    return hasattr(type(x), "choices") and isinstance(x.choices, Choices)


def _may_be_int(x: Any) -> bool:
    return _has_choices(x) and any(map(is_whole, x.choices.kinds))


def _is_held_as_float(x: Any) -> bool:
    return _may_be_int(x) and has_derivative(x.dtype)


def _has_dtype(x: Any, test: Any) -> bool:
    return isinstance(dtype := getattr(x, "dtype", None), np.dtype) and bool(test(dtype))


def follow_operands(ufunc: Any, inputs: Sequence[Any]) -> None:
    """`follow_use` for an operator, which may be part of one of our own formulas."""
    if (ufunc in _POLE_AT or any(map(_has_choices, inputs))) and is_users_operator():
        follow_use(ufunc, inputs)


def follow_use(function: Any, args: Sequence[Any]) -> None:
    """Call this before the user's code applies one of NumPy's functions to traced values."""
    if (path := current_path()) is None:
        return
    is_costly = function in _POLE_AT and path.is_repeated
    if path.notes.signing and function in _SIGNED_AT and not is_costly:
        _rule_out_zeros(function, args, frozenset(path.notes.signing))
    if not (held := list(filter(_is_held_as_float, args))):
        return
    others = [x for x in args if not _may_be_int(x)]
    has_float = any(type(x) is float or _has_dtype(x, has_derivative) for x in others)
    is_arithmetic = function in (np.add, np.subtract, np.multiply, np.power, np.negative)
    if function in _KEEP_DTYPE and held[0] is args[0]:
        require_fractions(held[:1], [held[0].choices], DIFFERS)
    elif is_arithmetic and any(_has_dtype(x, wraps_soon) for x in others):
        require_fractions(held, [x.choices for x in held], DIFFERS)
    elif function in (np.negative, np.multiply) and not has_float:
        doubt_zeros(join for x in held for join in x.choices.joins)


def _comes_from_choice(operand: Operand) -> bool:
    """Whether it may depend on a scalar that a loop, a branch, `min` or `max` has given."""
    ancestors = [operand] if isinstance(operand, Var) else []
    for var in ancestors:
        if var.trace is None:
            continue
        parents: Sequence[Any] = [var.trace.origins.get(var)]
        if (equation := var.trace.producer(var)) is not None:
            chooses = equation.primitive.name in _CHOOSING or [*equation.subprograms()]
            if (chooses and not var.shape) or len(ancestors) > _MOST_ANCESTORS:
                return True
            parents = equation.operands
        ancestors += [x for x in parents if isinstance(x, Var) and x not in ancestors]
    return False


def _where_sign_shows(function: Any, args: Sequence[Any]) -> Any:
    """The elements at which a zero's sign changes the result, or `None` if it cannot."""
    signed = without_slope(args[_SIGNED_AT[function]])
    if function is np.angle:
        return np.equal(signed.imag, 0) & np.less_equal(signed.real, 0)
    if not is_real_float(signed.dtype):
        return None
    if function in _POLE_AT and not _comes_from_choice(signed.operand):
        return None
    if function is np.arctan2:
        return np.equal(signed, 0) & np.less_equal(without_slope(args[1]), 0)
    is_alike = type(args[0]) is type(args[-1])
    if function in (np.power, np.float_power) and (np.isscalar(args[1]) or is_alike):
        is_pole = np.less(without_slope(args[1]), 0)
        return None if is_pole is np.False_ else np.equal(signed, 0) & is_pole
    if function is np.divide and is_alike and args[0].shape == signed.shape:
        return np.equal(signed, 0) & np.not_equal(without_slope(args[0]), 0)
    return np.equal(signed, 0)


def _rule_out_zeros(function: Any, args: Sequence[Any], variables: frozenset[Any]) -> None:
    is_complete = len(args) >= getattr(function, "nin", 1)
    if not (is_complete and hasattr(args[_SIGNED_AT[function]], "operand")):
        return
    if (elements := _where_sign_shows(function, args)) is None:
        return
    shows: Any = np.any(elements)
    is_last_chance = not state.is_for_jit and value_if_visible(shows.operand) is None
    rule_out([shows], variables, _SIGN, now=is_last_chance)

"""The few uses that can tell an int from the float that holds it, or one zero from the other.

A wrong sign of zero is not followed through the program. Once there may be one, each function that
shows it assumes that it meets no zero.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir import has_derivative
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
_SIGNED_AT = {np.arctan2: 0, np.copysign: 1, np.signbit: 0}  # the argument whose sign shows
_KEEP_DTYPE = np.reciprocal, np.full_like


def _is_chosen(x: Any) -> bool:
    return hasattr(type(x), "choices") and isinstance(x.choices, Choices)


def _may_be_int(x: Any) -> bool:
    return _is_chosen(x) and any(map(is_whole, x.choices.kinds))


def _is_held_as_float(x: Any) -> bool:
    return _may_be_int(x) and has_derivative(x.dtype)


def _has_dtype(x: Any, test: Any) -> bool:
    return isinstance(dtype := getattr(x, "dtype", None), np.dtype) and bool(test(dtype))


def follow_operands(ufunc: Any, inputs: Sequence[Any]) -> None:
    """`follow_use` for an operator, which may be part of one of our own formulas."""
    if any(map(_is_chosen, inputs)) and is_users_operator():
        follow_use(ufunc, inputs)


def follow_use(function: Any, args: Sequence[Any]) -> None:
    """Call this before the user's code applies one of NumPy's functions to traced values."""
    if (path := current_path()) is None:
        return
    if signing := frozenset(path.notes.signing):
        if function in _SIGNED_AT and len(args) >= function.nin:
            _rule_out_zeros(function, args, signing)
        elif function is np.divide and _is_chosen(args[-1]) and not path.is_repeated:
            _rule_out_zeros(np.signbit, args[-1:], signing)  # an infinity has its sign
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


def _rule_out_zeros(function: Any, args: Sequence[Any], variables: frozenset[Any]) -> None:
    if not hasattr(signed := args[_SIGNED_AT[function]], "operand"):
        return
    shows: Any = np.equal(without_slope(signed), 0)
    if function is np.arctan2:
        shows = shows & np.less_equal(without_slope(args[1]), 0)
    shows = np.any(shows)
    is_last_chance = not state.is_for_jit and value_if_visible(shows.operand) is None
    rule_out([shows], variables, _SIGN, now=is_last_chance)

"""Numbers that are of one type or another, as `total` is after `total = 0` and a loop that may add.

Such a number is held in the dtype that its types promote to. That gives the plain call's values
except at a few points, which are assumed not to be met. Most are ruled out while tracing, since a
number that is still Python's is mostly a known constant.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...ir import Operand, has_derivative
from ...primitives import Term
from ...primitives.elementwise import held
from .assumptions import assume, refuse_unless
from .narrow_floats import WIDE, is_narrow, may_keep_wide, redone, restored
from .operands import convert
from .paths import current_path, need_types
from .python_numbers import DIVISIONS, EXACT_INTS, RANGES, may_be_zero, range_of
from .state import state
from .values import value_if_visible

PYTHON_SCALARS = (float, int, bool, complex)

_MOST_CONSTANTS = 4
_ULPS = 8  # by which the same arithmetic may differ in a narrower dtype
_EITHER = "and a loop, a branch, min or max may have given either."
_DIVISION = (
    "this divides by zero, which raises for Python's numbers and not for NumPy's, "
    f"{_EITHER} Test the divisor first."
)
_SUM = f"True + True is 2 for Python's bools and True for NumPy's, {_EITHER} Write int(a) + int(b)."
DIFFERS = (
    f"the result differs between a Python number and one of another type, {_EITHER} Give the "
    "variable one type, as with np.float64(0) for 0."
)
_ROUNDED = (
    f"this needs more digits of a Python number than a narrow float has, {_EITHER} Give the "
    "variable one type, as with np.float32(0.1) for 0.1."
)
TRUNCATES = (
    f"this writes to an array that was made of ints or of floats, {_EITHER} Give it a dtype."
)
_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    getattr(np, ufunc): getattr(operator, name)
    for ufunc, name in zip(
        "add subtract multiply divide floor_divide remainder power negative positive absolute "
        "bitwise_and bitwise_or bitwise_xor left_shift right_shift equal not_equal less "
        "less_equal greater greater_equal".split(),
        "add sub mul truediv floordiv mod pow neg pos abs and_ or_ xor lshift rshift eq ne lt le "
        "gt ge".split(),
        strict=True,
    )
} | {np.divmod: divmod, np.invert: operator.pos}  # which has the type of ~, and no warning


class Choice(NamedTuple):
    kind: type
    value: Any = None  # that of a Python scalar, if it is known

    @staticmethod
    def of(plain: Any) -> Choice:
        if type(plain) not in PYTHON_SCALARS:
            return Choice(type(plain))
        return Choice(type(plain), plain if plain == plain else math.nan)  # equal as one object


@dataclass(frozen=True)
class Choices:
    """What a traced value may be in the plain call."""

    each: frozenset[Choice]
    joins: frozenset[Hashable] = frozenset()  # the variables in which their types were mixed
    is_rounded: bool = False  # whether one of unknown value has lost digits

    @functools.cached_property
    def kinds(self) -> frozenset[type]:
        return frozenset(each.kind for each in self.each)

    @property
    def is_mixed(self) -> bool:
        return len(self.kinds) > 1

    @staticmethod
    def union(parts: Sequence[Choices], dtype: np.dtype[Any]) -> Choices:
        """Those of a number of this dtype that is one of the parts."""
        is_rounded = is_narrow(dtype) and any(
            x.is_rounded or (Choice(float) in x.each and x.kinds.issubset(PYTHON_SCALARS))
            for x in parts
        )
        each = frozenset().union(*(x.each for x in parts))
        joins = frozenset().union(*(x.joins for x in parts))
        return Choices(each, joins, is_rounded).bounded(dtype)

    def bounded(self, dtype: np.dtype[Any]) -> Choices:
        is_long = sum(x.value is not None for x in self.each) > _MOST_CONSTANTS
        return self.forgetting(self.each, dtype) if is_long else self

    def forgetting(self, choices: Iterable[Choice], dtype: np.dtype[Any]) -> Choices:
        """Without the values of these."""
        gone = {x for x in choices if x.value is not None}
        is_rounded = self.is_rounded or any(_loses_digits(x.value, dtype) for x in gone)
        return Choices(self.each - gone | {Choice(x.kind) for x in gone}, self.joins, is_rounded)


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(all="ignore"):
        return dtype.type(value)


def _loses_digits(value: Any, dtype: np.dtype[Any]) -> bool:
    return is_narrow(dtype) and value == value and _cast(value, dtype).item() != value


def without_slope(x: Any) -> Any:
    """For a test that is to leave derivatives and their singular points alone."""
    is_live = hasattr(x, "operand") and has_derivative(x.dtype)
    return x.holding(held(Term(x.operand)).operand) if is_live else x


def _has_value(x: Any, value: Any) -> Any:
    """Whether a number, traced or of NumPy's, is what its dtype makes of a Python one."""
    x, value = without_slope(x), _cast(value, x.dtype)
    if np.isnan(value):
        return np.isnan(x)
    if not (is_narrow(x.dtype) and value and np.isfinite(value)):
        return np.equal(x, value)
    return np.less_equal(np.abs(np.subtract(x, value)), _ULPS * np.spacing(abs(value)))


def rule_out(cases: Sequence[Any], joins: frozenset[Hashable], problem: str, now: bool) -> None:
    """Assume that no case holds. Otherwise, or right `now`, the types are traced apart."""
    holds, path = np.logical_not(functools.reduce(np.logical_or, cases)), current_path()
    if not state.is_for_jit and path is not None and not path.notes.is_mixed_in_loop(joins):
        is_unknown = hasattr(holds, "operand") and value_if_visible(holds.operand) is None
        now = now or is_unknown  # that costs little, and nothing would try again
    if not assume(holds, problem):
        need_types(joins)
        refuse_unless(holds, problem)
    elif now:
        need_types(joins)


def converted(number: Any, operand: Operand, dtype: np.dtype[Any]) -> Operand:
    """A value's operand in another dtype. A wider one brings back a Python float's digits."""
    choices, own = getattr(number, "choices", None), operand.dtype
    result = convert(operand, dtype)
    is_widened = is_narrow(own) and has_derivative(dtype) and not is_narrow(dtype)
    if not (is_widened and isinstance(choices, Choices)):
        return result
    if number.wide is not None:
        return convert(restored(convert(operand, WIDE), number.wide), dtype)
    lossy = [x.value for x in choices.each if x.value and _loses_digits(x.value, own)]
    cases = [True] if choices.is_rounded else [_has_value(number, x) for x in _ordered(lossy)]
    if cases:
        rule_out(cases, choices.joins, _ROUNDED, now=not state.is_for_jit)
    return result


def require_fractions(numbers: Sequence[Any], choices: Sequence[Choices], problem: str) -> None:
    """Before a use of these numbers that would truncate or wrap if they were all ints."""
    are_whole = []
    for x, own in zip(numbers, choices, strict=True):
        if own.is_mixed:
            values = _ordered(each.value for each in own.each if is_whole(each.kind))
            tests = (without_slope(x) % 1 == 0 if v is None else _has_value(x, v) for v in values)
            are_whole.append(functools.reduce(np.logical_or, tests))
    joins = frozenset().union(*(x.joins for x in choices))
    rule_out([functools.reduce(np.logical_and, are_whole)], joins, problem, now=False)


def is_whole(kind: type) -> bool:
    return issubclass(kind, int | np.integer | np.bool_)


def wraps_soon(dtype: np.dtype[Any]) -> bool:
    """Whether ordinary arithmetic on Python ints could leave the range of these integers."""
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)


def _ordered(items: Iterable[Any]) -> list[Any]:
    """The order of a set of types would differ between processes, and so would the kernel."""
    return sorted(items, key=repr)


def follow_operator(
    ufunc: np.ufunc, inputs: Sequence[Any], choices: Sequence[Choices], results: Sequence[Any]
) -> None:
    """Give the results of an operator on mixed numbers their choices, and check their values."""
    if ufunc not in _OPERATORS:
        return
    operation = _Operation(ufunc, inputs, results[0])
    outcomes = [
        operation.outcome(x) for x in itertools.product(*(_ordered(x.each) for x in choices))
    ]
    joins = frozenset().union(*(x.joins for x in choices))
    is_pythons = any(x.kind in PYTHON_SCALARS for x in outcomes if x is not None)
    if operation.has_wide and is_pythons and (operation.is_wrong or results[0].dtype != bool):
        redone(ufunc, inputs, results[0], is_wrong=operation.is_wrong)
    if operation.cases:
        is_sum = ufunc is np.add and results[0].dtype == bool
        kind = ZeroDivisionError if ufunc in DIVISIONS else OverflowError
        is_caught = state.handlers is not None and state.handlers.would_catch(kind)
        problem = _SUM if is_sum else _DIVISION if ufunc in DIVISIONS else DIFFERS
        rule_out(operation.cases, joins, problem, now=is_sum or is_caught)
    found = Choices(frozenset(x for x in outcomes if x is not None), joins)
    if found.is_mixed:
        found = replace(found, is_rounded=any(x.is_rounded for x in choices))
        for result in results:
            result.choices = found.bounded(result.dtype)


class _Operation:
    """An operator that has been traced in the promoted dtype."""

    def __init__(self, ufunc: np.ufunc, inputs: Sequence[Any], result: Any) -> None:
        self.ufunc, self.inputs, self.result = ufunc, inputs, result
        self.cases: list[Any] = []  # in which the result is not the plain call's
        narrow = [x.dtype for x in inputs if hasattr(x, "operand") and is_narrow(x.dtype)]
        self.narrow = narrow[0] if narrow else None
        self.has_wide = bool(narrow) and ufunc.nout == 1 and may_keep_wide(inputs, narrow[0])
        self.is_wrong = False  # for want of the digits that the wide operands have

    def outcome(self, given: Sequence[Choice]) -> Choice | None:
        """What the plain call gives for one choice of each input, unless it raises."""
        examples = [
            x.dtype.type(1) if each.kind is np.ndarray else each.kind(1)
            for x, each in zip(self.inputs, given, strict=True)
        ]
        try:
            example = _OPERATORS[self.ufunc](*examples)
        except TypeError:
            self._differs(given, True)
            return None
        kind = type(example[0] if isinstance(example, tuple) else example)
        if not all(each.kind in PYTHON_SCALARS for each in given):
            return Choice(kind)
        values = [each.value for each in given]
        if None in values or self.ufunc in (np.divmod, np.invert) or self._is_huge(values):
            self._check_unknown(given, kind)
            return Choice(kind)
        try:
            exact = _OPERATORS[self.ufunc](*values)
        except (ArithmeticError, ValueError):
            if not self.result.weak:  # else it has the checks of Python's numbers already
                self._differs(given, True)
            return None
        is_near = self._can_hold(exact) and self._is_near(exact, values)
        if not is_near and not (self.has_wide and self._can_hold(exact)):
            self._differs(given, True)
            return None
        self.is_wrong |= not is_near
        return Choice.of(exact)

    def _is_huge(self, values: Sequence[Any]) -> bool:
        return self.ufunc in (np.power, np.left_shift) and abs(values[1]) > 1024

    def _differs(self, given: Sequence[Choice], where: Any) -> None:
        for x, each in zip(self.inputs, given, strict=True):
            if each.value is not None and hasattr(x, "operand"):
                has_value = _has_value(x, each.value)
                where = has_value if where is True else np.logical_and(where, has_value)
        self.cases.append(where)

    def _can_hold(self, exact: Any) -> bool:
        dtype = self.result.dtype
        most = EXACT_INTS if has_derivative(dtype) else 2**63 - 1
        is_long = type(exact) is int and abs(exact) > most
        return np.can_cast(type(exact), dtype, "same_kind") and not is_long

    def _is_near(self, exact: Any, values: Sequence[Any]) -> bool:
        """Whether the program has about that result for inputs with these values."""
        if self.narrow is None:
            return True
        with np.errstate(all="ignore"):
            return bool(_has_value(self.ufunc(*(_cast(x, self.narrow) for x in values)), exact))

    def _check_unknown(self, given: Sequence[Choice], kind: type) -> None:
        ufunc, inputs, result = self.ufunc, self.inputs, self.result
        if ufunc is np.add and result.dtype == bool:
            self._differs(given, np.logical_and(*inputs))
        elif ufunc in DIVISIONS and not result.weak:
            if not given[1].value and may_be_zero(inputs[1]):
                self._differs(given, np.equal(without_slope(inputs[1]), 0))
        elif ufunc is np.power and not result.weak and has_derivative(result.dtype):
            finite = np.logical_and(*(np.isfinite(without_slope(x)) for x in inputs))
            self._differs(given, np.logical_and(finite, ~np.isfinite(without_slope(result))))
        if kind is int and has_derivative(result.dtype) and self._may_be_long(given):
            sizes = (np.abs(without_slope(x)) for x in (result, inputs[0]))
            largest = functools.reduce(np.maximum, sizes)
            self._differs(given, np.logical_and(largest >= EXACT_INTS, np.isfinite(largest)))

    def _may_be_long(self, given: Sequence[Choice]) -> bool:
        """Whether arithmetic on ints may need more digits than a float has."""
        ranges = [
            (int(each.value),) * 2 if each.value is not None else range_of(x.operand)
            for x, each in zip(self.inputs, given, strict=True)
        ]
        sizes = [max(map(abs, x)) for x in ranges]
        if self.ufunc in DIVISIONS:
            return sizes[0] > EXACT_INTS
        is_count = self.ufunc in (np.add, np.subtract) and min(sizes) < 2**20  # so far too slow
        if is_count or len(ranges) == 1:
            return False
        return max(map(abs, RANGES[self.ufunc](*ranges))) > EXACT_INTS

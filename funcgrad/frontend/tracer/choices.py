"""Traced values that stand for one of several objects, where only the run will know which.

A join of branches, a loop's carry and an item at a traced index have the right numbers, but
neither the identity of the object nor, if the choices differ in it, its type.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ...ir import has_derivative
from .array import TracedArray, choices_of, is_weak
from .conversion import result_dtype
from .errors import refusal
from .mixed_numbers import (
    PYTHON_SCALARS,
    TRUNCATES,
    Choices,
    is_whole,
    require_fractions,
    wraps_soon,
)
from .paths import doubt_zeros, may_mix_types, need_types
from .python_numbers import EXACT_INTS

Answer = TypeVar("Answer")
Array = TypeVar("Array", bound=TracedArray)


def possible_types(value: Any) -> frozenset[type]:
    """Those that the value may have in the plain call."""
    return choices_of(value).kinds if isinstance(value, TracedArray) else frozenset([type(value)])


def mixed_in(variable: Hashable, parts: Sequence[Choices], dtype: np.dtype[Any]) -> Choices:
    """The choices of a number that stands for each of the parts in a variable."""
    choices = Choices.union(parts, dtype)
    is_new = variable is not None and any(x.kinds != choices.kinds for x in parts)
    return replace(choices, joins=choices.joins | {variable}) if is_new else choices


def chosen(result: Array, among: Sequence[Any] = (), variable: Hashable = None) -> Array:
    """Mark a new traced value as one of these or, without them, of several of its own type."""
    parts = [choices_of(x) for x in among]
    result.choices = mixed_in(variable, parts, result.dtype) if parts else choices_of(result)
    return result


def is_chosen(value: Any) -> bool:
    return isinstance(value, TracedArray) and value.choices is not None


def may_join(numbers: Sequence[Any], variable: Hashable) -> bool:
    """Whether one traced number of their common dtype can stand for each of these."""
    kinds = set(map(possible_types, numbers))
    if len(kinds) == 1:
        return True
    if would_round(numbers) or would_wrap(numbers) or _have_other_arithmetic(kinds):
        return False
    return may_mix_types(variable, has_array=any(np.ndarray in each for each in kinds))


def _have_other_arithmetic(kinds: set[frozenset[type]]) -> bool:
    """Whether a NumPy type among them would, once promoted, no longer wrap, saturate or be real."""
    every = frozenset().union(*kinds) - {np.ndarray}
    dtypes = {np.dtype(kind) for kind in every if issubclass(kind, np.generic)}
    common = np.result_type(bool, *dtypes, *(kind() for kind in every if kind in PYTHON_SCALARS))
    is_complex = common.kind == "c"
    return any(
        x != common and (x.kind == "b" or wraps_soon(x) or (is_complex and x.kind != "c"))
        for x in dtypes
    )


def note_made_of(array: TracedArray, numbers: Sequence[Any]) -> None:
    """Say that a new array has taken its dtype from these, which may have been ints."""
    choices = [choices_of(x) for x in numbers]
    may_be_ints = all(any(map(is_whole, x.kinds)) for x in choices)
    if may_be_ints and has_derivative(array.dtype) and any(x.is_mixed for x in choices):
        array.storage.before_write = functools.partial(
            require_fractions, numbers, choices, TRUNCATES
        )
        doubt_zeros(join for x in choices for join in x.joins)


def would_round(numbers: Sequence[Any]) -> bool:
    """Whether a Python int among them is too long for their dtype, which is a float."""
    return (
        any(type(x) is int and abs(x) > EXACT_INTS for x in numbers) and _dtype(numbers).kind == "f"
    )


def _dtype(numbers: Sequence[Any]) -> np.dtype[Any]:
    return result_dtype(*[getattr(x, "dtype", x) if not is_weak(x) else x for x in numbers])


def would_wrap(numbers: Sequence[Any]) -> bool:
    """Whether a Python int among them would not fit their dtype, or might soon wrap in it."""
    has_int = any(is_weak(x) and int in possible_types(x) for x in numbers)
    if not has_int or (dtype := _dtype(numbers)).kind not in "iu":
        return False
    largest = np.iinfo(dtype).max
    return wraps_soon(dtype) or any(type(x) is int and abs(x) > largest for x in numbers)


def ask_type(value: TracedArray, question: Callable[[type], Answer]) -> Answer:
    """The answer for the value's type, whichever that is."""
    answer, *others = set(map(question, kinds := possible_types(value)))
    if others:
        need_types(choices_of(value).joins)
        names = " or ".join(sorted(kind.__name__ for kind in kinds))
        raise refusal(
            f"only the run will know whether this is of type {names}. Give it one type in all "
            "steps and branches, or keep a flag beside it."
        )
    return answer

"""Traced values that stand for one of several objects, where only the run will know which.

A join of branches, a loop's carry and an item at a traced index have the right numbers, but
neither the identity of the object nor, if the choices differ in it, its type.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from .array import TracedArray, is_weak, plain_type
from .conversion import result_dtype
from .errors import refusal
from .paths import may_mix_types, need_types

Answer = TypeVar("Answer")
Array = TypeVar("Array", bound=TracedArray)


def possible_types(value: Any) -> frozenset[type]:
    """Those that the value may have in the plain call."""
    if not isinstance(value, TracedArray):
        return frozenset([type(value)])
    return value.choices or frozenset([plain_type(value)])


def chosen(result: Array, choices: Iterable[Any] = ()) -> Array:
    """Mark a new traced value as one of these or, without them, of several of its own type."""
    result.choices = frozenset().union(*map(possible_types, choices)) or possible_types(result)
    return result


def is_chosen(value: Any) -> bool:
    return isinstance(value, TracedArray) and bool(value.choices)


def may_join(numbers: Sequence[Any], variable: Hashable) -> bool:
    """Whether one traced number of their common dtype can stand for each of these."""
    if len(frozenset().union(*map(possible_types, numbers))) == 1:
        return True
    return not (would_round(numbers) or would_wrap(numbers)) and may_mix_types(variable)


def would_round(numbers: Sequence[Any]) -> bool:
    """Whether a Python int among them is too long for their dtype, which is a float."""
    return any(type(x) is int and abs(x) > 2**53 for x in numbers) and _dtype(numbers).kind == "f"


def _dtype(numbers: Sequence[Any]) -> np.dtype[Any]:
    return result_dtype(*[getattr(x, "dtype", x) if not is_weak(x) else x for x in numbers])


def would_wrap(numbers: Sequence[Any]) -> bool:
    """Whether a Python int among them would not fit their dtype, or might soon wrap in it."""
    has_int = any(is_weak(x) and int in possible_types(x) for x in numbers)
    if not has_int or (dtype := _dtype(numbers)).kind not in "iu":
        return False
    largest = np.iinfo(dtype).max
    return wraps_soon(dtype) or any(type(x) is int and abs(x) > largest for x in numbers)


def wraps_soon(dtype: np.dtype[Any]) -> bool:
    """Whether ordinary arithmetic on Python ints could leave the range of these integers."""
    return dtype.kind == "u" or (dtype.kind == "i" and dtype.itemsize < 4)


def ask_type(value: TracedArray, question: Callable[[type], Answer]) -> Answer:
    """The answer for the value's type, whichever that is."""
    answer, *others = set(map(question, kinds := possible_types(value)))
    if others:
        need_types()
        names = " or ".join(sorted(kind.__name__ for kind in kinds))
        raise refusal(
            f"only the run will know whether this is of type {names}. Give it one type in all "
            "steps and branches, or keep a flag beside it."
        )
    return answer

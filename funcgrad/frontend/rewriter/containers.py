"""Comparisons of containers' items, in which Python takes an object to be equal to itself.

That shows only for NaN, and a traced number does not always know which object it is.
"""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterator, ValuesView
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import TracingError, has_derivative
from ..guards.accesses import note_exposed
from ..tracer.array import TracedArray
from ..tracer.choices import is_chosen, possible_types
from ..tracer.conversion import to_operand
from ..tracer.overrides import overrides
from ..tracer.ownership import current
from ..tracer.state import state
from .code_cache import HOOKS
from .flow.forms import raw
from .flow.lists import TracedList

_SEQUENCES = (list, tuple, deque, TracedList)
_NUMBERS = (float, complex, np.inexact)
_WHICH_NAN = (
    "this compares NaN with NaN inside a container, which is true only if they are one object, and "
    "tracing cannot tell. Test with math.isnan or np.isnan."
)


def _may_be_nan(value: Any) -> bool:
    if type(value) is TracedArray:
        return value.is_scalar and has_derivative(value.dtype)
    return isinstance(value, _NUMBERS) and value != value


def _stands_for_another(value: Any) -> bool:
    """Whether the plain call has an object here that may have other names."""
    return is_chosen(value) or any(value is x for call in state.passed for x in call.tracers)


def _pairs(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """The items that a comparison of two containers may come to."""
    if raw(a) is raw(b):
        return
    a, b = current(a), current(b)
    if isinstance(a, _SEQUENCES) and isinstance(b, _SEQUENCES):
        for x, y in zip(a, b, strict=False):
            yield from _pairs(x, y)
    elif isinstance(a, dict) and isinstance(b, dict):
        for key in filter(b.__contains__, a):
            yield from _pairs(a[key], b[key])
    elif _may_be_nan(a) and _may_be_nan(b):
        yield a, b


def _refuse_nans(first: Any, second: Any) -> None:
    for a, b in _pairs(first, second):
        is_alike = not possible_types(a).isdisjoint(possible_types(b))
        if is_alike and (_stands_for_another(a) or _stands_for_another(b)):
            differ = np.logical_not(np.logical_and(np.isnan(a), np.isnan(b)))
            p.check(to_operand(differ), TracingError, _WHICH_NAN)


def compared(a: Any, b: Any) -> None:
    """Python is about to compare the two, without hooks."""
    note_exposed(a, b)
    if isinstance(a, (*_SEQUENCES, dict)):
        _refuse_nans(a, b)


def searched(item: Any, container: Any) -> None:
    """Python is about to look for the item, without hooks."""
    note_exposed(item, container)
    may_hold_nan = _may_be_nan(item) or isinstance(item, (*_SEQUENCES, dict))
    if may_hold_nan and isinstance(container, (*_SEQUENCES, ValuesView)):
        for each in current(container):
            _refuse_nans(item, each)


def is_search(method: Any) -> bool:
    return isinstance(method.__self__, _SEQUENCES) and method.__name__ in (
        "count",
        "index",
        "remove",
    )


def search(method: Callable[..., Any], /, *args: Any) -> Any:
    if args:
        searched(args[0], method.__self__)  # type: ignore[attr-defined]
    return method(*args)


@overrides(operator.contains, operator.countOf, operator.indexOf, when="called")
def _search(original: Callable[[Any, Any], Any], container: Any, item: Any, /) -> Any:
    searched(item, container)
    return original(container, item)


HOOKS.update(compared=compared, searched=searched)

"""Python's `is`, which no method can overload."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..tracer.array import TracedArray, plain_type
from ..tracer.overrides import overrides
from .code_cache import HOOKS

_SAME_IF_EQUAL = (bool, np.bool_, int)  # for ints, Python leaves it open


def _kind(value: Any) -> type:
    return plain_type(value) if isinstance(value, TracedArray) else type(value)


def identical(a: Any, b: Any) -> bool:
    """What `a is b` would be in the plain call."""
    if a is b or not (isinstance(a, TracedArray) or isinstance(b, TracedArray)):
        return a is b
    return _kind(a) is _kind(b) and _kind(a) in _SAME_IF_EQUAL and bool(a == b)


def _distinct(a: Any, b: Any) -> bool:
    return not identical(a, b)


overrides(operator.is_, when="called")(lambda _, a, b: identical(a, b))
overrides(operator.is_not, when="called")(lambda _, a, b: _distinct(a, b))
HOOKS.update({"is": identical, "is_not": _distinct})

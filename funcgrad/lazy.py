"""What is imported or computed on first use, safe from a fork on another thread."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

importing = threading.RLock()
"""Held around an import inside a function. A fork waits for it: see `runtime/lock.py`."""


class cached_property(Generic[T]):  # noqa: N801
    """As in `functools`, without the lock that Python 3.11 holds while the value is computed."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))

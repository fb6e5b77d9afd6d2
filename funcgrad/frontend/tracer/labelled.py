"""Telling a Series or a DataFrame, traced or not, without importing pandas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class StandIn:
    """Stands for an object of Python's or a library's that would hold traced values."""

    plain_type: type

    def array(self) -> Any:
        """What `np.asarray` makes of it."""
        raise NotImplementedError

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
        raise NotImplementedError


class PackedItems:
    """What a list holds in place of the items that a rolled loop has put in it."""

    form: Any

    def standing_for(self, items: list[Any]) -> StandIn:
        raise NotImplementedError


class Labelled(StandIn):
    """A Series or a DataFrame that holds traced values. `frontend/pandas/` has the subclasses."""

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """A copy with the function applied to each traced array that it holds."""
        raise NotImplementedError


@functools.lru_cache(maxsize=1024)
def labelled_type(kind: type) -> type | None:
    """`pandas.Series` or `pandas.DataFrame`, if the class is one of those or stands for one."""
    if issubclass(kind, Labelled):
        return kind.plain_type
    for base in kind.__mro__:
        if base.__name__ in ("Series", "DataFrame") and base.__module__.split(".")[0] == "pandas":
            return base
    return None


def is_labelled(value: Any) -> bool:
    kind: type = type(value)
    return labelled_type(kind) is not None

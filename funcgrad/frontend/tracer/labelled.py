"""Telling a Series or a DataFrame, traced or not, without importing pandas."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


class Labelled:
    """A Series or a DataFrame that holds traced values. `frontend/pandas/` has the subclasses."""

    plain_type: type

    def array(self) -> Any:
        """What `np.asarray` makes of it."""
        raise NotImplementedError

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """A copy with the function applied to each traced array that it holds."""
        raise NotImplementedError

    def length(self) -> Any:
        """What `len` gives, which may be traced."""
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

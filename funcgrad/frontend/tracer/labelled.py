"""Telling a Series or a DataFrame, traced or not, without importing pandas."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ...ir import Trace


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

    maker: Trace | None
    is_joined: bool  # whether only the run will know if it has a second name

    def attribute(self, name: str) -> Any:
        """What the user's code reads under that name, which may be one of our own too."""
        raise NotImplementedError

    def mapped(self, function: Callable[[Any], Any]) -> Any:
        """A copy with the function applied to each traced array that it holds."""
        raise NotImplementedError

    def arrays(self) -> list[Any]:
        """The traced arrays, in the order of `mapped`, and any mask of its rows."""
        raise NotImplementedError

    def is_like(self, other: Labelled) -> bool:
        """Whether both have all their rows, and differ in nothing but their traced arrays."""
        raise NotImplementedError

    def joined(self, older: Sequence[Labelled], arrays: Iterable[Any]) -> Labelled:
        """An object like this with those arrays, which may be one of the `older` ones."""
        raise NotImplementedError

    def restore(self, copy: Labelled) -> None:
        """Take on the contents of a copy."""
        raise NotImplementedError


class TableContents:
    """The place that a write to a traced Series or DataFrame changes, which a region can undo."""

    name = "a Series or a DataFrame"

    def __init__(self, table: Labelled) -> None:
        self.key, self.trace, self.write = (Labelled, id(table)), table.maker, table.restore
        self.read = functools.partial(table.mapped, lambda x: x)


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

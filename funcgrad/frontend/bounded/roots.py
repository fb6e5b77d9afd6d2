"""What a bounded array shares with its views."""

from __future__ import annotations

from weakref import WeakKeyDictionary, WeakSet

from ...ir import current_trace
from ..tracer.array import TracedArray
from ..tracer.storage import Storage
from .slabs import Slab, Source
from .sweeps import stored

_readers: WeakKeyDictionary[Storage, WeakSet[Root]] = WeakKeyDictionary()


class Root:
    """A padded array and, for as long as that holds, a cheaper way to get at its elements."""

    __slots__ = ("__weakref__", "_cheaper", "_padded", "array", "region")

    def __init__(self, array: TracedArray, result: Slab | None = None) -> None:
        self.array = array
        self.region = result and result.region  # of a new array: all that any view can show
        self.holds(result)

    def holds(self, result: Slab | None) -> None:
        """Note that the array has just become what `combine` gave."""
        self._padded = Source.of(self.array)
        self._cheaper = self._padded._replace(recipe=result and result.source.recipe)
        for leaf in self._cheaper.leaves if self._cheaper.recipe else ():
            if leaf.storage is not None:
                _readers.setdefault(leaf.storage, WeakSet()).add(self)

    def source(self) -> Source:
        # A recipe that reads an array which has been written to since would force a copy of it.
        is_valid = all(each.is_current for each in (self._padded, *self._cheaper.leaves))
        return self._cheaper if is_valid else Source.of(self.array)

    def before_write(self) -> None:
        """Store the arrays whose recipes read this one. That is dead code unless they are used."""
        for root in list(_readers.pop(self.array.storage, ())):
            source = root.source()
            if source.recipe and root.region and root.array.storage.trace is current_trace():
                root._cheaper = stored(Slab(source, root.region)).source

"""What a library's object holds, which its methods change where no hook sees it.

A loop or a branch that does so, as by `a *= 2` on a sparse matrix, is undone and traced as Python.
"""

from __future__ import annotations

import contextlib
import gc
import operator
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...ir.hashing import compact
from ..tracer.regions import Region
from .libraries import is_library, known_state, package_of
from .log import ATOMS
from .places import ABSENT, Elements, namespace_of

# What pandas' compiled block manager derives from its blocks.
_CACHES = ("_blklocs", "_blknos", "_is_consolidated", "_known_consolidated")


class _Array(Elements):
    @property
    def key(self) -> Hashable:
        return _Array, self.array.ctypes.data, self.array.shape, self.array.strides

    def undo(self) -> None:
        self.write(self.old)


class _Fields:
    """Only a change of the named ones counts. The others are caches, which go back with them."""

    def __init__(self, owner: Any, names: list[str]) -> None:
        self.key, self._owner, self._names = (_Fields, id(owner)), owner, names
        self._namespace, self._state = dict(namespace_of(owner)), self._read(names)
        self._caches = self._read(_CACHES if "blocks" in names else ())

    def _read(self, names: Any) -> dict[str, Any]:
        return {name: getattr(self._owner, name, ABSENT) for name in names}

    def is_changed(self) -> bool:
        return any(map(operator.is_not, self._read(self._names).values(), self._state.values()))

    def undo(self) -> None:
        for name, value in (self._state | self._caches).items():
            with contextlib.suppress(AttributeError):
                setattr(self._owner, name, value)
        if type(self._owner).__dictoffset__:
            vars(self._owner).clear()
            vars(self._owner).update(self._namespace)


def _is_foreign(value: Any) -> bool:
    kind = type(value)
    return is_library(kind) and package_of(kind) not in (*sys.stdlib_module_names, "funcgrad")


def fix_in_region(region: Region, owner: Any) -> None:
    """Have the region undo and refuse any change of what the object holds."""
    seen: set[int] = set()
    pending = [owner] if _is_foreign(owner) else []
    while pending:
        if type(value := pending.pop()) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            if value.flags.writeable and not value.dtype.hasobject:
                region.note_fixed(_Array("an array", compact(value.view(np.ndarray))))
        elif isinstance(value, dict | list | tuple) or _is_foreign(value):
            if names := known_state(value):
                region.note_fixed(_Fields(value, names))
            pending += gc.get_referents(value)

"""The arrays inside a library's object, to which its methods write where no hook sees it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...ir.hashing import compact
from ..tracer.regions import Region
from .libraries import is_library, package_of
from .log import ATOMS
from .places import Elements


class _HeldArray(Elements):
    @property
    def key(self) -> Hashable:
        return _HeldArray, self.array.ctypes.data, self.array.shape, self.array.strides


def _is_foreign(value: Any) -> bool:
    kind = type(value)
    return is_library(kind) and package_of(kind) not in (*sys.stdlib_module_names, "funcgrad")


def watch_held_arrays(region: Region, owner: Any) -> None:
    """Have the region undo and refuse a change of them, as by `a *= 2` on a sparse matrix."""
    seen: set[int] = set()
    pending = [owner] if _is_foreign(owner) else []
    while pending:
        if type(value := pending.pop()) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, np.ndarray):
            if value.flags.writeable and not value.dtype.hasobject:
                region.note_fixed(_HeldArray("an array", compact(value.view(np.ndarray))))
        elif isinstance(value, dict | list | tuple) or _is_foreign(value):
            pending += gc.get_referents(value)

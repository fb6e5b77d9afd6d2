"""What redirected code reads from outside its arguments."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CellType, FunctionType
from typing import Any


@dataclass
class Reads:
    """The first value seen in each place. Keys hold ids, and the entries keep those alive.

    Places that the traced code made or wrote itself are among them.
    """

    # (namespace, name, value); a builtin's name is absent from the namespace
    globals: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = field(default_factory=dict)
    # (owner, name, value), for modules and classes too, but not for arrays or properties
    attributes: dict[tuple[int, str], tuple[Any, str, Any]] = field(default_factory=dict)
    # (cell, value), for the whole closure of each function that was called
    cells: dict[int, tuple[CellType, Any]] = field(default_factory=dict)
    # those that were called, for their defaults
    functions: dict[int, FunctionType] = field(default_factory=dict)

    def note_call(self, function: FunctionType) -> None:
        self.functions[id(function)] = function
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # the cell is empty
                self.cells.setdefault(id(cell), (cell, cell.cell_contents))


class _Watchers(threading.local):
    active: tuple[Reads, ...] = ()


watchers = _Watchers()


@contextlib.contextmanager
def watching_reads() -> Iterator[Reads]:
    """Collect what this thread's redirected code reads inside the block. Blocks may nest."""
    reads, outer = Reads(), watchers.active
    watchers.active = (*outer, reads)
    try:
        yield reads
    finally:
        watchers.active = outer

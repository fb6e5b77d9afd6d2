"""What rewritten code reads from outside its arguments."""

from __future__ import annotations

import contextlib
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from ..tracer.state import state

if TYPE_CHECKING:
    from ..guards import Guard

ABSENT: Any = object()
CONTAINERS = (dict, list, set, deque)


def contents_of(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def is_record(value: Any) -> bool:
    """Whether `funcgrad.tree` may read its fields, which no hook would see."""
    return hasattr(type(value), "__dataclass_fields__")


class Reads:
    """The first value seen in each place. Keys hold ids, and the entries keep those alive.

    Places that the traced code made or wrote itself are among them.
    """

    def __init__(self) -> None:
        # (namespace, name, value); a builtin's name is absent from the namespace
        self.globals: dict[tuple[int, str], tuple[dict[str, Any], str, Any]] = {}
        # (owner, name, value), for modules and classes too, but not for arrays
        self.attributes: dict[tuple[int, str], tuple[Any, str, Any]] = {}
        # (cell, value), for the whole closure of each function that was called
        self.cells: dict[int, tuple[CellType, Any]] = {}
        # those that were called, for their code and defaults
        self.functions: dict[int, FunctionType] = {}
        # (container, a shallow copy)
        self.containers: dict[int, tuple[Any, Any]] = {}
        # the subscripts that were read, by the id of a dict or a list
        self.subscripts: dict[int, set[Hashable]] = {}
        # (name, result), for calls that a `functools.cache` may answer with an older object
        self.cached: list[tuple[str, Any]] = []
        # the objects that `copy` has read all of
        self.copied: list[Any] = []
        # the guards of kept programs that were used in place of their functions
        self.inherited: dict[int, Guard] = {}
        self._loads: Counter[int] = Counter()
        self._partial_uses: Counter[int] = Counter()

    def note_call(self, function: FunctionType) -> None:
        self.functions[id(function)] = function
        for cell in function.__closure__ or ():
            self.cells.setdefault(id(cell), (cell, contents_of(cell)))

    def note_load(self, value: Any) -> None:
        """Count a load of a container or a record, and copy a container the first time."""
        self._loads[id(value)] += 1
        if isinstance(value, CONTAINERS) and id(value) not in self.containers:
            copy = dict(dict.items(value)) if isinstance(value, dict) else list(value)
            self.containers[id(value)] = value, copy

    def note_attribute(self, owner: Any, name: str, value: Any) -> None:
        self.attributes.setdefault((id(owner), name), (owner, name, value))
        if is_record(owner):
            self._partial_uses[id(owner)] += 1

    def note_subscript(self, container: Any, key: Hashable) -> None:
        self.subscripts.setdefault(id(container), set()).add(key)
        self._partial_uses[id(container)] += 1

    def is_read_in_part(self, value: Any) -> bool:
        """Whether the container or record was only ever loaded to take one thing from it."""
        return 0 < self._loads[id(value)] == self._partial_uses[id(value)]


@contextlib.contextmanager
def watching_reads() -> Iterator[Reads]:
    """Collect what this thread's rewritten code reads inside the block. Blocks may nest."""
    reads = Reads()
    with state.having(reads=(*state.reads, reads)):
        yield reads

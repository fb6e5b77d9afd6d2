"""Keeping `with` blocks in step with regions, since leaving a block cannot be undone."""

from __future__ import annotations

from collections.abc import Sequence
from types import MethodType
from typing import Any

from ....ir import current_trace
from ...tracer.paths import current_path
from ...tracer.regions import RegionError


class Scoped:
    """Stands for a context manager. A block must end in the region in which it began."""

    def __init__(self, manager: Any, identity: Any) -> None:
        self._manager, self._key = manager, id(identity)

    def __enter__(self) -> Any:
        result = self._manager.__enter__()
        if (path := current_path()) is not None:
            path.notes.open_blocks.append((self._key, self._manager, path.trace))
        return result

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        blocks = path.notes.open_blocks if (path := current_path()) is not None else []
        for k in reversed(range(len(blocks))):
            if blocks[k][0] != self._key:
                continue
            if blocks[k][2] is current_trace():
                del blocks[k]
                break
            if kind is None:
                raise RegionError("it leaves a with block on some of its ways only")
            return False  # the region ends with this exception, and the block goes on without it
        return self._manager.__exit__(kind, error, traceback)


def blocks_of(values: Sequence[Any]) -> int:
    """How many blocks a frame is in, from the `__exit__` methods that its stack holds."""
    return sum(type(x) is MethodType and type(x.__self__) is Scoped for x in values)


def close_blocks(blocks: list[Any], kept: int) -> None:
    """Leave the blocks that a region or a frame is still in, after it has failed."""
    left = blocks[kept:]
    del blocks[kept:]
    for _, manager, _ in reversed(left):
        manager.__exit__(None, None, None)

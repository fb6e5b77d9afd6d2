"""Which line of the user's code an operation came from."""

from __future__ import annotations

import functools
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import numpy as np

_LIBRARY_FOLDERS = (Path(__file__).parents[1], Path(np.__file__).parent)


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class _Attribution(threading.local):
    source: Source | None = None


_attribution = _Attribution()


class attributed_to:  # noqa: N801 (reads as a function in a `with`)
    """Credit what is bound inside the block to `source`; `None` goes back to the call stack.

    Transforms use it so that derived equations keep the line of the one they came from.
    """

    __slots__ = ("outer", "source")

    def __init__(self, source: Source | None) -> None:
        self.source = source

    def __enter__(self) -> None:
        self.outer, _attribution.source = _attribution.source, self.source

    def __exit__(self, *exception: object) -> None:
        _attribution.source = self.outer


@functools.cache
def _is_library(filename: str) -> bool:
    return any(Path(filename).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def current_source() -> Source:
    """The attributed line, or else the innermost line outside funcgrad and NumPy."""
    if _attribution.source is not None:
        return _attribution.source
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and _is_library(frame.f_code.co_filename):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno)

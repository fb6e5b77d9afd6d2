"""Which line of the user's code an operation came from."""

from __future__ import annotations

import functools
import sys
import warnings
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import numpy as np

from .recording import recording

_OUR_FOLDERS = (Path(__file__).parents[1], Path(np.__file__).parent)
_STANDARD_LIBRARY = Path(functools.__file__).parent
_LIBRARIES = frozenset(
    "IPython _pytest autograd bytecode coverage dask debugpy distributed h5py hypothesis ipykernel "
    "jax joblib llvmlite matplotlib mpmath numba pandas pluggy polars pyarrow pytest rich scipy "
    "sklearn sympy torch tqdm xarray".split()
)
"""Any other installed package may hold the user's model."""


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class attributed_to:  # noqa: N801 (reads as a function in a `with`)
    """Credit what is bound inside the block to `source`; `None` goes back to the call stack.

    Transforms use it so that derived equations keep the line of the one they came from.
    """

    __slots__ = ("outer", "source")

    def __init__(self, source: Source | None) -> None:
        self.source = source

    def __enter__(self) -> None:
        self.outer, recording.source = recording.source, self.source

    def __exit__(self, *exception: object) -> None:
        recording.source = self.outer


@functools.cache
def is_users_file(filename: str) -> bool:
    """Whether code is not funcgrad's, the standard library's or a well-known library's."""
    path = Path(filename)
    if filename.startswith("<frozen ") or any(map(path.is_relative_to, _OUR_FOLDERS)):
        return False
    for name in _LIBRARIES.intersection(path.parts):  # wherever it was installed
        if any(map(path.is_relative_to, getattr(sys.modules.get(name), "__path__", ()))):
            return False
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or not path.is_relative_to(_STANDARD_LIBRARY)


def current_source() -> Source:
    """The attributed line, or else the innermost line of the user's."""
    if recording.source is not None:
        return recording.source
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and not is_users_file(frame.f_code.co_filename):
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno)


def warn(message: str, source: Source | None = None) -> None:
    """Issue a `RuntimeWarning` from a line of the user's code, by default the current one."""
    warnings.warn_explicit(message, RuntimeWarning, *(source or current_source()))

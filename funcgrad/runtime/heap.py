"""What Python holds of the memory for tapes, which `compiler.llvm.heap` manages."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import weakref
from pathlib import Path

_SHARE_OF_MEMORY = 0.75

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


def _memory_bytes() -> int:
    """What the machine, or the container, really has. Windows never promises more than that."""
    if sys.platform == "win32":
        return sys.maxsize
    nbytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # the file says "max" where there is no limit
        nbytes = min(nbytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return nbytes


class _Shared(ctypes.Structure):
    _fields_ = (("idle_chunks", ctypes.c_int64), ("most_bytes", ctypes.c_int64))


shared = _Shared(0, int(_SHARE_OF_MEMORY * _memory_bytes()))


def free_chunks(chunk: int) -> None:
    while chunk:
        following = ctypes.c_int64.from_address(chunk).value
        _free(chunk)
        chunk = following


class Chunks:
    """Owns the memory of the tapes that a kernel gave, which may lead to tapes that it took."""

    def __init__(self, first: int, taken: object) -> None:
        self.taken = taken
        weakref.finalize(self, free_chunks, first).atexit = False

"""One thread compiles at a time, and a fork waits for it.

A child has only the thread that forked. Whatever another held then (LLVM, Numba's lock, a module
half imported) would stay held for ever.
"""

from __future__ import annotations

import contextlib
import logging  # noqa: F401 (see the end of the file)
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from ..lazy import importing

compiling = threading.RLock()

_held = contextlib.ExitStack()


def _locks() -> Iterator[Any]:
    """The locks to take, outermost first. Found one by one, as Numba may load during a wait."""
    yield compiling
    # The user's own `@njit` functions compile under this one, which ours need too.
    if lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        yield lock
    yield importing
    # The garbage collector frees LLVM's objects under this one alone, on any thread at any time.
    if library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None):
        yield library._lock


def _before_fork() -> None:
    for lock in _locks():
        _held.enter_context(lock)


def _after_fork() -> None:
    _held.pop_all().close()  # emptied first, for the next thread that forks


# The last hook registered runs first. Ours must precede that of `logging`, which takes a lock that
# the compiling thread may need.
if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )

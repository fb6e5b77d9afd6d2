"""One thread compiles at a time, and a fork waits for it.

A child has only the thread that forked. Whatever another held then (LLVM, Numba's lock, a module
half imported) would stay held for ever.
"""

from __future__ import annotations

import functools
import logging  # noqa: F401 (see the end of the file)
import os
import sys
import threading
from typing import Any

from ..ir import Program
from ..tree import Structure

compiling = threading.RLock()

_held: list[Any] = []


def _hold(lock: Any) -> None:
    lock.acquire()
    _held.append(lock)


def _before_fork() -> None:
    _hold(compiling)
    # The user's own `@njit` functions compile under this one, which ours need too.
    if lock := getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None):
        _hold(lock)


def _after_fork() -> None:
    locks, _held[:] = _held[::-1], []
    for lock in locks:
        lock.release()


def _in_child() -> None:
    _after_fork()
    if sys.version_info < (3, 12):  # where a cached property has a lock, which tracing takes
        for member in (*vars(Program).values(), *vars(Structure).values()):
            if isinstance(member, functools.cached_property):
                vars(member)["lock"] = threading.RLock()


# The last hook registered runs first. Ours must precede that of `logging`, which takes a lock that
# the compiling thread may need.
if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)

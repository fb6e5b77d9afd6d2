"""Machine code for a kernel. It is never freed, so equal kernels share it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from ..compiler.emit.entry import kernel_intrinsic
from ..compiler.emit.kernel import Assembly
from .symbols import provide

Native = Callable[[tuple[Any, ...]], int]

_loaded: dict[str, Native] = {}


def native_code(assembly: Assembly, count: int) -> Native:
    """A function from a tuple of `count` arrays to a status. It releases the GIL."""
    name = "kernel_" + hashlib.sha256(f"{count} {assembly.text}".encode()).hexdigest()[:32]
    with global_compiler_lock:
        if name not in _loaded:
            provide(assembly.symbols)
            _loaded[name] = _compile(assembly.text, name, count)
        return _loaded[name]


def _compile(text: str, name: str, count: int) -> Native:
    run = kernel_intrinsic(text, name, count)
    signature = numba.types.int32(numba.types.Object(tuple))
    dispatcher = numba.njit(signature, nogil=True, no_cfunc_wrapper=True)(lambda x: run(x))
    _dispatchers.append(dispatcher)
    return dispatcher.get_overload(signature)


_dispatchers: list[Any] = []

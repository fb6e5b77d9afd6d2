"""Loops over integers that cannot be vectorised: Python runs short ones, and Numba long ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .lock import compiling

SHORT_STEPS = 1_500_000
"""About as many steps as Python takes in the time that Numba needs to compile a small function."""

_compiled: dict[Callable[..., int], Any] = {}


def run_sequential(function: Callable[..., int], steps: int, *args: Any) -> int:
    """Call a function of ints and contiguous vectors, which takes roughly `steps` steps."""
    if steps <= SHORT_STEPS and function not in _compiled:
        # Python indexes a memoryview several times faster than an array.
        return function(*[x.data if isinstance(x, np.ndarray) else x for x in args])
    return _compile(function, args)()


def _compile(function: Callable[..., int], args: tuple[Any, ...]) -> Callable[[], int]:
    with compiling:
        import numba

        if function not in _compiled:
            _compiled[function] = numba.njit(function, nogil=True)
        dispatcher = _compiled[function]
        if hasattr(dispatcher, "compile"):  # NUMBA_DISABLE_JIT leaves a plain function
            dispatcher.compile(tuple(map(numba.typeof, args)))
    return functools.partial(dispatcher, *args)

"""Warning of random numbers that a kept program would repeat."""

from __future__ import annotations

import contextlib
import contextvars
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from ...ir import current_source

_repeater = contextvars.ContextVar[str | None]("repeater", default=None)
_NOT_DRAWS = frozenset({"get_state", "seed", "set_state", "spawn"})


@contextlib.contextmanager
def warning_of_draws(repeater: str) -> Iterator[None]:
    """Inside the block, warn that `repeater`, such as "jit", freezes a draw."""
    token = _repeater.set(repeater)
    try:
        yield
    finally:
        _repeater.reset(token)


def warn_if_draw(owner: Any, name: str) -> None:
    random, repeater = sys.modules.get("numpy.random"), _repeater.get()
    if random is None or repeater is None or name in _NOT_DRAWS:
        return
    if isinstance(owner, random.Generator | random.RandomState) or name == "rvs":
        message = (
            f"the random draw {name}() is frozen: {repeater} makes it once, while tracing, and "
            "reuses those numbers. Draw outside, and pass the numbers in as an argument."
        )
        warnings.warn_explicit(message, UserWarning, *current_source())

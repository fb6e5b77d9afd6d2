"""Computing with arrays in the middle of a trace."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .trace import _stack


@contextlib.contextmanager
def outside_traces() -> Iterator[None]:
    """Inside the block `bind` runs its primitive, and no enclosing trace's variable is live."""
    outer, _stack.top = _stack.top, None
    try:
        yield
    finally:
        _stack.top = outer

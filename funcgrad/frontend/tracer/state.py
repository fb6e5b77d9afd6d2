"""What the front end must know of the transforms that this thread is inside."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..guards.live import LiveArrays
    from ..guards.log import Log
    from ..rewriter.identity import Passed
    from .handlers import Handlers
    from .paths import Path


class TraceState(threading.local):
    """Like a trace, it belongs to one thread. A nested trace inherits what it does not change."""

    path: Path | None = None  # the innermost run of a user's function
    logs: tuple[Log, ...] = ()  # of the functions that are being traced, innermost first
    live: LiveArrays | None = None  # those of the innermost `jit`
    repeater: str | None = None  # a transform whose next trace stands for many calls
    library_function: Callable[..., Any] | None = None  # one that is running on traced values
    library_refusals: list[Exception] | None = None  # those that were raised inside it
    passed: tuple[Passed, ...] = ()  # the arguments of each function that is being traced
    handlers: Handlers | None = None  # those of the innermost function that is being traced
    warning_blocks = 0  # how many blocks of `warnings.catch_warnings` traced code has entered
    is_for_jit = False
    is_wary = False  # the trace makes no assumptions, since a run has broken one
    is_beside_tie = False  # the function is being run again, a little way off a tie
    is_in_solver = False  # the derivatives taken now are a solver's own, not the user's
    is_in_rule = False  # of a `custom_jvp` or a `custom_vjp`
    is_in_jvp_rule = False

    @contextlib.contextmanager
    def having(self, **changes: Any) -> Iterator[None]:
        """Change these fields inside the block."""
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        try:
            yield
        finally:
            vars(self).update(before)


state = TraceState()
